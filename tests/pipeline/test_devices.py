"""fit and compare leave the GPUs to their stages, and prediction on a GPU uses mixed precision."""

import os
import shutil
import signal
from functools import partial

import numpy as np
import pytest
import torch
from helpers import ROOT, simulated_gpu

from nbmlm_fairseq.classifier.opening import open_transformer
from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.encoders import batches, devices
from nbmlm_fairseq.encoders.prediction import EncoderClassifier
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.experiments.compare.jobs import Job, Point, Runner
from nbmlm_fairseq.parts.transformer import _measure_workload
from nbmlm_fairseq.pipeline.isolation import run_isolated
from nbmlm_fairseq.pipeline.running import Allotment

STORED = ROOT / "tests/stored/v1"


@pytest.fixture
def four_cards(monkeypatch):
    monkeypatch.setattr(devices, "gpu_count", lambda: 4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "a,b,c,d")  # no real card has such a name


def test_without_a_gpu_no_process_is_started(monkeypatch):
    monkeypatch.setattr(devices, "gpu_count", lambda: 0)
    assert run_isolated("Asking", os.getpid) == os.getpid()


def test_isolated_work_sees_its_own_cards_alone(four_cards):
    allotment = Allotment(variables={"CUDA_VISIBLE_DEVICES": "c"})
    assert run_isolated("Asking", partial(os.getenv, "CUDA_VISIBLE_DEVICES"), allotment) == "c"


def test_a_failure_of_isolated_work_is_explained(four_cards, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        run_isolated("Reading", (tmp_path / "absent").read_text)
    with pytest.raises(NbmlmError, match="Timing failed on signal 9"):
        run_isolated("Timing", partial(signal.raise_signal, signal.SIGKILL))


@pytest.mark.parametrize(("gpus", "cards"), [(0, ["a", "b"]), (1, ["a", "b"]), (2, ["a,b", "c,d"])])
def test_jobs_side_by_side_get_different_cards(gpus, cards, four_cards, tmp_path, monkeypatch):
    given = []
    monkeypatch.setattr(Job, "run", lambda _, allotment: given.append(allotment.variables["CUDA_VISIBLE_DEVICES"]))
    monkeypatch.setattr(devices, "use_threads", lambda _: None)
    jobs = [Job(str(tmp_path / name), "", None, [Point(0, "", [])]) for name in "ab"]
    Runner(at_once=2, gpus=gpus).run(jobs, tmp_path)
    assert sorted(given) == cards


def test_a_job_predicts_in_another_process(four_cards, tmp_path, monkeypatch):
    (tmp_path / "step0").mkdir()
    shutil.copy(STORED / "tuned.pt", tmp_path / "step0/checkpoint_best.pt")
    (tmp_path / "step0.done").touch()
    monkeypatch.delattr(EncoderClassifier, "run")  # in this process
    job = Job(str(tmp_path), str(STORED / "subwords"), None, [Point(0, "", [])])
    job.run()
    documents = list(DataDirectory(job.data).documents("valid"))
    assert len(job.predictions(0, "valid").read_text().splitlines()) == 1 + len(documents)


def test_fit_times_the_encoder_in_another_process_and_within_the_cards_memory(
    four_cards, tiny_model, bert_data, monkeypatch
):
    """Only a new process gets the simulated card, which holds far fewer tokens than the first pass has."""
    for name, value in simulated_gpu(capability=8, rows=300).items():
        monkeypatch.setenv(name, value)
    speed = _measure_workload(str(tiny_model("bert")), DataDirectory(bert_data)).speed
    assert speed.device == "Simulated GPU, in bf16"


@pytest.fixture
def classifier(monkeypatch):
    """Return a classifier on the CPU."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    return open_transformer(STORED / "tuned.pt")


def autocast_as_on_a_gpu(monkeypatch, capability):
    """Have torch report a card, and apply to the CPU the autocast that is asked of that card."""
    autocast = torch.autocast
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (capability, 0))
    monkeypatch.setattr(batches, "best_device", lambda: "cpu")
    monkeypatch.setattr(torch, "autocast", lambda _, *args, **kwargs: autocast("cpu", *args, **kwargs))


def first_linear_layer(classifier):
    return next(module for module in classifier.model.modules() if isinstance(module, torch.nn.Linear))


def assert_rounded(found, exact):
    for name in ("logits", "features"):
        assert getattr(found, name).dtype == np.float32
        assert 0 < np.abs(getattr(found, name) - getattr(exact, name)).max() < 0.1


@pytest.mark.parametrize(("capability", "precision"), [(7, torch.float16), (8, torch.bfloat16)])
def test_prediction_uses_the_cards_half_precision(capability, precision, classifier, texts, monkeypatch):
    exact = classifier(texts[:8])
    autocast_as_on_a_gpu(monkeypatch, capability)
    found = classifier(texts[:8])
    assert_rounded(found, exact)
    features = torch.from_numpy(found.features)
    assert torch.equal(features.to(precision).float(), features)


def test_a_batch_that_overflows_fp16_is_predicted_in_fp32(classifier, texts, monkeypatch):
    first_linear_layer(classifier).weight.data *= 1e7
    exact = classifier(texts[:8])
    autocast_as_on_a_gpu(monkeypatch, capability=7)
    assert np.isfinite(exact.logits).all()
    np.testing.assert_array_equal(classifier(texts[:8]).logits, exact.logits)


@pytest.mark.gpu
def test_prediction_on_a_gpu_agrees_with_the_cpus(classifier, texts, monkeypatch):
    exact = classifier(texts[:8])
    monkeypatch.undo()
    assert_rounded(open_transformer(STORED / "tuned.pt")(texts[:8]), exact)
