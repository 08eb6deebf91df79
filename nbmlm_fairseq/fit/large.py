"""With few labels, and a budget or a GPU, auto takes large models: a sentence encoder, and a masked model at a blank.

On long texts they are too slow to ship. There they only guess at unlabelled texts, and the usual parts learn from that.
"""

from __future__ import annotations

import logging
import time
from dataclasses import replace

from nbmlm_fairseq.encoders.running import has_gpu
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.fit.mix import after_sharing_guesses, guesses_of, mix
from nbmlm_fairseq.fit.plan import make_plan
from nbmlm_fairseq.fit.tune import tune
from nbmlm_fairseq.parts import sentence
from nbmlm_fairseq.parts.base import FitContext, Guesses
from nbmlm_fairseq.parts.cloze import ClozePart
from nbmlm_fairseq.parts.cloze.choosing import open_masked_model, with_best_template
from nbmlm_fairseq.parts.frozen.language import is_english
from nbmlm_fairseq.parts.frozen.part import ENOUGH_TO_SELF_TRAIN, LONG_TEXTS, Reader, has_few_labels
from nbmlm_fairseq.parts.frozen.reading import Reading
from nbmlm_fairseq.parts.settings import WITHOUT_ENCODER

log = logging.getLogger(__name__)

_LEAST_MINUTES = 5  # on a CPU; the first use of the large models takes one or two, before they have read anything
_COST = 6.0  # of reading a text with both large models, in times that of the small encoder
_LEAST_UNLABELED = 1000  # texts; from fewer of them, the large models learn less than the small one from all
_SHARE_OF_BUDGET = 0.4  # in which the large models must be able to read those, and in which they teach
_LEAST_SHARE_OF_BLANK = 0.2  # in a mix with the sentence encoder; below that, it adds size and time, and no accuracy


def with_large_models(context: FitContext) -> FitContext:
    """Return the context with the large models in its method, or with their guesses, or else as it is."""
    if not _is_a_case_for_them(context):
        return context
    examples, settings = context.examples, context.settings
    texts = examples.labelled.texts
    small, _ = sentence.open_encoder(texts, replace(settings, method="sentence"))
    only_teach = small.mean_length(texts) > LONG_TEXTS
    if only_teach and len(examples.texts_without_labels) < ENOUGH_TO_SELF_TRAIN:
        return context
    to_read = len(texts) + min(len(examples.texts_without_labels), _LEAST_UNLABELED)
    if settings.minutes and _COST * to_read * small.seconds_a_text(texts) > _SHARE_OF_BUDGET * 60 * settings.minutes:
        log.info("auto keeps to its small encoder, as the budget is too short for larger models")
        return context

    try:
        readings = _useful_readings(context)
    except NbmlmError as error:  # a cluster's node may have no network, and only the small encoder in its cache
        log.warning("auto keeps to its small encoder. %s", error)
        return context
    names = " and ".join(reading.name for reading in readings.values())
    if only_teach:
        log.info("With so few labels, auto first has %s guess at unlabelled texts", names)
        minutes = settings.minutes and _SHARE_OF_BUDGET * settings.minutes
        teachers = replace(settings, method="+".join(readings), minutes=minutes)
        return replace(context, guesses=_guesses(replace(context, settings=teachers, readings=readings)))
    method = "+".join([WITHOUT_ENCODER, *readings])
    log.info("auto takes %s, with %s, as there are few labels and there is time", method, names)
    return replace(context, settings=replace(settings, method=method), readings=readings)


def _is_a_case_for_them(context: FitContext) -> bool:
    examples, settings = context.examples, context.settings
    has_means = (settings.minutes or 0) >= _LEAST_MINUTES or has_gpu()
    is_left_to_us = settings.is_auto and not (settings.sentence_encoder or settings.labels_unlabeled)
    return is_left_to_us and has_means and has_few_labels(examples) and is_english(examples.labelled.texts)


def _useful_readings(context: FitContext) -> dict[str, Reading]:
    """Open both models, by their parts' names. Leave out the masked one if the labels show little use for it."""
    context = replace(context, examples=replace(context.examples, unlabeled=(), test=()))
    of_sentences = Reading.open(sentence.LARGE_ENGLISH_ENCODER, context.settings)
    of_blanks = with_best_template(context, open_masked_model(context))
    parts = {
        "sentence": sentence.SentencePart(context, Reader.in_time(context, of_sentences)),
        "cloze": ClozePart(context, Reader.in_time(context, of_blanks)),
    }
    if mix(tune(context, parts)).shares["cloze"] < _LEAST_SHARE_OF_BLANK:
        log.info("The blank says little of these classes, so the masked model is left out")
        del parts["cloze"]
    return {name: part.reading for name, part in parts.items()}


def _guesses(context: FitContext) -> Guesses | None:
    plan = make_plan(context, time.monotonic())
    mixed = after_sharing_guesses(mix(tune(context, plan.make_features(context.settings.parts))))
    return guesses_of(mixed.tuned.round.parts, mixed.shares)
