"""Whole runs on the simulated GPU. Each is a fresh process, which is slow to start, so each checks several things."""

import re
import shutil

import pytest
import torch
from helpers import ROOT, logged, masked_lm_options, run, simulated_gpu, torchrun

from nbmlm_fairseq.checkpoints.checkpoint import Checkpoint

pytestmark = pytest.mark.long

NO_DROPOUT = ["--dropout", 0, "--attention-dropout", 0]
FP16 = ["--fp16", "--fp16-init-scale", 4]
RECOVERED = "ran out of memory. Nothing is lost"


def assert_same_updates(output, expected):
    """A lost or a doubled pass would change the number of samples, the loss and the gradient's norm."""
    for key, tolerance in (("num_updates", 0), ("bsz", 0), ("loss", 0.005), ("gnorm", 0.02)):
        assert logged(output, "train_inner", key) == pytest.approx(logged(expected, "train_inner", key), rel=tolerance)
    assert logged(output, "valid", "loss")[-1] == pytest.approx(logged(expected, "valid", "loss")[-1], rel=0.005)


def run_script(name, *arguments, cwd, **card):
    """Run a script of train_scripts. Return its output, with Hydra's log lines in the form that ``logged`` reads."""
    json_log = ["common.log_format=json", "common.log_interval=1"]
    output = run(ROOT / "train_scripts" / name, *arguments, *json_log, cwd=cwd, **simulated_gpu(**card))
    return re.sub(r"\[(\w+)\]\[INFO\] - ", r"| \1 | ", output)


@pytest.fixture
def roberta(roberta_data, roberta_checkpoint):
    start = ["--arch", "roberta_base", "--finetune-from-model", roberta_checkpoint]
    return ["fairseq-train", *masked_lm_options(roberta_data, *start, *NO_DROPOUT, "--update-freq", 3)]


def test_fp16_runs_out_of_memory_resumes_and_learns_what_the_cpu_does(roberta, tmp_path):
    on_the_cpu = run(*roberta, "--max-update", 8, "--save-dir", tmp_path / "cpu")
    assert "Training on the CPU in fp32. An update takes up to 48 samples" in on_the_cpu

    command = [*roberta, *FP16, "--prefer-bf16", "--num-workers", 1, "--save-dir", tmp_path / "gpu"]
    first = run(*command, "--max-update", 3, **simulated_gpu(rows=500))
    # A card with bf16 must go on in fp16, for which the optimiser's state was saved.
    second = run(*command, "--max-update", 8, **simulated_gpu(rows=500, fails_in="backward", capability=8))
    for output in (first, second):
        assert output.count("Training on Simulated GPU in fp16") == 1
        assert RECOVERED in output and set(logged(output, "train_inner", "loss_scale")) == {4}
        assert "done training" in output.splitlines()[-1]  # it ends mid-epoch, while its worker has batches to make
    assert_same_updates(first + second, on_the_cpu)
    saved = Checkpoint(tmp_path / "gpu/checkpoint_last.pt").weights.values()
    assert not any(torch.equal(weight, weight.half().float()) for weight in saved if weight.dim() == 2)


def test_a_sample_that_does_not_fit_stops_the_run(roberta, tmp_path):
    output = run(*roberta, "--max-epoch", 1, "--save-dir", tmp_path, ok=False, **simulated_gpu(rows=5))
    assert "nbmlm: error: The GPU ran out of memory on one sample" in output and "--tokens-per-sample" in output
    assert "Traceback" not in output and not list(tmp_path.glob("*.pt"))


def test_an_overflow_lowers_the_loss_scale_and_fine_tuning_goes_on(roberta_data, roberta_checkpoint, tmp_path):
    settings = ["common.fp16_init_scale=65536", "optimization.max_update=3"]
    output = run_script("finetune.sh", roberta_data, roberta_checkpoint, *settings, cwd=tmp_path)
    assert "in fp16" in output and "gradient overflow detected" in output
    assert logged(output, "train_inner", "num_updates") == [1, 2, 3]
    assert max(logged(output, "train_inner", "loss_scale")) < 65536
    options = Checkpoint(tmp_path / "checkpoints/finetune/checkpoint_last.pt").model_options
    assert (options["dropout"], options["attention_dropout"]) == (0.1, 0.1)  # RoBERTa's own, as in the paper


def test_modernbert_trains_in_bf16_with_its_own_dropout(roberta_data, tiny_model, tmp_path):
    settings = "task.tokens_per_sample=32 optimization.update_freq=[4] optimization.lr=[1e-2] optimization.max_epoch=2"
    model = tiny_model("modernbert")
    output = run_script("tapt.sh", roberta_data, model, *settings.split(), cwd=tmp_path, capability=8)
    assert "Training on Simulated GPU in bf16" in output
    first, second = logged(output, "train", "loss")
    assert second < first - 0.1
    config = Checkpoint(tmp_path / "checkpoints/tapt/checkpoint_last.pt").notes.encoder_config
    assert (config["mlp_dropout"], config["attention_dropout"]) == (0, 0)


@pytest.fixture
def untied_bert(bert_data, tiny_model, tmp_path):
    """Return the command that trains a BERT with untied embeddings. The data makes nine batches."""
    from transformers import AutoConfig, AutoModelForMaskedLM

    folder = shutil.copytree(tiny_model("bert"), tmp_path / "untied")
    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(folder, tie_word_embeddings=False)
    AutoModelForMaskedLM.from_config(config).save_pretrained(folder)
    start = ["--arch", "hf_encoder", "--hf-model", folder]
    return ["fairseq-train", *masked_lm_options(bert_data, *start, *NO_DROPOUT, "--batch-size", 24)]


def test_torchs_ddp_with_untied_embeddings_and_one_rank_short_of_memory(untied_bert, tmp_path):
    """In each epoch's last update, the rank that is short of memory also has no batch."""
    on_the_cpu = run(*untied_bert, "--update-freq", 4, "--max-update", 6, "--save-dir", tmp_path / "cpu")
    command = [*torchrun(2), *untied_bert, *FP16, "--update-freq", 2, "--save-dir", tmp_path / "gpu"]
    card = {"rows": 300, "failing_rank": 1}
    first = run(*command, "--max-update", 4, **simulated_gpu(**card))
    assert "x 2 processes" in first and RECOVERED in first
    second = run(*command, "--max-update", 6, "--tokens-at-once", 600, **simulated_gpu(**card, fails_in="backward"))
    assert RECOVERED in second
    assert_same_updates(first + second, on_the_cpu)


def test_torchs_ddp_stops_if_memory_runs_out_while_gradients_are_added_up(untied_bert, tmp_path):
    card = simulated_gpu(rows=300, fails_in="backward")
    output = run(*torchrun(2), *untied_bert, "--max-epoch", 1, "--save-dir", tmp_path, ok=False, **card)
    assert "nbmlm: error: The GPU ran out of memory while the processes" in output and "--tokens-at-once" in output
    assert not list(tmp_path.glob("*.pt"))


def test_legacy_ddp_in_bf16_recovers_from_any_backward_pass(untied_bert, tmp_path):
    on_the_cpu = run(*untied_bert, "--update-freq", 2, "--max-update", 2, "--save-dir", tmp_path / "cpu")
    options = ["--ddp-backend", "legacy_ddp", "--bf16", "--num-workers", 1, "--max-update", 2]
    card = simulated_gpu(rows=300, fails_in="backward", failing_rank=0, capability=8)
    output = run(*torchrun(2), *untied_bert, *options, "--save-dir", tmp_path / "gpu", **card)
    assert RECOVERED in output
    assert_same_updates(output, on_the_cpu)
