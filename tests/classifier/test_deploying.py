"""The steps of docs/deploying.md, as that page has them."""

import json
import re
import socket
import subprocess
import sys
import urllib.request
from importlib import metadata

from helpers import ENVIRONMENT, PACKAGE, ROOT, SAMPLE, run, wait_until
from packaging.requirements import Requirement

PAGE = (ROOT / "docs/deploying.md").read_text(encoding="utf-8")
MODEL = ROOT / "tests/stored/v1/dv+bon"


def test_the_service_answers(tmp_path):
    (tmp_path / "service.py").write_text(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1])
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()

    def is_listening():
        with socket.socket() as client:
            return client.connect_ex(address) == 0

    with subprocess.Popen([sys.executable, tmp_path / "service.py", MODEL, str(address[1])], env=ENVIRONMENT) as server:
        try:
            wait_until(is_listening, server)
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            answers = json.load(direct.open(f"http://127.0.0.1:{address[1]}", json.dumps(["good", "bad"]).encode()))
        finally:
            server.terminate()
    assert len(answers) == 2 and all(0 < answer["confidence"] < 1 and answer["label"] for answer in answers)


def with_their_dependencies(names):
    found = {}
    while names:
        distribution = metadata.distribution(names.pop())
        found[distribution.name] = distribution
        needed = [Requirement(line) for line in distribution.requires or ()]
        names += [one.name for one in needed if not one.marker or one.marker.evaluate({"extra": ""})]
    return found.values()


def test_the_listed_packages_are_enough_to_predict(tmp_path):
    """Python sees nothing but links to those packages, as in a new environment."""
    for distribution in with_their_dependencies(re.search(r"pip install (filelock.*)", PAGE)[1].split()):
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            (tmp_path / top).symlink_to(distribution.locate_file(top))
    (tmp_path / PACKAGE.name).symlink_to(PACKAGE)
    script = f"""
from nbmlm_fairseq import TextClassifier
from nbmlm_fairseq.cli.main import main
assert len(TextClassifier.load({str(MODEL)!r}).explain(["good", "bad"])) == 2
assert main(["predict", {str(MODEL)!r}, {str(SAMPLE)!r}]) == 0
"""
    assert "\n320," in run(sys.executable, "-S", "-c", script, PYTHONPATH=str(tmp_path), cwd=tmp_path)
    assert not (tmp_path / "torch").exists()
