"""The real fairseq-train, fairseq-hydra-train and torchrun."""

import pytest
import torch
from helpers import (
    PACKAGE,
    ROOT,
    assert_same_weights,
    logged,
    masked_lm_options,
    nbmlm,
    run,
    torchrun,
    train_refusal,
    weights_of,
)
from omegaconf import OmegaConf

from nbmlm_fairseq.checkpoints.checkpoint import Checkpoint
from nbmlm_fairseq.masking.schemes import listed_temperature

DECAY = ["--lr-scheduler", "polynomial_decay", "--warmup-updates", 3, "--total-num-update", 40]


def test_a_run_stopped_mid_epoch_ends_with_the_weights_of_an_unbroken_one(roberta_data, roberta_checkpoint, tmp_path):
    options = masked_lm_options(roberta_data, "--arch", "roberta_base", "--finetune-from-model", roberta_checkpoint)
    options += [*DECAY, "--update-freq", 2, "--long-documents", "random"]
    unbroken = run("fairseq-train", *options, "--max-update", 24, "--save-dir", tmp_path / "a")
    losses = logged(unbroken, "valid", "loss")
    assert losses[-1] < losses[0] - 0.1

    resumed = [*options, "--save-dir", tmp_path / "b", "--num-workers", 2]
    output = run("fairseq-train", *resumed, "--max-update", 10) + run("fairseq-train", *resumed, "--max-update", 24)
    assert logged(output, "train_inner", "lr") == logged(unbroken, "train_inner", "lr")
    assert_same_weights(tmp_path / "a", tmp_path / "b")
    assert "task.masking=nb, not uniform" in train_refusal([*resumed, "--masking", "uniform"])
    assert "finetune_from_model" in train_refusal([*resumed, "--finetune-from-model", "absent.pt"])


@pytest.mark.long
def test_two_processes_train_and_resume(roberta_data, roberta_checkpoint, tmp_path):
    """One rank runs out of batches first."""
    launch = [*torchrun(2), "fairseq-train"]
    launch += masked_lm_options(roberta_data, "--arch", "roberta_base", "--finetune-from-model", roberta_checkpoint)
    launch += [*DECAY, "--batch-size", 24, "--distributed-world-size", 2, "--distributed-backend", "gloo"]
    run(*launch, "--save-dir", tmp_path, "--max-update", 3)
    output = run(*launch, "--save-dir", tmp_path, "--max-update", 8)
    assert logged(output, "train_inner", "num_updates") == [4, 5, 6, 7, 8]
    assert logged(output, "train_inner", "bsz")[:2] == [48, 24]


def test_the_script_trains_a_transformers_model_which_is_exported(bert_data, tiny_model, tmp_path):
    from transformers import AutoModelForMaskedLM, pipeline

    overrides = ["optimization.max_epoch=2", "optimization.update_freq=[2]", "task.tokens_per_sample=64"]
    output = run(ROOT / "train_scripts/tapt.sh", bert_data, tiny_model("bert"), *overrides, cwd=tmp_path)
    assert "warms up for 1 updates, and ends its decay at 14" in output
    checkpoint = tmp_path / "checkpoints/tapt/checkpoint_last.pt"
    assert nbmlm("convert", checkpoint, tmp_path / "hf").status == 0
    exported, start = (AutoModelForMaskedLM.from_pretrained(path) for path in (tmp_path / "hf", tiny_model("bert")))
    trained = {name.removeprefix("model."): tensor for name, tensor in weights_of(checkpoint).items()}
    torch.testing.assert_close(dict(exported.state_dict()), trained, rtol=0, atol=0)
    assert not torch.equal(exported.cls.predictions.bias, start.cls.predictions.bias)
    assert len(pipeline("fill-mask", str(tmp_path / "hf"))("a [MASK] film")) == 5


def test_hydra_with_the_dapt_config(roberta_data, roberta_checkpoint, tmp_path):
    command = ["fairseq-hydra-train", "--config-dir", PACKAGE / "config", "--config-name", "dapt"]
    command += [f"common.user_dir={PACKAGE}", f"task.data='{roberta_data}'", "task.tokens_per_sample=64"]
    refused = run(*command, cwd=tmp_path, ok=False)
    assert "No pretrained weights" in refused and "Traceback" not in refused
    short = ["optimization.max_update=2", "optimization.update_freq=[1]", "task.masking=uniform"]
    run(*command, *short, f"checkpoint.finetune_from_model={roberta_checkpoint}", cwd=tmp_path)
    trained = Checkpoint(tmp_path / "checkpoints/dapt/checkpoint_last.pt")
    assert trained.notes.classes == ["negative", "positive"] and trained.model_options["encoder_layers"] == 2


@pytest.mark.parametrize(("name", "rate", "temperature"), [("tapt", 1e-4, 0.4), ("dapt", 2e-4, 0.1)])
def test_configs_hold_the_papers_settings(name, rate, temperature):
    config = OmegaConf.load(PACKAGE / f"config/{name}.yaml")
    assert config.optimization.lr[0] == rate and config.task.nb_temperature is None
    assert listed_temperature("nb", config.task.default_temperatures) == temperature
    assert config.dataset.batch_size * config.optimization.update_freq[0] == 1024


def test_an_unchanged_stock_directory_from_a_stock_checkpoint(stock_data, tmp_path):
    from transformers import AutoTokenizer

    def snapshot():
        return {path: path.read_bytes() for path in stock_data.iterdir()}

    before = snapshot()
    small = "--arch roberta_base --encoder-layers 1 --encoder-embed-dim 16 --encoder-attention-heads 2 --max-update 2"
    stock = masked_lm_options(stock_data, *small.split(), "--task", "masked_lm", "--sample-break-mode", "eos")
    # No prefetching: fairseq's thread for it aborts the process if it is still inside torch when Python exits.
    run("fairseq-train", *stock, "--data-buffer-size", 0, "--save-dir", tmp_path / "stock")
    start = tmp_path / "stock/checkpoint_last.pt"
    labels = stock_data.parent / "labels.txt"
    assert nbmlm("weights", stock_data, "--labels", labels, "--out", tmp_path / "t.tsv").status == 0
    options = ["--nb-weights", tmp_path / "t.tsv", "--finetune-from-model", start, "--sample-break-mode", "none"]
    options += ["--freq-weighted-replacement", "--mask-whole-words", "--save-dir", tmp_path / "ours"]
    output = run("fairseq-train", *masked_lm_options(stock_data, "--arch", "roberta_base", "--max-update", 2, *options))
    assert "only their sizes were checked" in output and snapshot() == before

    assert nbmlm("convert", start, tmp_path / "a").status == 1
    assert nbmlm("convert", start, tmp_path / "a", "--data", stock_data).status == 0
    assert nbmlm("convert", tmp_path / "ours/checkpoint_last.pt", tmp_path / "b").status == 0
    assert AutoTokenizer.from_pretrained(tmp_path / "b")("the").input_ids == [0, 4, 2]
