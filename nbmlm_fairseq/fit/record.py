"""Records how a classifier was fitted and how it scored. That becomes ``about`` in its model.json."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nbmlm_fairseq.corpus.exposure import Exposure
from nbmlm_fairseq.fit.finish import Fitted, Tested
from nbmlm_fairseq.parts.examples import Examples, TestSplit
from nbmlm_fairseq.parts.settings import FitSettings

log = logging.getLogger(__name__)


def record_fit(fitted: Fitted, settings: FitSettings, tuned_on: str, true_labels: int) -> None:
    """``settings`` are the user's, and not what auto has made of them."""
    about, examples = fitted.classifier.about, fitted.context.examples
    about["settings"] = settings.as_record()
    about["tuned_on"] = tuned_on
    if guesses := fitted.context.guesses:
        about["guessed_by_large_models"] = len(guesses.rows)
    baseline, *own = ((name, scores.summary()) for name, scores in fitted.scores.items())
    if settings.classes:
        about["names"] = _guesses(examples, true_labels)
    elif lessons := examples.lessons:
        about["teacher"] = {"method": lessons.teacher, "for": list(lessons.uses), "model_labelled": len(lessons.rows)}
        if lessons.dev_scores:
            own.insert(0, (f"the teacher, {lessons.teacher}", lessons.dev_scores))
    if not examples.dev_is_guessed:
        about["dev"] = dict([baseline, *own])


def _guesses(examples: Examples, true_labels: int) -> dict[str, Any]:
    """Return what came of the names. The surest texts are left out, as a model holds no text."""
    record: dict[str, Any] = {"true_labels": true_labels, "model_labelled": 0, "guesses": {}}
    if lessons := examples.lessons:
        record["model_labelled"] = len(lessons.rows) + (examples.given_dev if examples.dev_is_guessed else 0)
        for name, sketch in zip(examples.classes, lessons.sketches, strict=True):
            record["guesses"][name] = {"share": sketch.share, "words": sketch.words}
    return record


def record_test(fitted: Fitted, examples: Examples, test: TestSplit) -> Fitted:
    """Score the test split, and record whether its texts were seen: by this fit, or by the encoder it started from."""
    classifier, settings = fitted.classifier, fitted.context.settings
    classifier.about["test_texts_seen"] = False
    if not test.texts:
        return fitted
    log.info("Scoring the test texts")
    probabilities, _, _, is_in_scope = classifier.answers(test.texts)
    if classifier.scope:
        classifier.about["scope"]["test_kept"] = float(is_in_scope.mean())
    classifier.about["test"] = classifier.kind.scores(test.labels, probabilities).summary()

    unlabeled: Sequence[str] = []
    if settings.uses_unlabeled and "unlabeled" in examples.adapt_on:
        unlabeled = examples.unlabeled
    elif settings.labels_unlabeled:  # it is not shown an exact copy
        unlabeled = sorted(set(examples.unlabeled) - set(test.texts))
    exposure = Exposure(bool(examples.test) and settings.uses_unlabeled, examples.copies_among(test.texts, unlabeled))
    for part in classifier.parts.values():
        exposure = exposure.after(Exposure.recorded_in(getattr(part, "history", {})))
    classifier.about.update(exposure.as_record())
    return replace(fitted, test=Tested(test, probabilities))


def warn_of_poor_result(fitted: Fitted, started: float) -> None:
    settings = fitted.context.settings
    majority, *_, whole = fitted.scores.values()
    lowest_plausible, _ = whole.accuracy_interval()
    aims_at_accuracy = settings.tuned_for == "accuracy" and fitted.classifier.shift is None
    if aims_at_accuracy and not fitted.context.examples.dev_is_guessed and lowest_plausible <= majority.accuracy:
        log.warning(
            "On the held-out documents, the model is not clearly better than always answering with the commonest "
            "class. It may need more labels, more time or another method"
        )
    minutes = (time.monotonic() - started) / 60
    if settings.minutes and minutes > 1.2 * settings.minutes:
        log.warning(
            "The fit took %.1f minutes, which is over the budget. Only training is shortened to meet a budget; "
            "starting, reading and tuning take the time that they need",
            minutes,
        )
