"""Finds the checkpoint that fairseq is about to load, and refuses to resume another experiment's."""

from __future__ import annotations

import logging
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from nbmlm_fairseq.checkpoints.checkpoint import Checkpoint
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

_DEFAULT_RESTORE_FILE = "checkpoint_last.pt"

# Two runs that differ in any of these settings are different experiments.
_IDENTITY_KEYS = (
    "task._name",
    "task.data",
    "task.masking",
    "task.nb_temperature",
    "task.class_weights",
    "common.seed",
    "model.hf_model",
    "checkpoint.finetune_from_model",
)
_PATH_KEYS = ("task.data", "model.hf_model", "checkpoint.finetune_from_model")


class Start(NamedTuple):
    """The checkpoint that a run starts from."""

    checkpoint: Checkpoint
    loads_optimizer: bool  # fairseq will restore the optimiser's state too, and not the weights alone


def find_start(config: Any) -> Start | None:
    """Choose the checkpoint by fairseq's own rules, and return None if there is none.

    A file that is named but missing is an error here. fairseq would only log it, and train from random weights.
    """
    options = config.checkpoint
    suffix = options.checkpoint_suffix or ""
    loads_optimizer = not options.reset_optimizer

    if options.restore_file != _DEFAULT_RESTORE_FILE:
        if options.finetune_from_model:
            raise NbmlmError("--restore-file and --finetune-from-model exclude each other. Keep one.")
        return Start(Checkpoint(options.restore_file.replace(".pt", f"{suffix}.pt")), loads_optimizer)

    last_path = Path(options.save_dir, f"checkpoint_last{suffix}.pt")
    if last_path.exists():
        last = Checkpoint(last_path)
        _warn_if_processes_changed(config, last)
        _check_same_experiment(config, last)
        return Start(last, loads_optimizer)
    if options.continue_once:
        return Start(Checkpoint(options.continue_once), loads_optimizer)
    if options.finetune_from_model:
        return Start(Checkpoint(options.finetune_from_model), loads_optimizer=False)
    return None


def _warn_if_processes_changed(config: Any, last: Checkpoint) -> None:
    saved_processes = _setting(last.saved_config, "distributed_training.distributed_world_size")
    iterator = (last.state.get("extra_state") or {}).get("train_iterator", {})
    stopped_mid_epoch = bool(iterator.get("iterations_in_epoch"))
    if stopped_mid_epoch and saved_processes not in (None, config.distributed_training.distributed_world_size):
        log.warning(
            "%s was saved mid-epoch by %d processes. With another number, this epoch repeats or skips texts",
            last.path,
            saved_processes,
        )


def _check_same_experiment(config: Any, last: Checkpoint) -> None:
    """Refuse a changed setting. fairseq resumes whatever is in --save-dir, so the change would silently be lost."""
    for key in _IDENTITY_KEYS:
        before = _setting(last.saved_config, key)
        now = _setting(config, key)
        if before is None or now is None or before == now:
            continue
        if key in _PATH_KEYS and _may_be_same_files(Path(before), Path(now)):
            continue
        raise NbmlmError(
            f"{last.path} comes from a run with {key}={before}, not {now}. Give this run its own --save-dir "
            "(checkpoint.save_dir), or name that file in --restore-file to go on with the change."
        )


def _may_be_same_files(before: Path, now: Path) -> bool:
    """Return whether the files may just have moved, or are named in another way."""
    if not now.exists():
        return False
    return not before.exists() or before.samefile(now)


def _setting(config: Any, key: str) -> Any:
    """Return the value of a dotted key, or None. A group of settings is a dict, a Namespace or an OmegaConf config."""
    group_name, name = key.split(".")
    group = config.get(group_name)
    value = group.get(name) if isinstance(group, dict) else getattr(group, name, None)
    return str(value) if isinstance(value, Enum) else value
