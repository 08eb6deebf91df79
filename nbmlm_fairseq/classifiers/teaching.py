"""Turns a fitted teacher's answers into labels, and joins those to a student's examples."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nbmlm_fairseq.classifiers.examples import Examples, Texts
from nbmlm_fairseq.classifiers.saved import Classifier
from nbmlm_fairseq.corpus.lessons import FOR_TRAINING, Lessons
from nbmlm_fairseq.progress import progress

log = logging.getLogger(__name__)

KEPT_SHARE = 0.8  # of the texts that the teacher puts in each class; `benchmarks/teacher.py pilot` tries other rules
_TEXTS_AT_ONCE = 250


def answers(teacher: Classifier, texts: Sequence[str], seconds: float | None, seed: int) -> np.ndarray:
    """Return the teacher's probabilities for each text. A text for which the time did not suffice has zeros.

    Where the teacher has quick parts and a slow one, the quick parts answer for all texts. The slow one then reads
    those that they are least sure of, for as long as there is time.
    """
    deadline = np.inf if seconds is None else time.monotonic() + seconds
    probabilities = np.zeros((len(texts), len(teacher.classes)))
    rows = np.random.default_rng(seed).permutation(len(texts))
    if teacher.referral and len(teacher.parts) > 1:
        quick_parts = {name: part for name, part in teacher.parts.items() if name != teacher.referral.part}
        quick = replace(teacher, parts=quick_parts, referral=None)
        _answer(quick, texts, rows, probabilities, np.inf, "Labelling with the teacher's quick parts")
        confidences = probabilities.max(axis=1)
        rows = np.argsort(confidences, kind="stable")
        if teacher.referral.below is not None:
            rows = rows[confidences[rows] < teacher.referral.below]
    done = _answer(teacher, texts, rows, probabilities, deadline, "Labelling with the whole teacher")
    if done < len(rows):
        log.info("The whole teacher had time for %s of %s texts", f"{done:,}", f"{len(rows):,}")
    return probabilities


def _answer(
    classifier: Classifier,
    texts: Sequence[str],
    rows: np.ndarray,
    probabilities: np.ndarray,
    deadline: float,
    activity: str,
) -> int:
    """Fill in those rows of ``probabilities``, in their order and until the deadline. Return how many were done."""
    done = 0
    with progress(activity, "documents", len(rows)) as bar:
        for start in range(0, len(rows), _TEXTS_AT_ONCE):
            batch = rows[start : start + _TEXTS_AT_ONCE]
            probabilities[batch], _ = classifier.probabilities([texts[row] for row in batch])
            done += len(batch)
            bar.update(len(batch))
            if time.monotonic() > deadline:
                break
    return done


def surest_of_each_class(probabilities: np.ndarray, share: float = KEPT_SHARE) -> np.ndarray:
    """Return, in rising order, the rows of the surest ``share`` of the texts that the teacher puts in each class.

    One threshold for all classes would keep mostly the easy ones, and the student would learn to neglect the others.
    """
    labels = probabilities.argmax(axis=1)
    confidences = probabilities.max(axis=1)
    surest_first = np.argsort(-confidences, kind="stable")[: np.count_nonzero(confidences)]
    kept = []
    for label in np.unique(labels[surest_first]):
        own = surest_first[labels[surest_first] == label]
        kept.append(own[: int(np.ceil(share * len(own)))])
    return np.sort(np.concatenate(kept))


def with_one_dev_split(examples: Examples, seed: int) -> Examples:
    """Return the examples with a dev split as their last rows. It is drawn, unless the user gave one."""
    (fold,) = examples.folds(seed, needs_dev_split=True)
    return examples.only(np.concatenate([fold.fit, fold.held]), given_dev=len(fold.held))


def with_lessons(examples: Examples, lessons: Lessons) -> Examples:
    """Return a student's examples. Texts whose labels are for training go before its labelled ones."""
    if FOR_TRAINING not in lessons.uses:
        return replace(examples, lessons=lessons)
    ids = [f"taught:{row}" for row in lessons.rows]
    texts = [examples.unlabeled[row] for row in lessons.rows]
    labelled = Texts([*ids, *examples.labelled.ids], [*texts, *examples.labelled.texts])
    labels = np.append(lessons.labels, examples.labels)
    return replace(examples, labelled=labelled, labels=labels, lessons=lessons, groups=None)  # dev is drawn by now
