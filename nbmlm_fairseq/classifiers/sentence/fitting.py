"""Fits the part ``sentence``, after the quick parts.

It selects the texts that there is time to read, and tunes a head on the frozen encoder's features. If the plan says so,
it then fine-tunes the encoder, and keeps whichever does better. Last, it fits the head on all labels that it has read.
"""

from __future__ import annotations

import logging
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbmlm_fairseq.classifiers.examples import held_rows
from nbmlm_fairseq.classifiers.join import DocumentRows
from nbmlm_fairseq.classifiers.part import FitContext
from nbmlm_fairseq.classifiers.referral import Referral, confidence
from nbmlm_fairseq.classifiers.sentence.finetuning import finetuned
from nbmlm_fairseq.classifiers.sentence.head import Sentences
from nbmlm_fairseq.classifiers.sentence.reading import Reading
from nbmlm_fairseq.classifiers.sentence.selection import Selection, select
from nbmlm_fairseq.classifiers.sentence.tuning import HeadTuner, Trial
from nbmlm_fairseq.evaluation.metrics import Scores

log = logging.getLogger(__name__)

MOST_UNLABELED = 3000  # texts; more make a head hardly better
UNLABELED_BELOW = 3000  # labels; with more, the labelled texts are enough to standardise the features
READING_SHARE = 0.8  # of the part's time; the rest is for its head


@dataclass(frozen=True, eq=False)
class FittedLast:
    part: Sentences
    referral: Referral
    own_scores: Scores  # on the held-out documents that were referred to it
    whole_scores: Scores
    about: dict[str, Any]


def fit_sentence_part(context: FitContext, reading: Reading, quick: DocumentRows | None, finetune: bool) -> FittedLast:
    """``quick`` holds the quick parts' logits of all held-out documents. It is None where there are no such parts."""
    selection, unlabeled = _texts_to_read(context, reading, quick)
    tuner = HeadTuner(context, reading, selection.read, unlabeled, quick)
    trial = tuner.tune(selection.folds)
    referred, scored = held_rows(selection.folds), selection.scored
    is_finetuned = False
    if finetune and (better := _better_by_finetuning(context, tuner, trial, selection, quick)):
        tuner, trial = better
        referred = scored = selection.folds[0].held
        is_finetuned = True

    held = tuner.held_out(scored)
    logits = quick.only(held.ids).values.copy() if quick else trial.mixed_logits
    logits[np.isin(scored, referred)] = trial.mixed_logits
    head = tuner.head(selection.read, trial.c, trial.mix.scales[-1], trial.mix.bias)
    own_held = tuner.held_out(referred)
    return FittedLast(
        Sentences(tuner.reading.encoder, head),
        Referral("sentence", selection.below, quick_scale=float(trial.mix.scales[0]) if quick else 0.0),
        own_scores=own_held.scores(trial.own_logits.only(own_held.ids).values),
        whole_scores=held.scores(logits),
        about={"encoder": reading.encoder.name, "finetuned": is_finetuned, "labels": len(selection.read), "C": trial.c},
    )


def _texts_to_read(context: FitContext, reading: Reading, quick: DocumentRows | None) -> tuple[Selection, list[str]]:
    """Return the labelled texts that there is time for, and some unlabelled ones if time is left."""
    examples = context.examples
    seconds = np.inf if context.deadline is None else READING_SHARE * (context.deadline - time.monotonic())
    seconds_a_text = reading.seconds_a_text(examples.labelled.texts)
    confidences = None
    if quick:
        ids = [examples.labelled.ids[row] for row in held_rows(context.folds)]
        confidences = confidence(quick.in_order_of(ids).values)
    selection = select(examples.labels, context.folds, confidences, seconds / seconds_a_text, context.settings.seed)
    if len(selection.read) < len(examples.labels):
        log.info("The sentence encoder has time for %s of the labelled texts", f"{len(selection.read):,}")
        if selection.below is not None:
            log.info("It will read a new text only if the other parts are less than %.1f%% sure", 100 * selection.below)
        return selection, []

    pool = examples.texts_without_labels
    if not pool or len(examples.labels) >= UNLABELED_BELOW:
        return selection, []
    affordable = (seconds - len(examples.labels) * seconds_a_text) / reading.seconds_a_text(pool)
    count = int(np.clip(affordable, 0, MOST_UNLABELED))
    drawn = np.random.default_rng(context.settings.seed).permutation(len(pool))[:count]
    return selection, [pool[row] for row in drawn]


def _better_by_finetuning(
    context: FitContext,
    frozen: HeadTuner,
    frozen_trial: Trial,
    selection: Selection,
    quick: DocumentRows | None,
) -> tuple[HeadTuner, Trial] | None:
    """Fine-tune on the first fold. Return the new encoder's tuning, if that fold's held-out documents prefer it."""
    if len(selection.read) < len(context.examples.labels):
        log.info("The sentence encoder stays frozen, as there is no time to fine-tune it")
        return None
    fold = selection.folds[0]
    encoder = finetuned(context, frozen.reading, frozen.head(fold.fit, frozen_trial.c), fold)
    if encoder is None:
        return None
    tuner = HeadTuner(context, Reading(encoder, context.stages, context.settings.threads), selection.read, (), quick)
    trial = tuner.tune([fold])
    held = tuner.held_out(fold.held)
    rival = frozen.judge(frozen_trial.c, frozen_trial.own_logits, held)
    is_better = trial.loss < rival.loss
    log.info(
        "On %s held-out documents, the log loss is %.3f with the fine-tuned encoder and %.3f with the frozen one. "
        "Keeping the %s one",
        f"{len(held.rows):,}",
        trial.loss / len(held.rows),
        rival.loss / len(held.rows),
        "fine-tuned" if is_better else "frozen",
    )
    return (tuner, trial) if is_better else None
