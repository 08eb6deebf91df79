"""Adapts the masked model through ``nb_masked_lm``, before it is read at the blank."""

from __future__ import annotations

import logging
import math
import time
from dataclasses import replace
from functools import partial

import numpy as np

from nbmlm_fairseq.corpus.lessons import FOR_WEIGHTS, Lessons
from nbmlm_fairseq.encoders.folder import TEMPLATE
from nbmlm_fairseq.encoders.running import has_gpu
from nbmlm_fairseq.parts.base import FitContext
from nbmlm_fairseq.parts.examples import Examples
from nbmlm_fairseq.parts.frozen.reading import Reading
from nbmlm_fairseq.parts.stages import HydraSettings, adaptation_settings
from nbmlm_fairseq.pipeline.isolation import run_isolated
from nbmlm_fairseq.pipeline.running import has_fairseq
from nbmlm_fairseq.pipeline.schedule import brief_adaptation, default_temperature
from nbmlm_fairseq.progress import duration
from nbmlm_fairseq.tokens.passages import Passages
from nbmlm_fairseq.tokens.templates import Template

log = logging.getLogger(__name__)

MASKING = "nb"
_SHARE_OF_BUDGET = 0.1  # for the updates alone
_SECONDS_WITHOUT_A_BUDGET = 120  # on a GPU
_FIXED_SECONDS = 80  # for timing, starting two commands, saving and converting
_LEAST_TEXTS = 500  # to have, and to get through; with fewer, the blank is no better than it was
_TEXTS_TO_MEASURE = 500
_FEW_PASSES = 2  # in so few, the model does not meet the same masks again, and the temperature can be low


def obstacle_to_adapting(context: FitContext, reading: Reading) -> str | None:
    """Return why the model is read as it is, as the end of a sentence, or None if it may be adapted."""
    examples = context.examples
    if "adaptation" in reading.encoder.notes.get("nbmlm_history", {}):
        return "as it has been adapted already"
    if len(examples.labels) - examples.taught + len(examples.texts_without_labels) < _LEAST_TEXTS:
        return f"as that needs {_LEAST_TEXTS} texts"
    if not (context.settings.minutes or has_gpu()):
        return "as on a CPU that needs a budget in minutes"
    if not has_fairseq():
        return "as that needs fairseq, which is not installed"
    return None


def longest_adaptation(context: FitContext) -> float:
    return _FIXED_SECONDS + _seconds_for_updates(context)


def _seconds_for_updates(context: FitContext) -> float:
    budget = context.settings.seconds
    return _SHARE_OF_BUDGET * budget if budget else _SECONDS_WITHOUT_A_BUDGET


def adapted(context: FitContext, reading: Reading, seconds_to_spare: float) -> Reading | None:
    """Return a reading by the adapted model, or None if the time would not suffice for it and ``seconds_to_spare``."""
    from nbmlm_fairseq.checkpoints.convert import to_transformers  # imports torch

    stages = replace(context.stages, examples=_with_guessed_weights(context))
    settings = stages.kept("cloze-adaptation", partial(_schedule, context, reading, seconds_to_spare))
    if settings is None:
        return None
    exported = stages.folder / "cloze-adapted"
    if not exported.exists():
        data = stages.preprocess("cloze-texts", context.folds[0], reading.location, Passages.whole)
        checkpoints = stages.train("cloze-adapt", "tapt", data, reading.location, settings)
        to_transformers(checkpoints / "checkpoint_last.pt", exported)
    adapted_reading = Reading.of_a_stage(str(exported), reading.kind, context.settings, reading.name)
    return adapted_reading.with_template(Template(reading.encoder.notes[TEMPLATE]))


def _with_guessed_weights(context: FitContext) -> Examples:
    """Few labels give Naive Bayes little to count. So it also gets any labels that an earlier part has guessed."""
    examples = context.examples
    guesses = next(filter(None, (part.guesses() for part in context.built.values())), None)
    if examples.lessons or guesses is None:
        return examples
    rows, labels = guesses.surest(context.folds[0].fit)
    is_unlabeled = rows < (len(examples.unlabeled) if "unlabeled" in examples.adapt_on else 0)  # and no test text
    if not is_unlabeled.any():
        return examples
    return examples.with_lessons(Lessons("an earlier part", (FOR_WEIGHTS,), rows[is_unlabeled], labels[is_unlabeled]))


def _schedule(context: FitContext, reading: Reading, seconds_to_spare: float) -> HydraSettings | None:
    from nbmlm_fairseq.encoders.speed import measure_adaptation  # imports torch

    examples, framing = context.examples, reading.framing
    texts = [*examples.labelled.texts[examples.taught :], *examples.texts_without_labels]
    seconds = _seconds_for_updates(context)
    if context.deadline is not None:
        seconds = min(seconds, context.deadline - time.monotonic() - _FIXED_SECONDS - seconds_to_spare)
    affordable = 0.0
    if seconds > 0:
        sample = texts[:: math.ceil(len(texts) / _TEXTS_TO_MEASURE)]
        length = round(np.mean([min(len(framing.ids(text)) + 2, framing.window) for text in sample]))
        timing = partial(measure_adaptation, reading.location, length, context.settings.threads)
        speed = run_isolated(f"Timing {reading.name}", timing)
        affordable = seconds / speed.seconds_a_text
    if affordable < _LEAST_TEXTS:
        log.info("The masked model is not adapted, as the budget affords fewer than %d texts of that", _LEAST_TEXTS)
        return None

    schedule = brief_adaptation(len(texts), affordable, speed.width)
    seconds = schedule.epochs * len(texts) * speed.seconds_a_text
    log.info(
        "Adapting the masked model with NB-MLM takes about %s: %d updates, %.2g epochs",
        duration(_FIXED_SECONDS + seconds),
        schedule.updates,
        schedule.epochs,
    )
    papers_config = "dapt" if schedule.epochs <= _FEW_PASSES else "tapt"
    temperature = default_temperature(MASKING, papers_config, schedule.epochs, "test" in examples.adapt_on)
    return {
        **adaptation_settings(schedule, seconds, temperature, framing.window),
        "task.masking": MASKING,
        "model.attention_dropout": 0.0,  # torch's fused attention has no dropout on a CPU
        "optimization.clip_norm": 1.0,
        "dataset.disable_validation": True,
        "common.bf16": speed.takes_bf16_on_a_cpu,
    }
