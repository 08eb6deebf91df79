"""Whole runs on a GPU. `make gpu` runs these and the other tests that are marked gpu."""

import pytest
from helpers import SAMPLE, logged, masked_lm_options, run, torchrun

pytestmark = pytest.mark.gpu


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


def test_fit_and_predict(tiny_model, tmp_path):
    options = ["--method", "nb-mlm", "--encoder", tiny_model("bert"), "--minutes", 1, "--out", tmp_path / "model"]
    assert "in fp16" in run("nbmlm", "fit", "--train", SAMPLE, *options, gpu=True)

    def first_probability(gpu):
        output = run("nbmlm", "predict", tmp_path / "model", "-", stdin="a fine film", gpu=gpu)
        _header, row, *_ = output.splitlines()
        _id, _label, probability, *_ = row.split(",")
        return float(probability)

    assert first_probability(gpu=True) == pytest.approx(first_probability(gpu=False), abs=1e-3)
