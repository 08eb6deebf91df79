"""The README's commands run as written, and the pages' links lead somewhere."""

import re

import pytest
from helpers import PACKAGE, ROOT, run

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *(ROOT / "docs").glob("*.md")]


@pytest.mark.long
def test_the_readmes_commands(tmp_path):
    """Run all but those that set up the environment in which this runs. It downloads a small model."""
    commands = "".join(re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "README.md").read_text()))
    script = re.sub(r"(?m)^(make |\. \.venv).*", "", commands)
    (tmp_path / "nbmlm_fairseq").symlink_to(PACKAGE)
    output = run("bash", "-euo", "pipefail", "-c", script, cwd=tmp_path, fresh=True)
    assert "\n1,negative," in output
    assert (tmp_path / "runs/adapted-hf/config.json").exists()


def anchors(page):
    """Return the anchor that GitHub gives to each heading."""
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links():
    local_link = re.compile(r"\]\((?!https?:)(?P<path>[^)#]*)#?(?P<anchor>[^)]*)\)")
    for page in PAGES:
        for path, anchor in local_link.findall(page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                assert anchor in anchors(target), (page.name, anchor)
