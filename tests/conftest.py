"""How the tests are run, and the fixtures that they share. These need no network."""

import contextlib
import logging
import os
import random
import sys

import environment  # noqa: F401  (before any library)

# isort: split
import fork_server
import hypothesis
import numpy as np
import pytest
import tiny
import without_fairseq
from helpers import SAMPLE, nbmlm, run, sample_rows

hypothesis.settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("repeatable")
without_fairseq.enforce_if_asked()


def pytest_configure(config):
    """Run one fork server, which the workers of pytest-xdist share. Only on Linux is a fork of torch safe."""
    is_worker = hasattr(config, "workerinput")
    if is_worker or sys.platform != "linux" or os.environ.get("NBMLM_TEST_FRESH"):
        return
    server = contextlib.ExitStack()
    server.enter_context(fork_server.running())
    config.add_cleanup(server.close)


def pytest_runtest_setup(item):
    if without_fairseq.ASKED and item.get_closest_marker("long"):
        pytest.skip(without_fairseq.REASON)
    counts = [mark.args[0] if mark.args else 1 for mark in item.iter_markers("gpu")]
    if counts:
        import torch

        needed = max(counts)
        if torch.cuda.device_count() < needed:
            pytest.skip("needs a CUDA GPU" if needed == 1 else f"needs {needed} CUDA GPUs")


@pytest.fixture
def said(caplog, monkeypatch):
    """What the reader logs, even after a command has taken over the logger."""
    logger = logging.getLogger("nbmlm_fairseq")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)
    caplog.set_level(logging.INFO, logger.name)
    return caplog


@pytest.fixture(autouse=True)
def _gpu_tests_start_fresh_processes(request, monkeypatch):
    if request.node.get_closest_marker("gpu"):
        monkeypatch.delenv(fork_server.ADDRESS_VARIABLE, raising=False)


@pytest.fixture(autouse=True)
def _seeded_generators():
    """Give a test the same random numbers, whichever tests ran before it."""
    random.seed(0)
    np.random.seed(0)
    if "torch" in sys.modules:  # a test that draws from it imports it at the top of its file
        sys.modules["torch"].manual_seed(0)


@pytest.fixture(scope="session")
def texts():
    return [text for text, _ in sample_rows()]


@pytest.fixture(scope="session")
def labels():
    return [label for _, label in sample_rows()]


@pytest.fixture(scope="session")
def bpe(texts):
    return tiny.byte_level_bpe(texts)


@pytest.fixture(scope="session")
def wordpiece(texts):
    return tiny.wordpiece(texts)


@pytest.fixture(scope="session")
def sentencepiece_model(texts, tmp_path_factory):
    return tiny.sentencepiece_model(texts, tmp_path_factory.mktemp("spm"))


@pytest.fixture(scope="session")
def tiny_model(bpe, wordpiece, tmp_path_factory):
    """Return a function that gives the Transformers folder of a random model of a given type, such as "bert"."""
    root = tmp_path_factory.mktemp("models")

    def make(kind):
        folder = root / kind
        if not folder.exists():
            tokenizer = wordpiece if kind in ("bert", "distilbert") else bpe
            tiny.masked_model(kind, tokenizer).save_pretrained(folder)
            tokenizer.save_pretrained(folder)
        return folder

    return make


def _preprocessed(factory, *options):
    folder = factory.mktemp("data") / "my data"  # every script must survive the space
    assert nbmlm("preprocess", "--train", SAMPLE, "--destdir", folder, *options).status == 0
    return folder


@pytest.fixture(scope="session")
def roberta_data(tiny_model, tmp_path_factory):
    return _preprocessed(tmp_path_factory, "--tokenizer", tiny_model("roberta"), "--holdout", 40)


@pytest.fixture(scope="session")
def bert_data(tiny_model, tmp_path_factory):
    return _preprocessed(tmp_path_factory, "--tokenizer", tiny_model("bert"), "--holdout", 40)


@pytest.fixture(scope="session")
def ngram_data(tmp_path_factory):
    return _preprocessed(tmp_path_factory, "--ngrams", 3, "--min-count", 2)


@pytest.fixture(scope="session")
def roberta_checkpoint(tiny_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("converted") / "roberta.pt"
    assert nbmlm("convert", tiny_model("roberta"), path).status == 0
    return path


@pytest.fixture(scope="session")
def stock_data(texts, labels, tmp_path_factory):
    """Return a directory that the real fairseq-preprocess made, with a file of labels beside it."""
    root = tmp_path_factory.mktemp("stock")
    lines = [" ".join(text.lower().split()) + "\n" for text in texts]
    (root / "train.txt").write_text("".join(lines[:280]))
    (root / "valid.txt").write_text("".join(lines[280:]))
    (root / "labels.txt").write_text("".join(f"{label}\n" for label in labels[:280]))
    prefixes = ["--trainpref", root / "train.txt", "--validpref", root / "valid.txt"]
    run("fairseq-preprocess", "--only-source", *prefixes, "--destdir", root / "bin", "--thresholdsrc", 2)
    return root / "bin"
