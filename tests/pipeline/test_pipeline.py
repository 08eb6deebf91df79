"""The commands that fit and compare run: their spelling, their schedules and their temperature."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from nbmlm_fairseq.encoders.speed import Speed
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.pipeline.commands import as_overrides, training_command
from nbmlm_fairseq.pipeline.running import run_stage
from nbmlm_fairseq.pipeline.schedule import Workload, default_temperature

IMDB_ON_A_GPU = Workload(Speed("", 16, 768, 512, 0.004, 0.003, 0.001), texts=100_000, train=20_000, dev=5000)


@pytest.mark.parametrize(
    "value", [0.125, 1.2345678e-05, 1e-5, 7, [0.00015], "nb", "2,4", "12", "", "my runs, [1]/it's=ü.pt", "/a/b-c.pt"]
)
def test_hydra_reads_a_value_exactly_as_it_was(value):
    (override,) = OverridesParser.create().parse_overrides(as_overrides({"task.key": value}))
    assert override.value() == value and type(override.value()) is type(value)


def test_of_two_overrides_for_a_key_the_later_counts():
    overrides = ["dataset.num_workers=2", "task.mask_prob=0.1", "task.mask_prob=0.125"]
    command = training_command("tapt", data=Path("d"), start="m.pt", seed=3, save_dir=Path("s"), overrides=overrides)
    assert [word for word in command if word.startswith(("dataset.", "task.mask"))] == [overrides[0], overrides[2]]
    assert "checkpoint.finetune_from_model=m.pt" in command


def test_without_a_budget_the_schedules_are_the_papers():
    adaptation, finetuning = IMDB_ON_A_GPU.schedules(None)
    assert (adaptation.batch_size * adaptation.update_freq, adaptation.rate) == (1024, 1e-4)
    assert round(adaptation.epochs) == 20
    assert (finetuning.updates, finetuning.rate) == (2500, 1e-5)


@pytest.mark.parametrize("seconds", [200, 600, 3000])
def test_the_schedules_fill_a_budget(seconds):
    adaptation, finetuning = IMDB_ON_A_GPU.schedules(seconds)
    total = IMDB_ON_A_GPU.adaptation_seconds(adaptation) + IMDB_ON_A_GPU.finetuning_seconds(finetuning)
    assert total == pytest.approx(seconds, abs=3)


@pytest.mark.parametrize(
    ("changes", "seconds", "reason"),
    [
        ({}, None, None),
        ({}, 600, None),
        ({}, 70, "affords only"),
        ({"speed": replace(IMDB_ON_A_GPU.speed, finetune=0.3)}, 1000, "leave fine-tuning only"),
        ({"speed": replace(IMDB_ON_A_GPU.speed, has_masked_head=False), "texts": 2000}, None, "no head"),
        ({"speed": replace(IMDB_ON_A_GPU.speed, has_masked_head=False)}, None, None),
    ],
)
def test_adaptation_that_cannot_pay_is_skipped(changes, seconds, reason):
    workload = replace(IMDB_ON_A_GPU, **changes)
    given = workload.why_not_to_adapt(seconds)
    assert reason in given if reason else given is None
    if reason and seconds:
        assert workload.finetuning_alone(seconds).updates > workload.schedules(seconds)[1].updates


@pytest.mark.parametrize(
    ("scheme", "config", "epochs", "adapts_on_test", "temperature"),
    [
        ("nb", "tapt", 20, False, 0.8),
        ("nb", "tapt", 20, True, 0.4),
        ("nb", "tapt", 2, False, 0.4),
        ("nb", "dapt", 1, False, 0.1),
        ("frequency", "dapt", 1, False, 2.5),
    ],
)
def test_temperatures_are_the_papers(scheme, config, epochs, adapts_on_test, temperature):
    assert default_temperature(scheme, config, epochs, adapts_on_test) == temperature


def warnings_of(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]


def test_a_stages_warnings_reach_the_user_once(tmp_path, caplog, monkeypatch):
    monkeypatch.delenv("PYTHONWARNINGS", raising=False)
    code = """if True:
        import warnings
        warnings.warn("CUDA initialization: the driver is too old")
        warnings.warn("this call will change", FutureWarning)
        for process in range(2):
            print("2026-01-01 10:00:00 | WARNING | fairseq.trainer | OOM: Ran out of memory")
    """
    run_stage("adapt", [sys.executable, "-c", code], tmp_path)
    assert warnings_of(caplog) == ["CUDA initialization: the driver is too old", "OOM: Ran out of memory"]


def test_a_real_stage_shows_its_own_warning(roberta_data, roberta_checkpoint, tmp_path, caplog):
    overrides = ["optimization.max_update=1", "lr_scheduler.warmup_updates=5", "optimization.update_freq=[1]"]
    overrides += ["task.tokens_per_sample=32", "dataset.disable_validation=true", "dataset.num_workers=0"]
    command = training_command(
        "tapt", data=roberta_data, start=roberta_checkpoint, seed=1, save_dir=tmp_path, overrides=overrides
    )
    run_stage("adapt", command, tmp_path)
    assert "The run ends before its warm-up does. Lower --warmup-updates" in warnings_of(caplog)


def test_a_stage_quotes_hydras_advice_on_a_missing_plus(tmp_path):
    command = training_command("tapt", data=tmp_path, start="m.pt", seed=1, save_dir=tmp_path, overrides=["task.new=1"])
    with pytest.raises(NbmlmError, match=r"To append to your config use \+task.new=1"):
        run_stage("adapt", command, tmp_path)
