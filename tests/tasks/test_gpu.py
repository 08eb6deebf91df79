"""Whole runs on a GPU. `make gpu` runs these and the other tests that are marked gpu."""

import csv
import sys

import pytest
from helpers import SAMPLE, logged, masked_lm_options, nbmlm, run, torchrun, write_csv

pytestmark = pytest.mark.gpu

SMALL_MODEL = "google/bert_uncased_L-2_H-128_A-2"
TRAIN_WITHIN_SIX_GIGABYTES = """
import torch
from fairseq_cli.train import cli_main
torch.cuda.set_per_process_memory_fraction(min(1.0, 6e9 / torch.cuda.get_device_properties(0).total_memory))
cli_main()
"""


@pytest.fixture(scope="module")
def training(roberta_data, roberta_checkpoint):
    start = ["--arch", "roberta_base", "--finetune-from-model", roberta_checkpoint]
    return ["fairseq-train", *masked_lm_options(roberta_data, *start, "--max-epoch", 3, "--no-save")]


@pytest.fixture(scope="module")
def on_the_cpu(training, tmp_path_factory):
    return logged(run(*training, cwd=tmp_path_factory.mktemp("cpu")), "valid", "loss")


@pytest.mark.parametrize("precision", ["", "--fp16 --fp16-init-scale 4", "--bf16", "--amp --amp-init-scale 4"])
def test_each_precision_learns_what_the_cpu_does(precision, training, on_the_cpu, tmp_path):
    output = run(*training, "--distributed-world-size", 1, *precision.split(), cwd=tmp_path, gpu=True)
    assert logged(output, "valid", "loss") == pytest.approx(on_the_cpu, abs=0.15)


@pytest.mark.parametrize("processes", [1, pytest.param(2, marks=pytest.mark.gpu(2))])
def test_nccl(processes, training, on_the_cpu, tmp_path):
    options = ["--batch-size", 16 // processes, "--fp16", "--fp16-init-scale", 4]
    output = run(*torchrun(processes), *training, *options, cwd=tmp_path, gpu=True)
    assert logged(output, "valid", "loss") == pytest.approx(on_the_cpu, abs=0.15)


def test_running_out_of_real_memory_loses_nothing(texts, labels, tiny_model, tmp_path):
    """An update of 65,000 tokens through RoBERTa-base's layers would take over 30 GB in one pass."""
    long_texts = [" ".join(texts[start : start + 40]) for start in range(256)]
    source = write_csv(tmp_path / "long.csv", zip(long_texts, labels[:256], strict=True))
    preprocessing = ["--train", source, "--tokenizer", tiny_model("roberta"), "--holdout", 8]
    assert nbmlm("preprocess", *preprocessing, "--destdir", tmp_path / "data").status == 0
    options = masked_lm_options(
        tmp_path / "data",
        *["--arch", "roberta_base", "--dropout", 0, "--attention-dropout", 0, "--tokens-per-sample", 512],
        *["--update-freq", 8, "--max-update", 2, "--lr", 1e-5, "--no-save", "--distributed-world-size", 1],
    )
    command = [sys.executable, "-c", TRAIN_WITHIN_SIX_GIGABYTES, *options]

    expected = run(*command, "--tokens-at-once", 2048, cwd=tmp_path, gpu=True)
    recovered = run(*command, "--tokens-at-once", 100_000, cwd=tmp_path, gpu=True)
    assert "ran out of memory" not in expected
    assert "ran out of memory" in recovered
    assert logged(recovered, "train_inner", "num_updates") == [1, 2]
    for key in ("bsz", "loss", "gnorm"):
        assert logged(recovered, "train_inner", key) == pytest.approx(logged(expected, "train_inner", key), rel=0.01)


def test_a_pretrained_model_is_fitted_and_predicts_as_on_the_cpu(tmp_path):
    options = ["--method", "nb-mlm", "--encoder", SMALL_MODEL, "--minutes", 1, "--out", tmp_path / "model"]
    output = run("nbmlm", "fit", "--train", SAMPLE, *options, gpu=True)
    assert "in bf16" in output or "in fp16" in output

    a_large_job = "a fine film, and a very good cast\na waste of money and of a whole evening\n" * 10_000

    def probabilities(gpu):
        """Return the first class's probability for each of two texts."""
        output = run("nbmlm", "predict", tmp_path / "model", "-", stdin=a_large_job, gpu=gpu)
        rows = [row for row in csv.reader(output.splitlines()) if row[:1] in (["19999"], ["20000"])]
        assert len(rows) == 2
        return [float(probability) for _id, _label, probability, *_ in rows]

    assert probabilities(gpu=True) == pytest.approx(probabilities(gpu=False), abs=0.03)  # bf16 has 8 bits
