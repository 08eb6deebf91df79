"""A patch that cannot be applied says so. These tests really remove what the patches rely on."""

import logging
import shutil
import sys

import pytest
import torch
from helpers import PACKAGE, ROOT, masked_lm_options, run, task_from, train_refusal, weights_of
from omegaconf import OmegaConf

STORED = ROOT / "tests/stored/v1"


@pytest.fixture(autouse=True)
def our_user_directory():
    """Load it, and let the warnings that a process gives only once be given again."""
    import nbmlm_fairseq.tasks  # noqa: F401
    from nbmlm_fairseq.encoders.devices import _warn_once

    _warn_once.cache_clear()


@pytest.fixture
def training(roberta_data, roberta_checkpoint, tmp_path):
    start = ["--arch", "roberta_base", "--finetune-from-model", roberta_checkpoint, "--save-dir", tmp_path, "--cpu"]
    return masked_lm_options(roberta_data, *start)


def our_warnings(caplog):
    ours = [record for record in caplog.records if record.name.startswith("nbmlm_fairseq")]
    return [record.getMessage() for record in ours if record.levelno == logging.WARNING]


def losses_of_three_updates(options):
    """Return the losses, and fairseq's trainer."""
    from fairseq.trainer import Trainer

    task, config = task_from(options)
    torch.manual_seed(0)  # the weights stay random, as only fairseq's loop would load the checkpoint
    model = task.build_model(config.model)
    trainer = Trainer(config, task, model, task.build_criterion(config.criterion))
    task.load_dataset("train")
    dataset = task.dataset("train")
    batch = dataset.collater([dataset[index] for index in range(8)])
    return [trainer.train_step([batch])["loss"] for _ in range(3)], trainer


def test_another_version_of_fairseq_gets_one_warning():
    code = "import fairseq; fairseq.__version__ = '0.12.3'; import nbmlm_fairseq.tasks"
    assert run(sys.executable, "-c", code).count("This is fairseq 0.12.3") == 1


@pytest.mark.parametrize(
    "target",
    [
        "fairseq.file_io.PathManager.copy",
        "fairseq.checkpoint_utils.verify_checkpoint_directory",
        "fairseq.distributed.utils._broadcast_object_slow",
        "fairseq.distributed.utils.distributed_init",
        "fairseq.options.parse_args_and_arch",
    ],
)
def test_loading_the_user_directory_names_what_it_cannot_patch(target, monkeypatch):
    from nbmlm_fairseq.compat.startup import apply_patches

    monkeypatch.delattr(target)
    name = target.rpartition(".")[2]
    with pytest.raises(SystemExit, match=f"nbmlm: error: .* has no {name}, .*fairseq==0.12.2"):
        apply_patches()


@pytest.mark.parametrize(
    "target",
    [
        "fairseq.data.token_block_utils_fast._get_slice_indices_fast",
        "torch.nn.Module._load_from_state_dict",
    ],
)
def test_training_names_the_private_function_that_it_lacks(target, training, monkeypatch):
    monkeypatch.delattr(target)
    name = target.rpartition(".")[2]
    assert f"has no {name}" in train_refusal([*training, "--sample-break-mode", "none", "--max-update", 1])


def test_a_config_without_the_private_parent_is_an_error(training, ngram_data):
    vectors = [str(ngram_data), "--user-dir", str(PACKAGE), "--task", "dv_ngrams_cosine", "--arch", "dv_ngrams"]
    for options in (training, vectors):
        task, _ = task_from(options)
        del vars(task.cfg)["_parent"]
        with pytest.raises(SystemExit, match=r"nbmlm: error: .* no _parent"):
            type(task).setup_task(task.cfg)


