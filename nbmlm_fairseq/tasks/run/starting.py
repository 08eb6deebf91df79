"""Finds the checkpoint that fairseq is about to load, and refuses to resume another experiment's."""

from __future__ import annotations

import logging
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from nbmlm_fairseq.checkpoints.checkpoint import Checkpoint
from nbmlm_fairseq.compat.iterator import USED_SAMPLES
from nbmlm_fairseq.compat.loop import DEFAULT_RESTORE_FILE, resume_from_last_checkpoint
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.masking.schemes import SCHEMES

log = logging.getLogger(__name__)

# Two runs that differ in any of these settings, or in an option of their masking scheme, are different experiments.
_IDENTITY_KEYS = (
    "task._name",
    "task.data",
    "task.masking",
    "task.nb_temperature",
    "task.mask_prob",
    "task.random_token_prob",
    "task.leave_unmasked_prob",
    "task.freq_weighted_replacement",
    "task.mask_whole_words",
    "task.long_documents",
    "task.sample_break_mode",
    "task.class_weights",
    "task.ignore_teacher",
    "common.seed",
    "model.hf_model",
    "checkpoint.finetune_from_model",
)
_PATH_KEYS = ("task.data", "model.hf_model", "checkpoint.finetune_from_model")
_ABSENT = object()

OTHER_RUN_ADVICE = (
    "Give this run its own --save-dir (checkpoint.save_dir), or name that checkpoint in --restore-file to go on with "
    "the change."
)


class Start(NamedTuple):
    """The checkpoint that a run starts from."""

    checkpoint: Checkpoint
    loads_optimizer: bool  # fairseq will restore the optimiser's state too, and not the weights alone
    resumes: bool = False  # it is this run's own last checkpoint, and not one that the user named


def find_start(config: Any) -> Start | None:
    """Choose the checkpoint by fairseq's own rules, and return None if there is none.

    There are two exceptions. A file that is named but missing is an error, where fairseq would only log it and train
    from random weights. And a run that began with --restore-file goes on from its own last checkpoint, where fairseq
    would begin again at every requeue.
    """
    options = config.checkpoint
    suffix = options.checkpoint_suffix or ""
    loads_optimizer = not options.reset_optimizer
    last_path = Path(options.save_dir, f"checkpoint_last{suffix}.pt")

    if options.restore_file != DEFAULT_RESTORE_FILE:
        if options.finetune_from_model:
            raise NbmlmError("--restore-file and --finetune-from-model exclude each other. Keep one.")
        named_path = Path(options.restore_file.replace(".pt", f"{suffix}.pt"))
        if named_path.resolve() == last_path.resolve() or not _began_with(options.restore_file, last_path):
            return Start(Checkpoint(named_path), loads_optimizer)
        last = _open_to_resume(config, last_path)
        log.info("This run began from %s before. It goes on from %s, and resets nothing", named_path, last_path)
        resume_from_last_checkpoint(options)
        return Start(last, loads_optimizer=True, resumes=True)

    if last_path.exists():
        return Start(_open_to_resume(config, last_path), loads_optimizer, resumes=True)
    if options.continue_once:
        return Start(Checkpoint(options.continue_once), loads_optimizer)
    if options.finetune_from_model:
        return Start(Checkpoint(options.finetune_from_model), loads_optimizer=False)
    return None


def _began_with(restore_file: str, last_path: Path) -> bool:
    """Return whether there is a last checkpoint, from a run that was given this same --restore-file."""
    try:
        saved_config = Checkpoint(last_path).saved_config
    except NbmlmError:  # it is missing, or it is damaged and the user is going back to an earlier one
        return False
    before = _setting(saved_config, "checkpoint.restore_file")
    return before is not None and Path(before).resolve() == Path(restore_file).resolve()


def _open_to_resume(config: Any, last_path: Path) -> Checkpoint:
    last = Checkpoint(last_path)
    _warn_if_processes_changed(config, last)
    _check_same_experiment(config, last)
    return last


def _warn_if_processes_changed(config: Any, last: Checkpoint) -> None:
    """Warn unless the checkpoint marks the samples that its epoch has used, as a transformer's does."""
    saved_processes = _setting(last.saved_config, "distributed_training.distributed_world_size")
    iterator = (last.state.get("extra_state") or {}).get("train_iterator", {})
    if not iterator.get("iterations_in_epoch") or USED_SAMPLES in iterator:
        return
    if saved_processes not in (None, config.distributed_training.distributed_world_size):
        log.warning(
            "%s was saved mid-epoch by %d processes. With another number, this epoch repeats or skips texts",
            last.path,
            saved_processes,
        )


def _check_same_experiment(config: Any, last: Checkpoint) -> None:
    """Refuse a changed setting. fairseq resumes whatever is in --save-dir, so the change would silently be lost."""
    for key in _IDENTITY_KEYS:
        if _setting(last.saved_config, key) is not None and _setting(config, key) is not None:
            _check_unchanged(config, last, key, is_path=key in _PATH_KEYS)

    scheme = SCHEMES.get(_setting(config, "task.masking"))
    for option in scheme.options if scheme else ():
        # For an option, None is a value like any other. But the checkpoint may be older than the option.
        if _setting(last.saved_config, option.key, default=_ABSENT) is not _ABSENT:
            _check_unchanged(config, last, option.key, is_path=option.type is Path)


def _check_unchanged(config: Any, last: Checkpoint, key: str, is_path: bool) -> None:
    before = _setting(last.saved_config, key)
    now = _setting(config, key)
    if before == now:
        return
    if is_path and before and now and _may_be_same_files(Path(before), Path(now)):
        return
    raise NbmlmError(f"{last.path} comes from a run with {key}={before}, not {now}. {OTHER_RUN_ADVICE}")


def _may_be_same_files(before: Path, now: Path) -> bool:
    """Return whether the files may just have moved, or are named in another way."""
    if not now.exists():
        return False
    return not before.exists() or before.samefile(now)


def _setting(config: Any, key: str, default: Any = None) -> Any:
    """Return the value of a dotted key. A group of settings is a dict, a Namespace or an OmegaConf config."""
    group_name, name = key.split(".")
    group = config.get(group_name)
    value = group.get(name, default) if isinstance(group, dict) else getattr(group, name, default)
    return str(value) if isinstance(value, Enum) else value
