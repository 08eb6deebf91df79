"""The steps of docs/deploying.md, as that page has them."""

import json
import re
import runpy
import socket
import subprocess
import sys
import urllib.request
from importlib import metadata

import numpy as np
from helpers import ENVIRONMENT, PACKAGE, ROOT, SAMPLE, run, wait_until
from packaging.requirements import Requirement

from nbmlm_fairseq import TextClassifier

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


def environment_of(packages, folder):
    """Return a function that runs a script where Python sees nothing but links to those packages and ours."""
    folder.mkdir()
    for distribution in with_their_dependencies(packages):
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (folder / top).exists():
                (folder / top).symlink_to(distribution.locate_file(top))
    (folder / PACKAGE.name).symlink_to(PACKAGE)
    assert not {"torch", "transformers", "fairseq", "onnx"} & {path.name for path in folder.iterdir()}
    return lambda script: run(sys.executable, "-S", "-c", script, PYTHONPATH=str(folder), cwd=folder)


def test_the_default_model_predicts_in_an_environment_with_no_torch(tiny_model, texts, labels, tmp_path, monkeypatch):
    asked = {}
    monkeypatch.setenv(re.search(r"(NBMLM_\w+)=1 pip install", PAGE)[1], "1")
    monkeypatch.setattr("setuptools.setup", lambda **options: asked.update(options))
    runpy.run_path(str(ROOT / "setup.py"))
    in_environment = environment_of([Requirement(line).name for line in asked["install_requires"]], tmp_path / "site")

    fitted = TextClassifier(sentence_encoder=tiny_model("roberta"), epochs=2, abstain=True).fit(texts, labels)
    fitted.save(tmp_path / "model")
    np.save(tmp_path / "expected.npy", fitted.predict_proba(texts))
    output = in_environment(f"""
import os, sys, numpy
del os.environ["ORT_DISABLE_TELEMETRY"]
from nbmlm_fairseq.cli.main import main
source = {str(SAMPLE)!r}
assert main(["predict", "../model", source, "--explain", "2"]) == 0
assert main(["embed", "../model", source, "--out", "../vectors.npz"]) == 0
assert "sklearn" not in sys.modules and os.environ["ORT_DISABLE_TELEMETRY"] == "1"
from nbmlm_fairseq import TextClassifier
found = TextClassifier.load("../model").predict_proba({texts!r})
numpy.testing.assert_allclose(found, numpy.load("../expected.npy"), atol=1e-6)
assert main(["predict", {str(ROOT / "tests/stored/v2/sentence")!r}, source]) == 1
assert main(["fit", "--train", source, "--out", "../other"]) == 1
""")
    assert "\n320," in output and "Traceback" not in output
    assert "was not saved for ONNX Runtime, needs the package torch" in output
    assert "nbmlm fit: error: This command needs the package" in output


def test_the_packages_that_the_last_release_listed_still_serve_its_models(tmp_path):
    packages = ["filelock", "joblib", "numba", "scikit-learn", "tqdm", "chardet"]
    output = environment_of(packages, tmp_path / "site")(f"""
from nbmlm_fairseq import TextClassifier
from nbmlm_fairseq.cli.main import main
assert len(TextClassifier.load({str(MODEL)!r}).explain(["good", "bad"])) == 2
assert main(["predict", {str(MODEL)!r}, {str(SAMPLE)!r}]) == 0
""")
    assert "\n320," in output
