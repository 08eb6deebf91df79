"""Models come from the hub at a recorded revision, and it is asked only for what its cache lacks."""

import hashlib
import json
import os
import shutil
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from helpers import ENVIRONMENT, SAMPLE, nbmlm, refusal, run
from huggingface_hub import constants

from nbmlm_fairseq.tokens.hub import revision_of

NAME = "someone/tiny"
GATED = "someone/gated"
COMMIT = "0" * 40
COMMITS = {"main": COMMIT, "v1": "1" * 40}


class HubRequest(BaseHTTPRequestHandler):
    """Serves the files of one model. Once the server's file ``submitted`` exists, it notes each request instead."""

    def do_HEAD(self):
        self.answer()

    def do_GET(self):
        self.wfile.write(self.answer())

    def answer(self):
        """Send the status and the headers, and return the body."""
        _, _, request = self.path.partition(f"/{NAME}/resolve/")
        revision, _, file_name = request.partition("/")
        commit = COMMITS.get(revision, revision)
        file = self.server.model / file_name
        headers = {"X-Repo-Commit": commit}
        body = b""
        if self.server.submitted.exists():
            self.server.late_requests.append(self.path)
            status = HTTPStatus.FORBIDDEN
        elif self.path.startswith(f"/{GATED}/"):
            status = HTTPStatus.UNAUTHORIZED
            headers = {"X-Error-Code": "GatedRepo"}
        elif request and commit not in COMMITS.values():
            status = HTTPStatus.NOT_FOUND
            headers = {"X-Error-Code": "RevisionNotFound"}
        elif self.path.startswith(f"/api/models/{NAME}/revision/"):
            status = HTTPStatus.OK
            revision = self.path.partition("?")[0].rpartition("/")[2]
            body = json.dumps({"id": NAME, "sha": COMMITS.get(revision, revision)}).encode()
        elif request and file.is_file():
            status = HTTPStatus.OK
            body = file.read_bytes()
            headers["ETag"] = hashlib.sha256(body).hexdigest()
        else:
            status = HTTPStatus.NOT_FOUND
            headers["X-Error-Code"] = "EntryNotFound"
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        return body


@pytest.fixture
def hub(tiny_model, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubRequest) as server:
        server.model = tiny_model("bert")
        server.submitted = tmp_path / "submitted"
        server.late_requests = []
        server.variables = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": "0",
            "no_proxy": "*",
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.long
def test_compare_fetches_the_model_before_it_submits_and_its_jobs_ask_nothing(hub, tmp_path):
    sbatch = tmp_path / "sbatch"  # it runs the array's only job
    sbatch.write_text(f'#!/bin/sh\ntouch "{hub.submitted}"\nexec "{sys.executable}" -m nbmlm_fairseq.cli.job 0.json\n')
    sbatch.chmod(0o755)
    variables = {**hub.variables, "PATH": f"{tmp_path}{os.pathsep}{ENVIRONMENT['PATH']}"}
    options = ["--masking", "none", "--seeds", 1, "--finetune", "optimization.max_epoch=1", "--slurm"]
    run("nbmlm", "compare", "--train", SAMPLE, "--encoder", NAME, *options, "--out", tmp_path / "out", **variables)
    assert hub.submitted.exists() and (tmp_path / "out/report.json").exists()
    assert hub.late_requests == []


def test_a_sentence_encoder_is_fetched_whole_at_its_revision_and_then_asks_nothing(hub, tmp_path):
    """Its tokenizer and transformer are cached first, which must not be taken for all of it."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense

    model = SentenceTransformer(str(hub.model), device="cpu", local_files_only=True).append(Dense(32, 12))
    hub.model = tmp_path / "model"
    model.save(str(hub.model), create_model_card=False)
    script = f"""
from pathlib import Path
from nbmlm_fairseq.encoders import pretrained, sentences
from nbmlm_fairseq.tokens import hub
pretrained.fetch("{NAME}@v1")
for attempt in range(2):
    encoder = sentences.SentenceEncoder("{NAME}@v1")
    print(hub.revision_of(encoder.name), encoder.run(encoder.framing.windows(["good"]).items, "vectors").shape)
    Path({str(hub.submitted)!r}).touch()
"""
    assert run(sys.executable, "-c", script, **hub.variables).count(f"{COMMITS['v1']} (1, 12)") == 2
    assert hub.late_requests == []
    assert revision_of(str(hub.model)) is None


@pytest.mark.parametrize(
    ("name", "advice"), [(GATED, "log in with `hf auth login`"), (f"{NAME}@v9", "no such revision")]
)
def test_the_hubs_refusal_is_explained(name, advice, hub, tmp_path):
    output = run("nbmlm", "convert", name, tmp_path / "model.pt", ok=False, **hub.variables)
    assert advice in output and "Traceback" not in output


@pytest.fixture
def cached_files(tiny_model, tmp_path, monkeypatch):
    """Put a model in an empty cache, forbid the hub's client every request, and return the model's folder there."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repository = tmp_path / "cache/models--someone--tiny"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(COMMIT)
    return shutil.copytree(tiny_model("roberta"), repository / "snapshots" / COMMIT)


def test_a_cache_without_the_weights_serves_preprocess_and_says_how_to_get_them(cached_files, tmp_path):
    (cached_files / "model.safetensors").unlink()
    assert nbmlm("preprocess", "--train", SAMPLE, "--tokenizer", NAME, "--destdir", tmp_path / "data").status == 0
    assert f"Run `hf download {NAME}`" in refusal("convert", NAME, tmp_path / "model.pt")


@pytest.mark.parametrize("name", [NAME, f"{NAME}@main", f"{NAME}@{COMMIT}"])
def test_the_model_card_names_the_revision(name, cached_files, tmp_path):
    assert nbmlm("convert", name, tmp_path / "model.pt").status == 0
    assert nbmlm("convert", tmp_path / "model.pt", tmp_path / "folder").status == 0
    assert f"| base model | {NAME}@{COMMIT} |" in (tmp_path / "folder/README.md").read_text()


def test_another_cached_revision_does_not_stand_in(cached_files, tmp_path):
    assert f"Run `hf download {NAME} --revision v1`" in refusal("convert", f"{NAME}@v1", tmp_path / "model.pt")


def test_a_cached_config_alone_is_not_taken_for_a_tokenizer(cached_files, tmp_path):
    for path in cached_files.glob("tokenizer*"):
        path.unlink()
    message = refusal("preprocess", "--train", SAMPLE, "--tokenizer", NAME, "--destdir", tmp_path / "data")
    assert "holds no whole copy" in message
