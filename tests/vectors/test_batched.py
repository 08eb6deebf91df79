"""Vectors through torch, in one process and in two, against the kernel."""

import shutil

import numpy as np
import pytest
import torch
from helpers import DEVICES, PACKAGE, assert_same_weights, logged, nbmlm, run, topics, torchrun, write_csv
from test_kernel import BOTH, SIZE, relative_error, setting, stepped

from nbmlm_fairseq.vectors import kernel
from nbmlm_fairseq.vectors.batched import BatchedTrainer
from nbmlm_fairseq.vectors.tables import Tables


@BOTH
@pytest.mark.parametrize("device", DEVICES)
def test_a_step_is_the_kernels(similarity, device):
    keep = np.random.default_rng(1).uniform(0.3, 1, SIZE)
    items, trainer, tables, _ = setting(2, similarity, keep, longest=900)
    groups = np.resize(np.arange(len(trainer.pieces.owners)), (1, kernel.GROUP))
    settings = trainer.settings
    loss, positives, documents, ngrams = stepped(tables, trainer, groups, 1e-5, 0.05)
    batched = BatchedTrainer(items, trainer.keep, settings)
    copies = Tables(*(torch.tensor(table, device=device) for table in (tables.documents, tables.ngrams)))
    found = batched._train(copies, groups[:, None], kernel.Step(settings.cosine, settings.scale, 1e-5, 0.05, 0.0, 0, 1))
    assert found == (pytest.approx(loss, rel=1e-3), positives)
    assert relative_error(copies.documents.cpu().numpy() - tables.documents, documents) < 0.005
    assert relative_error(copies.ngrams.float().cpu().numpy() - tables.ngrams, ngrams) < 0.01


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    folder = tmp_path_factory.mktemp("topics")
    train, valid = (write_csv(folder / f"{seed}.csv", zip(*topics(1200, seed), strict=True)) for seed in (0, 1))
    splits = ["--train", train, "--valid", valid]
    assert nbmlm("preprocess", *splits, "--ngrams", 1, "--destdir", folder / "data").status == 0
    usual = "--task dv_ngrams_cosine --arch dv_ngrams --dimensions 16 --max-epoch 8 --log-format json"
    return ["fairseq-train", folder / "data", "--user-dir", PACKAGE, *usual.split()]


def assert_as_good_as_the_kernel(output, command, folder):
    reference = run(*command, "--backend", "kernel", "--save-dir", folder / "kernel")
    assert "through torch" in output and "through torch" not in reference
    least_accuracy = logged(reference, "valid", "accuracy")[-1] - 1.5
    assert least_accuracy > 85
    assert logged(output, "valid", "accuracy")[-1] > least_accuracy
    assert logged(output, "train", "loss")[-1] == pytest.approx(logged(reference, "train", "loss")[-1], rel=0.03)


@pytest.mark.long
def test_two_processes_reach_the_kernels_accuracy_and_resume_exactly(command, tmp_path):
    command = [*command, "--max-epoch", 4]  # on a CPU, two processes take long to agree on each step
    launch = [*torchrun(2), *command, "--distributed-backend", "gloo", "--save-interval", 2]
    output = run(*launch, "--save-dir", tmp_path / "a")
    assert "processes: 2" in output
    assert_as_good_as_the_kernel(output, command, tmp_path)
    (tmp_path / "b").mkdir()
    shutil.copy(tmp_path / "a/checkpoint2.pt", tmp_path / "b/checkpoint_last.pt")
    resumed = run(*launch, "--save-dir", tmp_path / "b")
    assert logged(resumed, "train", "num_updates") == [3, 4]
    assert_same_weights(tmp_path / "a", tmp_path / "b")


@pytest.mark.gpu
@pytest.mark.parametrize("processes", [1, pytest.param(2, marks=pytest.mark.gpu(2))])
def test_gpus_reach_the_kernels_accuracy(processes, command, tmp_path):
    output = run(*torchrun(processes), *command, "--save-dir", tmp_path / "a", gpu=True)
    assert_as_good_as_the_kernel(output, command, tmp_path)
