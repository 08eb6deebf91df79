"""Fine-tunes an encoder through ``nb_classify``, starting from the head that was fitted on its features."""

from __future__ import annotations

import logging
import math
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

from nbmlm_fairseq.encoders.folder import StoredHead
from nbmlm_fairseq.encoders.running import has_gpu
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.files import new_folder
from nbmlm_fairseq.parts.base import FitContext
from nbmlm_fairseq.parts.examples import Fold
from nbmlm_fairseq.parts.frozen.reading import Reading
from nbmlm_fairseq.parts.frozen.width import narrowest_without_loss
from nbmlm_fairseq.parts.stages import HydraSettings
from nbmlm_fairseq.pipeline.running import has_fairseq
from nbmlm_fairseq.progress import duration

log = logging.getLogger(__name__)

_LEAST_LABELS = 500  # with fewer, a dev split cannot tell whether fine-tuning has helped
_LEAST_EPOCHS = 1.5
_MOST_EPOCHS = 5
_BATCH = 32
_WIDTH = 384
_COST_OF_TRAINING = 4.0  # a text, in times the cost of encoding it under torch
_FIXED_SECONDS = 70  # for starting two commands, saving, converting, and tuning the new head
_SHARE_TRAINED_ON = 0.8
_LOG_LINES = 20


class Trainee(NamedTuple):
    """What differs from one part to another."""

    part: str  # its stages' names begin with this
    rate: float  # for a model that is ``_WIDTH`` wide; a wider one gets less in proportion
    settings: HydraSettings  # these tell nb_classify how to read the encoder
    way_out: str  # how a user keeps the encoder frozen


def obstacle_to_finetuning(context: FitContext, reading: Reading) -> str | None:
    """Return why the encoder cannot be fine-tuned, as the end of a sentence, or None if it can."""
    if context.examples.dev_is_guessed or len(context.examples.labels) < _LEAST_LABELS:
        return f"as fine-tuning needs {_LEAST_LABELS} labels"
    if not (context.settings.minutes or has_gpu()):
        return "as fine-tuning on a CPU needs a budget in minutes"
    from nbmlm_fairseq.encoders import pretrained  # imports torch

    config = pretrained.config_from_dict(reading.encoder.notes)
    if pretrained.flaw_of_type(config):
        return f"as a model of the type {config.model_type} cannot be fine-tuned here"
    if not has_fairseq():
        return "as fine-tuning needs fairseq, which is not installed"
    return None


def has_begun(context: FitContext) -> bool:
    """Return whether this fit was interrupted after it had planned its fine-tuning."""
    return any(context.stages.folder.glob("*-schedule.json"))


def longest_finetuning(reading_seconds: float) -> float:
    """Estimate the seconds that fine-tuning adds without a budget, given those for reading the labelled texts once."""
    return _FIXED_SECONDS + (_MOST_EPOCHS * _COST_OF_TRAINING * _SHARE_TRAINED_ON + 1) * reading_seconds


def finetuned(context: FitContext, reading: Reading, trainee: Trainee, head: StoredHead, fold: Fold) -> Reading | None:
    """Return a reading by the encoder after training on ``fold.fit``, or None if the budget is too short for that."""
    try:
        exported = _train(context, reading.under_torch(), trainee, head, fold)
        if exported is None:
            return None
        narrow = Reading.of_a_stage(str(exported), reading.kind, context.settings, reading.name)
        return narrowest_without_loss(context, narrow, fold.held)  # it has learned the others by heart
    except NbmlmError as error:
        raise NbmlmError(f"Fine-tuning failed. {error} To keep the encoder frozen, {trainee.way_out}.") from None


def _train(context: FitContext, under_torch: Reading, trainee: Trainee, head: StoredHead, fold: Fold) -> Path | None:
    from nbmlm_fairseq.checkpoints.convert import to_transformers  # imports torch

    stages, part = context.stages, trainee.part
    settings = stages.kept(f"{part}-schedule", partial(_schedule, context, under_torch, trainee, fold))
    if settings is None:
        return None
    start = stages.folder / f"{part}-start"
    if not start.exists():
        with new_folder(start, False, "config.json") as folder:
            under_torch.encoder.save(folder)
            head.save(folder)
    data = stages.preprocess(f"{part}-data", fold, str(start), under_torch.framing.cut, to_adapt=False)
    checkpoints = stages.train(f"{part}-finetune", "finetune", data, start, settings)
    exported = stages.folder / f"{part}-finetuned"
    if not exported.exists():
        to_transformers(checkpoints / "checkpoint_last.pt", exported)
    return exported


def _schedule(context: FitContext, under_torch: Reading, trainee: Trainee, fold: Fold) -> HydraSettings | None:
    title = under_torch.kind.title
    texts = context.examples.labelled.texts
    seconds_a_text = under_torch.seconds_a_text(texts)
    passages = under_torch.framing.passages([texts[row] for row in fold.fit]).items
    seconds_a_token = seconds_a_text / under_torch.mean_length(texts)
    epoch_seconds = _COST_OF_TRAINING * seconds_a_token * sum(map(len, passages))
    epochs: float = _MOST_EPOCHS
    if context.deadline is not None:
        reading_again = seconds_a_text * len(texts)
        epochs = min(epochs, (context.deadline - time.monotonic() - _FIXED_SECONDS - reading_again) / epoch_seconds)
    if epochs < _LEAST_EPOCHS:
        needed = duration((_LEAST_EPOCHS - epochs) * epoch_seconds)
        log.info("The %s stays frozen. Fine-tuning it would need a budget that is %s longer", title, needed)
        return None
    updates = round(epochs * math.ceil(len(passages) / _BATCH))
    log.info(
        "Fine-tuning the %s takes about %s: %d updates, %.2g epochs",
        title,
        duration(_FIXED_SECONDS + epochs * epoch_seconds),
        updates,
        epochs,
    )
    width = under_torch.encoder.model.config.hidden_size  # type: ignore[attr-defined]
    rate = trainee.rate * min(1.0, _WIDTH / width)
    return {
        **trainee.settings,
        "model.attention_dropout": 0.0,  # torch's fused attention has no dropout on a CPU
        "task.class_weights": "balanced" if context.settings.balanced else "none",
        "dataset.batch_size": _BATCH,
        "dataset.disable_validation": True,  # the dev split is kept for the choice between this and the frozen encoder
        "optimization.update_freq": [1],
        "optimization.lr": [float(f"{rate:.1e}")],
        "optimization.clip_norm": 1.0,
        "optimization.max_epoch": 0,
        "optimization.max_update": updates,
        "common.log_interval": max(1, updates // _LOG_LINES),
    }
