"""Fine-tunes a sentence encoder through ``nb_classify``, starting from the head that was fitted on its features."""

from __future__ import annotations

import logging
import math
import time
from functools import partial

from nbmlm_fairseq.encoders.folder import StoredHead
from nbmlm_fairseq.encoders.running import has_gpu
from nbmlm_fairseq.files import new_folder
from nbmlm_fairseq.parts.base import FitContext
from nbmlm_fairseq.parts.conversion import in_both_widths
from nbmlm_fairseq.parts.examples import Fold
from nbmlm_fairseq.parts.sentence.reading import Reading
from nbmlm_fairseq.parts.sentence.width import narrowest_without_loss
from nbmlm_fairseq.parts.stages import HydraSettings
from nbmlm_fairseq.pipeline.running import has_fairseq
from nbmlm_fairseq.progress import duration

log = logging.getLogger(__name__)

_LEAST_LABELS = 500  # with fewer, a dev split cannot tell whether fine-tuning has helped
_LEAST_EPOCHS = 1.5
_MOST_EPOCHS = 5
_BATCH = 32
_RATE = 1e-4  # for a model of the width below; a wider one gets less in proportion
_WIDTH = 384
_COST_OF_TRAINING = 4.0  # a text, in times the cost of encoding it under torch
_FIXED_SECONDS = 70  # for starting two commands, saving, converting, and tuning the new head
_SHARE_TRAINED_ON = 0.8
_LOG_LINES = 20
_SCHEDULE = "sentence-schedule"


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
    return (context.stages.folder / f"{_SCHEDULE}.json").exists()


def longest_finetuning(reading_seconds: float) -> float:
    """Estimate the seconds that fine-tuning adds without a budget, given those for reading the labelled texts once."""
    return _FIXED_SECONDS + (_MOST_EPOCHS * _COST_OF_TRAINING * _SHARE_TRAINED_ON + 1) * reading_seconds


def finetuned(context: FitContext, reading: Reading, head: StoredHead, fold: Fold) -> Reading | None:
    """Return a reading by the encoder after training on ``fold.fit``, or None if the budget is too short for that."""
    from nbmlm_fairseq.checkpoints.convert import to_transformers  # these import torch
    from nbmlm_fairseq.encoders.sentences import SentenceEncoder

    stages = context.stages
    under_torch = Reading(SentenceEncoder(reading.name), reading.name, context.settings)
    settings = stages.kept(_SCHEDULE, partial(_schedule, context, under_torch, fold))
    if settings is None:
        return None
    start = stages.folder / "sentence-start"
    if not start.exists():
        with new_folder(start, False, "config.json") as folder:
            under_torch.encoder.save(folder)
            head.save(folder)
    data = stages.preprocess("sentence-data", fold, str(start), reading.framing.cut, to_adapt=False)
    checkpoints = stages.train("sentence-finetune", "finetune", data, start, settings)
    exported = stages.folder / "sentence-finetuned"
    if not exported.exists():
        to_transformers(checkpoints / "checkpoint_last.pt", exported)
    widths = in_both_widths(SentenceEncoder(str(exported)), "The fine-tuned encoder", integer_products=True)
    narrow = Reading(widths.narrow, reading.name, context.settings, wide=widths.wide)
    return narrowest_without_loss(context, narrow, fold.held)  # it has learned the others by heart


def _schedule(context: FitContext, under_torch: Reading, fold: Fold) -> HydraSettings | None:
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
        log.info("The sentence encoder stays frozen. Fine-tuning it would need a budget that is %s longer", needed)
        return None
    updates = round(epochs * math.ceil(len(passages) / _BATCH))
    log.info(
        "Fine-tuning the sentence encoder takes about %s: %d updates, %.2g epochs",
        duration(_FIXED_SECONDS + epochs * epoch_seconds),
        updates,
        epochs,
    )
    width = under_torch.encoder.model.config.hidden_size  # type: ignore[attr-defined]
    rate = _RATE * min(1.0, _WIDTH / width)
    return {
        "model.pooling": "own",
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