def test_training_without_the_whole_config_warns_of_what_is_off(training, caplog):
    from fairseq import tasks

    _, config = task_from([*training, "--encoder-layers", "1", "--encoder-embed-dim", "24"])
    task = tasks.setup_task(OmegaConf.create(OmegaConf.to_container(config.task, resolve=True, enum_to_str=True)))
    model = task.build_model(config.model)
    for epoch in (1, 2):
        task.begin_epoch(epoch, model)
    unchecked, unguarded = our_warnings(caplog)
    assert "cannot check the starting checkpoint" in unchecked
    assert "will not save when it is told to stop" in unguarded and "whole config" in unguarded


def test_a_loop_without_validate_and_save_warns_once(training, monkeypatch, caplog):
    monkeypatch.delattr("fairseq_cli.train.validate_and_save")
    task, config = task_from(training)
    model = task.build_model(config.model)
    for epoch in (1, 2):
        task.begin_epoch(epoch, model)
    (warning,) = our_warnings(caplog)
    assert "will not save when it is told to stop" in warning and "validate_and_save" in warning


@pytest.mark.parametrize("name", ["_fused_adamw_", "_foreach_norm"])
def test_without_torchs_fused_functions_the_stock_adam_takes_the_same_steps(name, training, monkeypatch, caplog):
    expected, trainer = losses_of_three_updates(training)
    assert type(trainer.optimizer).__module__ == "nbmlm_fairseq.compat.adam" and not our_warnings(caplog)

    monkeypatch.delattr(torch, name)
    found, trainer = losses_of_three_updates(training)
    (warning,) = our_warnings(caplog)
    assert f"has no {name}" in warning
    assert type(trainer.optimizer).__module__ == "fairseq.optim.adam"
    assert found == pytest.approx(expected, abs=2e-3)


def test_without_torchs_softmax_gradient_its_own_attention_serves(training, monkeypatch, caplog):
    """So little dropout drops nothing, but it still asks for our attention."""
    options = [*training, "--dropout", "0", "--attention-dropout", "1e-12"]
    expected, _ = losses_of_three_updates(options)
    assert not our_warnings(caplog)

    monkeypatch.delattr(torch, "_softmax_backward_data")
    found, _ = losses_of_three_updates(options)
    (warning,) = our_warnings(caplog)
    assert "has no _softmax_backward_data" in warning
    assert found == pytest.approx(expected, abs=2e-3)


def assert_has_the_weights_of(model, checkpoint):
    torch.testing.assert_close(dict(model.state_dict()), dict(weights_of(checkpoint)), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["adapted.pt", "tuned.pt"])
def test_fairseq_loads_a_transformer_without_the_files_that_its_run_started_from(name, tmp_path, monkeypatch, caplog):
    from fairseq import checkpoint_utils

    shutil.copytree(STORED / "subwords", tmp_path / "subwords")
    monkeypatch.chdir(tmp_path)
    (model,), _ = checkpoint_utils.load_model_ensemble([str(STORED / name)])
    assert_has_the_weights_of(model, STORED / name)
    assert not our_warnings(caplog)


@pytest.mark.parametrize("name", ["adapted.pt", "tuned.pt"])
def test_a_task_without_the_whole_config_loads_a_checkpoint_quietly(name, monkeypatch, caplog):
    from fairseq import checkpoint_utils, tasks

    monkeypatch.chdir(STORED)
    saved = checkpoint_utils.load_checkpoint_to_cpu(name)["cfg"]
    task = tasks.setup_task(OmegaConf.create(OmegaConf.to_container(saved.task, resolve=True, enum_to_str=True)))
    assert task.whole_config is None
    (model,), _ = checkpoint_utils.load_model_ensemble([name], task=task)
    assert_has_the_weights_of(model, name)
    assert not our_warnings(caplog)


def test_fairseq_loads_document_vectors(tmp_path, monkeypatch):
    from fairseq import checkpoint_utils

    shutil.copytree(STORED / "ngrams", tmp_path / "ngrams")
    monkeypatch.chdir(tmp_path)
    (model,), _ = checkpoint_utils.load_model_ensemble([str(STORED / "vectors.pt")], {"save_dir": str(tmp_path)})
    assert_has_the_weights_of(model, STORED / "vectors.pt")
