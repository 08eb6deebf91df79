"""What a teacher is shown, and the labels that it gives to unlabelled texts. ``fit/teach.py`` runs one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nbmlm_fairseq.corpus.documents import digest
from nbmlm_fairseq.errors import NbmlmError, worded

# What a teacher's labels may serve, as --teacher-for spells it.
FOR_WEIGHTS = "weights"
FOR_TRAINING = "training"
USES = (FOR_WEIGHTS, FOR_TRAINING)
FROM_NAMES = "class names"  # what stands for the teacher under --classes
KEPT_SHARE = 0.8  # of the texts that the teacher puts in each class; from 0.6 to 1, the student hardly differs


def teacher_uses(teacher: str | None, listed: str | None) -> tuple[str, ...]:
    """Return the uses that --teacher-for lists. By default those are all, and without a teacher there are none."""
    flag = worded("--teacher-for", "teacher_for")
    if not teacher:
        if listed is not None:
            raise NbmlmError(f"{flag} needs a teacher. Give {worded('--teacher', 'teacher')} too, or leave it out.")
        return ()
    names = USES if listed is None else [name.strip() for name in str(listed).split(",")]
    if not set(names) <= set(USES):
        raise NbmlmError(f"{flag} cannot be {listed!r}. Give {FOR_WEIGHTS}, {FOR_TRAINING}, or both with a comma.")
    return tuple(use for use in USES if use in names)


def check_can_be_taught(multi_label: bool, has_unlabeled: bool) -> None:
    if multi_label:
        raise NbmlmError("A teacher gives one label a text, and these texts may have several. Leave the teacher out.")
    if not has_unlabeled:
        remedy = worded("Give --unlabeled", "Pass unlabeled= to fit")
        raise NbmlmError(
            f"A teacher needs unlabelled texts that are not copies of the labelled ones. {remedy}, or leave it out."
        )


@dataclass(frozen=True, eq=False)
class Material:
    """All that a teacher is shown. It has no text and no label of the dev split or of the test split."""

    train_texts: Sequence[str]
    train_labels: np.ndarray  # indices into ``classes``
    train_groups: np.ndarray | None
    classes: list[str]
    unlabeled_ids: Sequence[str]
    unlabeled_texts: Sequence[str]
    rows: np.ndarray  # those of the unlabelled texts that it may read and label


class Sketch(NamedTuple):
    """What a class's name was taken to mean."""

    share: float  # of the texts that were guessed
    words: list[str]  # the most typical first
    surest: list[int]  # rows among the unlabelled texts


@dataclass(frozen=True, eq=False)
class Lessons:
    """Model-made labels for some of the unlabelled texts."""

    teacher: str  # a method, the name of a file of predictions, or FROM_NAMES
    uses: tuple[str, ...]
    rows: np.ndarray  # among the unlabelled texts, in rising order
    labels: np.ndarray  # an index into the classes for each of those rows
    dev_scores: dict[str, Any] | None = None  # the teacher's own, where they are known
    sketches: Sequence[Sketch] = ()  # one for each class, where the labels were guessed from names


Teacher = Callable[[Material], Lessons]


def rows_to_label(unlabeled: Sequence[str], labelled_digests: Iterable[int]) -> np.ndarray:
    """Return the rows of the unlabelled texts that are not blank, and are no copy of a train, dev or test text."""
    known = set(labelled_digests)
    rows = [row for row, text in enumerate(unlabeled) if text.strip() and digest(text) not in known]
    if not rows:
        raise NbmlmError(
            "The teacher has nothing to label: every unlabelled text is blank, or is a copy of a labelled one. Give "
            "other texts, or leave the teacher out."
        )
    return np.array(rows)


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
