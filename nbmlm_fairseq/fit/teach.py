"""Fits a teacher on the train split, and has it label the unlabelled texts, for every command that takes one."""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from nbmlm_fairseq.classifiers import teaching
from nbmlm_fairseq.classifiers.examples import Examples, Texts
from nbmlm_fairseq.classifiers.fitting import Fitted, fit_classifier, score_summary
from nbmlm_fairseq.classifiers.planning import USUAL_MINUTES
from nbmlm_fairseq.classifiers.saved import Classifier
from nbmlm_fairseq.classifiers.settings import AUTO, FitSettings
from nbmlm_fairseq.corpus.documents import digest
from nbmlm_fairseq.corpus.labels import show_counts
from nbmlm_fairseq.corpus.lessons import Lessons, Material, Teacher, check_can_be_taught, rows_to_label
from nbmlm_fairseq.evaluation.metrics import Scores
from nbmlm_fairseq.files import new_file
from nbmlm_fairseq.pipeline.isolation import run_isolated
from nbmlm_fairseq.pipeline.stages import FairseqStages, check_installed, temporary_stages

log = logging.getLogger(__name__)


def fit_in_stages(
    examples: Examples, settings: FitSettings, folder: Path, started: float, test_texts: Sequence[str] = ()
) -> Fitted:
    """Fit a classifier, after its teacher if it has one. A copy of one of the ``test_texts`` is never labelled."""
    if not settings.teacher:
        return fit_classifier(examples, settings, FairseqStages(folder, examples, settings), started)

    check_can_be_taught(examples.multi_label, bool(examples.unlabeled))
    examples = teaching.with_one_dev_split(examples, settings.seed)
    (fold,) = examples.folds(settings.seed, needs_dev_split=True)
    texts = examples.labelled.texts
    material = Material(
        train_texts=[texts[row] for row in fold.fit],
        train_labels=examples.labels[fold.fit],
        train_groups=None if examples.groups is None else examples.groups[fold.fit],
        classes=examples.classes,
        unlabeled_ids=examples.unlabeled_ids,
        unlabeled_texts=examples.unlabeled,
        rows=rows_to_label(examples.unlabeled, map(digest, [*texts, *test_texts])),
    )
    dev_texts = [texts[row] for row in fold.held]
    answers = _answers(material, settings.of_teacher(), folder / "teacher", started, dev_texts)
    of_dev, of_unlabeled = np.split(answers, [len(dev_texts)])
    lessons = _lessons(material, of_unlabeled, settings)

    student = teaching.with_lessons(examples, lessons)
    if not settings.minutes:  # auto's usual minutes are the student's own
        started = time.monotonic()
    fitted = fit_classifier(student, settings, FairseqStages(folder, student, settings), started)

    about = fitted.classifier.about
    about["teacher"] = {"method": lessons.teacher, "for": list(lessons.uses), "model_labelled": len(lessons.rows)}
    if (is_answered := of_dev.any(axis=1)).any():
        gold = examples.labels[fold.held][is_answered]
        scores = Scores.of(gold, of_dev[is_answered].argmax(axis=1), len(examples.classes))
        baseline, *own_rows = about["dev"].items()
        about["dev"] = dict([baseline, (f"the teacher, {lessons.teacher}", score_summary(scores)), *own_rows])
    # A report speaks of the true labels alone.
    context = replace(fitted.context, examples=examples, folds=[fold], weights=fitted.context.weights[student.taught :])
    return replace(fitted, context=context, held_rows=fitted.held_rows - student.taught)


def teacher_of(
    method: str, listed_uses: str | None, seed: int, metric: str = AUTO, encoder: str | None = None
) -> Teacher:
    """Return the teacher of a data directory. Its flags are checked now, and it is fitted when it is called."""
    student = FitSettings("nb-mlm", encoder, metric, seed=seed, teacher=method, teacher_for=listed_uses)
    settings = student.of_teacher()
    check_installed(settings)

    def teach(material: Material) -> Lessons:
        with temporary_stages() as folder:
            return _lessons(material, _answers(material, settings, folder, time.monotonic()), student)

    return teach


def _answers(
    material: Material, settings: FitSettings, folder: Path, started: float, first_texts: Sequence[str] = ()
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
        fitted = fit_classifier(examples, settings, FairseqStages(folder, examples, settings), started)
        fitted.classifier.save(model, overwrite=False)
    if not kept.exists():
        minutes = settings.minutes or (USUAL_MINUTES if settings.is_auto else None)  # as long again as for its fit
        seconds = None if minutes is None else 60 * minutes
        work = partial(_answers_of_saved, model, [*first_texts, *unlabeled], seconds, settings.seed)
        may_use_gpu = (model / "sentence").exists() or (model / "nb-mlm").exists()
        with new_file(kept) as temporary:
            np.save(temporary, run_isolated("Labelling with the teacher", work) if may_use_gpu else work())
    return np.load(kept)


def _answers_of_saved(model: Path, texts: Sequence[str], seconds: float | None, seed: int) -> np.ndarray:
    return teaching.answers(Classifier.load(model), texts, seconds, seed)


def _lessons(material: Material, answers: np.ndarray, settings: FitSettings) -> Lessons:
    kept = teaching.surest_of_each_class(answers)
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
