"""The README's commands run as written, and the pages' links lead somewhere."""

import re

from helpers import PACKAGE, ROOT, run

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *(ROOT / "docs").glob("*.md")]


def test_the_readmes_commands(tmp_path):
    """All but those that set up the environment in which this runs. It downloads a small model."""
    script = "".join(re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "README.md").read_text()))
    (tmp_path / "nbmlm_fairseq").symlink_to(PACKAGE)
    output = run("bash", "-euo", "pipefail", "-c", re.sub(r"(?m)^(make |\. \.venv).*", "", script), cwd=tmp_path)
    assert "\n1,negative," in output and (tmp_path / "runs/adapted-hf/config.json").exists()


def test_links():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                titles = re.findall(r"(?m)^#+ (.*)", target.read_text())
                assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles], (
                    page.name,
                    anchor,
                )
