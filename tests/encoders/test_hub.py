"""The hub is asked only for what its cache lacks, as a cluster's nodes often have no network."""

import hashlib
import os
import shutil
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from helpers import ENVIRONMENT, SAMPLE, nbmlm, refusal, run
from huggingface_hub import constants

NAME = "someone/tiny"
COMMIT = "0" * 40


class HubRequest(BaseHTTPRequestHandler):
    """Serves the files of one model. Once the server's file ``submitted`` exists, it notes each request instead."""

    def do_HEAD(self):
        self.answer()

    def do_GET(self):
        self.wfile.write(self.answer())

    def answer(self):
        """Send the status and the headers, and return the body."""
        file = self.server.model / self.path.rpartition("/")[2]
        headers = {"X-Repo-Commit": COMMIT}
        body = b""
        if self.server.submitted.exists():
            self.server.late_requests.append(self.path)
            status = HTTPStatus.FORBIDDEN
        elif self.path.startswith(f"/{NAME}/resolve/") and file.is_file():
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
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.long
def test_compare_fetches_the_model_before_it_submits_and_its_jobs_ask_nothing(hub, tmp_path):
    sbatch = tmp_path / "sbatch"  # it runs the array's only job
    sbatch.write_text(f'#!/bin/sh\ntouch "{hub.submitted}"\nexec "{sys.executable}" -m nbmlm_fairseq.cli.job 0.json\n')
    sbatch.chmod(0o755)
    variables = {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HOME": str(tmp_path / "home"),
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": "0",
        "no_proxy": "*",
        "PATH": f"{tmp_path}{os.pathsep}{ENVIRONMENT['PATH']}",
    }
    options = ["--masking", "none", "--seeds", 1, "--finetune", "optimization.max_epoch=1", "--slurm"]
    run("nbmlm", "compare", "--train", SAMPLE, "--encoder", NAME, *options, "--out", tmp_path / "out", **variables)
    assert hub.submitted.exists() and (tmp_path / "out/report.json").exists()
    assert hub.late_requests == []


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


def test_a_cached_config_alone_is_not_taken_for_a_tokenizer(cached_files, tmp_path):
    for path in cached_files.glob("tokenizer*"):
        path.unlink()
    message = refusal("preprocess", "--train", SAMPLE, "--tokenizer", NAME, "--destdir", tmp_path / "data")
    assert "holds no whole copy" in message
