"""Finds the checkpoint that fairseq is about to load, and refuses to resume another experiment's.

An experiment is known by its settings, and by what its files hold, as its config has only their names.
"""

from __future__ import annotations

import hashlib
import logging
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nbmlm_fairseq.checkpoints.checkpoint import Checkpoint
from nbmlm_fairseq.compat.data import USED_SAMPLES
from nbmlm_fairseq.compat.trainer import DEFAULT_RESTORE_FILE, resume_from_last_checkpoint
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.masking.schemes import SCHEMES
from nbmlm_fairseq.tokens.ragged import Ragged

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

_SCORE_TOLERANCE = 1e-4  # a run may be resumed on a CPU that rounds differently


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


@dataclass(frozen=True)
class Inputs:
    """What a run learns from."""

    data: Path
    data_digest: str
    masking_file: Path | None = None
    masking_digest: str | None = None
    masking_scores: dict[str, float] = field(default_factory=dict)  # from ``summed_scores``

    def record(self) -> dict[str, Any]:
        """Return what a checkpoint's notes keep. That has no paths, as the files may move."""
        return {"data": self.data_digest, "masking": self.masking_digest, "masking_scores": self.masking_scores}

    def check_unchanged(self, start: Start | None) -> None:
        """Refuse to resume from other inputs. A checkpoint from before format version 3 has no record, and passes."""
        notes = start.checkpoint.notes if start and start.resumes else None
        if not (start and notes and notes.inputs):
            return
        if change := self._change_since(notes.inputs):
            raise NbmlmError(f"{change} since {start.checkpoint.path} was saved. {OTHER_RUN_ADVICE}")

    def _change_since(self, record: dict[str, Any]) -> str | None:
        if record["data"] != self.data_digest:
            return f"The training data in {self.data} has changed"
        if record["masking"] != self.masking_digest:
            return f"The masking scheme's file {self.masking_file} has changed"
        for sample, before in record["masking_scores"].items():
            now = self.masking_scores.get(sample, before)  # another window cuts other samples
            if not math.isclose(before, now, rel_tol=_SCORE_TOLERANCE, abs_tol=_SCORE_TOLERANCE):
                return "The masking scheme gives other scores, so something that it reads or imports has changed"
        return None


def digest_of_data(texts: Iterable[Ragged], labels: np.ndarray | None = None) -> str:
    digest = hashlib.blake2b(digest_size=16)
    for items in texts:
        for _, chunk in items.chunks():
            digest.update(chunk.ids.tobytes())  # each item ends with </s>, so the ids say where
    if labels is not None:
        digest.update(labels.tobytes())
    return digest.hexdigest()


def digest_of(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=16).hexdigest()


def summed_scores(scores: Callable[[np.ndarray], np.ndarray], samples: Iterable[np.ndarray]) -> dict[str, float]:
    """Return a sum of each sample's scores, under the sample's digest. The sum also depends on their order.

    This shows a change that a function's own file does not, such as one to a list of words that it reads. A sample
    that scores differently the second time is left out, as the function then draws random numbers.
    """
    sums = {}
    for ids in samples:
        first = scores(ids)
        if np.array_equal(first, scores(ids)):
            sums[digest_of(ids.tobytes())] = float(first @ np.linspace(1, 2, len(ids)))
    return sums
