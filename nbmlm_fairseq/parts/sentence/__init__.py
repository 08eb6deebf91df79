"""Fits the part ``sentence``, after the quick parts.

It selects the texts that there is time to read, and tunes a head on the frozen encoder's features. If the plan says so,
it then fine-tunes the encoder, and keeps whichever does better. Last, it fits the head on all labels that it has read.
"""

from __future__ import annotations

import logging
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nbmlm_fairseq.classifiers.join import DocumentRows
from nbmlm_fairseq.classifiers.mixing import HeldOut
from nbmlm_fairseq.classifiers.part import FitContext
from nbmlm_fairseq.classifiers.referral import Referral, lowest_threshold
from nbmlm_fairseq.classifiers.sentence.finetuning import finetuned, has_begun
from nbmlm_fairseq.classifiers.sentence.head import Sentences
from nbmlm_fairseq.classifiers.sentence.reading import Reading
from nbmlm_fairseq.classifiers.sentence.selection import Selection, select
from nbmlm_fairseq.classifiers.sentence.tuning import HeadTuner, Trial
from nbmlm_fairseq.classifiers.settings import WITH_ENCODER
from nbmlm_fairseq.errors import NbmlmError, worded
from nbmlm_fairseq.evaluation.metrics import Figures

log = logging.getLogger(__name__)

MOST_UNLABELED = 3000  # texts; more make a head hardly better
UNLABELED_BELOW = 3000  # labels; with more, the labelled texts are enough to standardise the features
READING_SHARE = 0.8  # of the part's time; the rest is for its head
_LEAST_SECONDS = 180  # without a budget, it gets so long even if the other parts have used up the usual time
_LONG_TEXTS = 128  # tokens, on average


@dataclass(frozen=True, eq=False)
class FittedLast:
    part: Sentences
    referral: Referral
    own_scores: Figures
    held: HeldOut
    whole_logits: np.ndarray  # of those documents
    reading: Reading  # of the encoder that was kept
    about: dict[str, Any]


def fit_sentence_part(context: FitContext, reading: Reading, quick: DocumentRows | None, finetune: bool) -> FittedLast:
    """``quick`` holds the quick parts' logits of all held-out documents. It is None where there are no such parts."""
    selection, unlabeled = _texts_to_read(context, reading)
    has_read_all = len(selection.read) == len(context.examples.labels)
    frozen = tuner = HeadTuner(context, reading, selection.read, unlabeled, quick)
    trial = tuner.tune(selection.folds)
    if finetune and has_read_all:
        tuner, trial = _better_after_finetuning(context, frozen, trial, selection, quick)
    elif finetune:
        log.info("The sentence encoder stays frozen, as there is no time to fine-tune it")

    referral = Referral("sentence", below=None, quick_scale=float(trial.mix.scales[0]) if quick else 0.0)
    logits = trial.mixed_logits
    is_costly = not has_read_all or reading.mean_length(context.examples.labelled.texts) > _LONG_TEXTS
    if quick and is_costly and not context.examples.multi_label:  # of many labels, one is nearly always in doubt
        quick_logits = quick.only(trial.held.ids).values
        referral = replace(referral, below=lowest_threshold(quick_logits, trial.mixed_logits))
        is_referred = referral.takes(quick_logits)
        logits = np.where(is_referred[:, None], trial.mixed_logits, quick_logits)
        log.info(
            "The encoder will read only the texts that the other parts are least sure of: about %.0f%%",
            100 * is_referred.mean(),
        )

    head = tuner.head(selection.read, trial.c, trial.mix.scales[-1], trial.mix.bias)
    return FittedLast(
        Sentences(tuner.reading.encoder, head),
        referral,
        own_scores=trial.held.scores(trial.own_logits.only(trial.held.ids).values),
        held=trial.held,
        whole_logits=logits,
        reading=tuner.reading,
        about={
            "encoder": reading.encoder.name,
            "finetuned": tuner is not frozen,
            "labels": len(selection.read),
            "C": trial.c,
        },
    )


def _texts_to_read(context: FitContext, reading: Reading) -> tuple[Selection, list[str]]:
    """Return the labelled texts that there is time for, and some unlabelled ones if time is left."""
    examples = context.examples
    seconds = np.inf
    least_seconds = 0 if context.settings.minutes else _LEAST_SECONDS
    if context.deadline is not None and not has_begun(context):  # a resumed fine-tuning needs all texts again
        seconds = READING_SHARE * max(context.deadline - time.monotonic(), least_seconds)
    seconds_a_text = reading.seconds_a_text(examples.labelled.texts)
    selection = select(examples.strata, context.folds, seconds / seconds_a_text, context.settings.seed)
    if len(selection.read) < len(examples.labels):
        log.info("The sentence encoder has time for %s of the labelled texts", f"{len(selection.read):,}")
        return selection, []

    pool = examples.texts_without_labels
    if not pool or len(examples.labels) >= UNLABELED_BELOW:
        return selection, []
    affordable = (seconds - len(examples.labels) * seconds_a_text) / reading.seconds_a_text(pool)
    count = int(np.clip(affordable, 0, MOST_UNLABELED))
    drawn = np.random.default_rng(context.settings.seed).permutation(len(pool))[:count]
    return selection, [pool[row] for row in drawn]


def _better_after_finetuning(
    context: FitContext, frozen: HeadTuner, frozen_trial: Trial, selection: Selection, quick: DocumentRows | None
) -> tuple[HeadTuner, Trial]:
    """Fine-tune on the first fold. Return the tuning of the encoder that this fold's held-out documents prefer."""
    fold = selection.folds[0]
    try:
        encoder = finetuned(context, frozen.reading, frozen.head(fold.fit, frozen_trial.c), fold)
        if encoder is None:
            return frozen, frozen_trial
        tuner = HeadTuner(
            context, Reading(encoder, context.stages, context.settings.threads), selection.read, (), quick
        )
    except NbmlmError as error:
        frozen_method = worded(f"--method {WITH_ENCODER}", f"method={WITH_ENCODER!r}")
        raise NbmlmError(f"Fine-tuning failed. {error} To keep the encoder frozen, pass {frozen_method}.") from None

    trial = tuner.tune([fold])
    held = trial.held
    candidates = {
        "fine-tuned": trial.mixed_logits,
        "frozen": frozen.judge(frozen_trial.c, frozen_trial.own_logits, held).mixed_logits,
    }
    for name, logits in candidates.items():
        figures = f"{context.settings.tuned_for} {100 * held.value(logits):.2f}, log loss {held.log_loss(logits):.3f}"
        log.info("With the %s encoder, on %s held-out documents: %s", name, f"{len(held.rows):,}", figures)
    kept = min(candidates, key=lambda name: held.log_loss(candidates[name]))  # which is less noisy than the metric
    log.info("Keeping the %s one, which has the lower log loss", kept)
    return (frozen, frozen_trial) if kept == "frozen" else (tuner, trial)
