"""The teacher: a classifier that is fitted first, and labels the unlabelled texts. Its student gets more examples."""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from nbmlm_fairseq.classifier.rows import Texts
from nbmlm_fairseq.classifier.saved import Classifier
from nbmlm_fairseq.corpus.documents import digest
from nbmlm_fairseq.corpus.labels import show_counts
from nbmlm_fairseq.corpus.lessons import (
    Lessons,
    Material,
    Teacher,
    check_can_be_taught,
    rows_to_label,
    surest_of_each_class,
)
from nbmlm_fairseq.files import new_file
from nbmlm_fairseq.fit.finish import Fitted
from nbmlm_fairseq.parts import PARTS, load_part
from nbmlm_fairseq.parts.examples import Examples
from nbmlm_fairseq.parts.settings import AUTO, FitSettings
from nbmlm_fairseq.parts.stages import check_installed, temporary_stages
from nbmlm_fairseq.pipeline.isolation import run_isolated
from nbmlm_fairseq.progress import progress

log = logging.getLogger(__name__)

_TEXTS_AT_ONCE = 250

Fit = Callable[[Examples, FitSettings, Path, float], Fitted]  # a teacher is fitted like any other classifier


def teach(
    examples: Examples, settings: FitSettings, folder: Path, started: float, test_texts: Sequence[str], fit: Fit
) -> Examples:
    """Return the student's examples, with one dev split that the teacher has not seen. No test text is labelled."""
    check_can_be_taught(not examples.kind.exclusive, bool(examples.unlabeled))
    (fold,) = examples.folds(settings.seed, needs_dev_split=True)
    texts = examples.labelled.texts
    material = Material(
        train_texts=[texts[row] for row in fold.fit],
        train_labels=examples.labels[fold.fit],
        train_groups=None if examples.groups is None else examples.groups[fold.fit],
        classes=examples.classes,
        unlabeled_ids=examples.unlabeled_ids,
        unlabeled_texts=examples.unlabeled,
        rows=rows_to_label(examples.unlabeled, map(digest, [*texts, *test_texts, *examples.strangers])),
    )
    dev_texts = [texts[row] for row in fold.held]
    probabilities = _fit_and_answer(fit, material, settings.of_teacher(), folder, started, dev_texts)
    of_dev, of_unlabeled = np.split(probabilities, [len(dev_texts)])
    lessons = _lessons(material, of_unlabeled, settings)
    if (is_answered := of_dev.any(axis=1)).any():
        scores = examples.kind.scores(examples.labels[fold.held][is_answered], of_dev[is_answered])
        lessons = replace(lessons, dev_scores=scores.summary())
    return examples.only(np.append(fold.fit, fold.held), given_dev=len(fold.held)).with_lessons(lessons)


def teacher_of(
    fit: Fit, method: str, listed_uses: str | None, seed: int, metric: str = AUTO, encoder: str | None = None
) -> Teacher:
    """Return the teacher of a data directory. Its flags are checked now, and it is fitted when it is called."""
    student = FitSettings("nb-mlm", encoder, metric, seed=seed, teacher=method, teacher_for=listed_uses)
    settings = student.of_teacher()
    check_installed(settings)

    def label(material: Material) -> Lessons:
        with temporary_stages() as folder:
            return _lessons(material, _fit_and_answer(fit, material, settings, folder, time.monotonic()), student)

    return label


def _fit_and_answer(
    fit: Fit, material: Material, settings: FitSettings, folder: Path, started: float, first_texts: Sequence[str] = ()
) -> np.ndarray:
    """Return the teacher's probabilities for ``first_texts``, and then for the texts that it may label.

    ``folder`` keeps the teacher and its answers, so that an interrupted fit goes on with the same labels.
    """
    folder.mkdir(exist_ok=True)
    model, kept = folder / "model", folder / "answers.npy"
    unlabeled = [material.unlabeled_texts[row] for row in material.rows]
    if not model.exists():
        log.info("Fitting the teacher, %s, on %s true labels", settings.method, f"{len(material.train_labels):,}")
        labelled = Texts([f"train:{row}" for row in range(len(material.train_texts))], material.train_texts)
        examples = Examples(
            labelled, material.train_labels, material.classes, unlabeled=unlabeled, groups=material.train_groups
        )
        fit(examples, settings, folder, started).classifier.save(model, overwrite=False)
    if not kept.exists():
        seconds = settings.seconds  # as long again as for its fit
        work = partial(_answers_of_saved, model, [*first_texts, *unlabeled], seconds, settings.seed)
        may_use_gpu = any(PARTS[name].has_encoder for name in settings.parts)
        with new_file(kept) as temporary:
            np.save(temporary, run_isolated("Labelling with the teacher", work) if may_use_gpu else work())
    return np.load(kept)


def _answers_of_saved(model: Path, texts: Sequence[str], seconds: float | None, seed: int) -> np.ndarray:
    return answers(Classifier.load(model, load_part), texts, seconds, seed)


def _lessons(material: Material, answers: np.ndarray, settings: FitSettings) -> Lessons:
    kept = surest_of_each_class(answers)
    labels = answers[kept].argmax(axis=1)
    log.info(
        "Kept the teacher's labels for %s of the %s unlabelled texts, those that it is surest of: %s",
        f"{len(kept):,}",
        f"{len(material.unlabeled_texts):,}",
        show_counts(Counter(material.classes[label] for label in labels)),
    )
    if missing := len(material.classes) - len(np.unique(labels)):
        log.warning("The teacher put no text in %d of the classes, so the student will seldom choose those", missing)
    return Lessons(str(settings.teacher), settings.teacher_uses, material.rows[kept], labels)


def answers(teacher: Classifier, texts: Sequence[str], seconds: float | None, seed: int) -> np.ndarray:
    """Return the teacher's probabilities for each text. A text for which the time did not suffice has zeros.

    Where the teacher has quick parts and slow ones, the quick parts answer for all texts. The slow ones then read
    those that they are least sure of, for as long as there is time.
    """
    deadline = np.inf if seconds is None else time.monotonic() + seconds
    probabilities = np.zeros((len(texts), len(teacher.classes)))
    rows = np.random.default_rng(seed).permutation(len(texts))
    if teacher.referral and teacher.quick_parts:
        quick = replace(teacher, parts=teacher.quick_parts, referral=None)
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
