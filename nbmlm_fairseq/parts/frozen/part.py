"""A part that is a logistic regression over a frozen encoder's features. It may offer that encoder fine-tuned."""

from __future__ import annotations

import logging
import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from typing import NamedTuple, TypeVar

import numpy as np

from nbmlm_fairseq.classifier.sentence import Sentences
from nbmlm_fairseq.encoders.folder import StoredHead
from nbmlm_fairseq.linear.dense import DenseRegression, LinearHead
from nbmlm_fairseq.parts.base import Choice, FitContext, Guesses, Part
from nbmlm_fairseq.parts.examples import Examples, Fold, held_rows
from nbmlm_fairseq.parts.frozen.finetuning import Trainee, finetuned, has_begun
from nbmlm_fairseq.parts.frozen.head import GuessLearner
from nbmlm_fairseq.parts.frozen.reading import Reading, Selection, select
from nbmlm_fairseq.parts.frozen.width import narrowest_without_loss, texts_worth_of_time

log = logging.getLogger(__name__)

MOST_UNLABELED = 3000  # texts; more make a head hardly better
BUDGET_SHARE = 0.4
READING_SHARE = 0.8  # of the part's time; the rest is for its head
LONG_TEXTS = 128  # tokens, on average
ENOUGH_TO_SELF_TRAIN = 50  # unlabelled texts
_UNLABELED_BELOW = 3000  # labels; with more, the labelled texts are enough to standardise the features
_LEAST_SECONDS = 180  # without a budget, it gets so long even if the other parts have used up the usual time

_GRID = (3.0, 10.0, 30.0, 100.0, 300.0)
_USUAL_C = 10.0
_ENOUGH_TO_CHOOSE_C = 300  # held-out documents; with fewer, the usual C does better than the one that they prefer
_FEW_LABELS = 100  # a class, on average; self-training gains little above that

Self = TypeVar("Self", bound="FrozenPart")


def has_few_labels(examples: Examples) -> bool:
    """Return whether a head would gain by learning from guesses at unlabelled texts."""
    labels = len(examples.labels)
    return examples.kind.exclusive and labels <= _FEW_LABELS * len(examples.classes) and labels < _UNLABELED_BELOW


def seconds_to_read(context: FitContext, reading: Reading) -> float:
    """Estimate the time for all that a part would read, if it had no budget."""
    examples = context.examples
    labelled = len(examples.labels) + texts_worth_of_time(context, reading)
    seconds = labelled * reading.seconds_a_text(examples.labelled.texts)
    if pool := _unlabeled_pool(context):
        seconds += min(len(pool), MOST_UNLABELED) * reading.seconds_a_text(pool)
    return seconds


class Reader(NamedTuple):
    """An encoder in the width that it will be saved in, and the texts that it has time for."""

    reading: Reading
    selection: Selection
    unlabeled: np.ndarray = np.empty(0, int)  # rows of the texts without labels; every part takes them in one order

    @classmethod
    def in_time(cls, context: FitContext, reading: Reading) -> Reader:
        """Select the labelled texts that there is time for, and some unlabelled ones if time is left."""
        examples, settings = context.examples, context.settings
        seconds = np.inf
        if context.deadline is not None and not has_begun(context):  # a resumed fine-tuning needs all texts again
            seconds = READING_SHARE * max(
                context.deadline - time.monotonic(), 0 if settings.minutes else _LEAST_SECONDS
            )
        seconds_a_text = reading.seconds_a_text(examples.labelled.texts)
        strata = examples.kind.strata(examples.labels)
        selection = select(strata, context.folds, seconds / seconds_a_text, settings.seed)
        if (wider := narrowest_without_loss(context, reading, selection.read)) is not reading:
            return cls.in_time(context, wider)  # it is slower, and may have time for fewer texts
        if len(selection.read) < len(examples.labels):
            log.info("The %s has time for %s of the labelled texts", reading.kind.title, f"{len(selection.read):,}")
            return cls(reading, selection)
        if not (pool := _unlabeled_pool(context)):
            return cls(reading, selection)
        affordable = (seconds - len(examples.labels) * seconds_a_text) / reading.seconds_a_text(pool)
        wanted = len(context.guesses.rows) if context.guesses else MOST_UNLABELED
        drawn = np.random.default_rng(settings.seed).permutation(len(pool))
        return cls(reading, selection, drawn[: int(np.clip(affordable, 0, wanted))])


def _unlabeled_pool(context: FitContext) -> list[str]:
    examples = context.examples
    has_enough = len(examples.labels) >= _UNLABELED_BELOW or examples.reading  # guesses are self-trained already
    return [] if has_enough else examples.texts_without_labels


class FrozenPart(Part):
    """Its head learns from passages, each with its text's label. A text that fits the window is one passage."""

    fitted: type[Sentences]  # what it is saved as, which also gives it its name

    def __init__(self, context: FitContext, reader: Reader, finetunes: bool = False) -> None:
        super().__init__(context)
        examples, reading, read = context.examples, reader.reading, reader.selection.read
        self.name = self.fitted.name
        self.folds = reader.selection.folds
        self.reading = self.frozen_reading = reading
        self.facts = {"finetuned": False, "labels": len(read)}
        has_read_all = len(read) == len(examples.labels)
        self.is_worth_sparing = not has_read_all or reading.mean_length(examples.labelled.texts) > LONG_TEXTS
        self._read = read
        self._finetunes = finetunes and has_read_all
        if finetunes and not has_read_all:
            log.info("The %s stays frozen, as there is no time to fine-tune it", reading.kind.title)

        self._passages = reading.framing.passages([examples.labelled.texts[row] for row in read])
        self._owners = read[self._passages.owners]  # the labelled row of each passage
        self._targets = examples.kind.marks(examples.labels[self._owners])
        self._weights = context.weights[self._owners] / self._passages.counts[self._passages.owners]
        pool = examples.texts_without_labels
        of_unlabeled = reading.mean_features([pool[row] for row in reader.unlabeled])
        features = np.vstack([reading.run(self._passages.items), of_unlabeled])
        self._standardizer = reading.standardizer(features)
        self._rows, self._unlabeled = np.split(self._standardizer(features), [len(self._owners)])
        self._unlabeled_rows = reader.unlabeled

        self._self_trains = has_few_labels(examples) and len(reader.unlabeled) >= ENOUGH_TO_SELF_TRAIN
        chooses_c = len(held_rows(self.folds)) >= _ENOUGH_TO_CHOOSE_C and not self._self_trains
        self._grid = _GRID if chooses_c else (_USUAL_C,)
        self._learners: dict[tuple[bytes, int], GuessLearner] = {}
        self._learn_from(context.guesses)

    @abstractmethod
    def trainee(self) -> Trainee:
        """Say how the encoder is fine-tuned."""

    def guesses(self) -> Guesses | None:
        if not self._self_trains:
            return None
        return Guesses(self._unlabeled_rows, lambda rows: self._head_with_guesses(rows).logits(self._unlabeled))

    def taught_by(self: Self, guesses: Guesses) -> Self:
        part = copy(self)
        part._learn_from(guesses)
        return part

    def challenger(self: Self, choices: Mapping[str, Choice]) -> Self | None:
        """Return the part after fine-tuning on the first fold, which starts from the frozen encoder's head."""
        if not self._finetunes:
            return None
        context, fold = self.context, self.folds[0]
        head = self._stored_head(fold.fit, choices[self.name].step)
        reading = finetuned(context, self.reading, self.trainee(), head, fold)
        if reading is None:
            return None
        part = type(self)(context, Reader(reading, Selection(self._read, [fold])))
        part.frozen_reading = self.reading
        part.facts = {**self.facts, "finetuned": True}
        return part

    def finish(self, choices: Mapping[str, Choice], joint_weights: np.ndarray | None = None) -> Sentences:
        choice = choices[self.name]
        self.facts["C"] = self._grid[choice.step]
        return self.fitted(self.reading.encoder, self._stored_head(self._read, choice.step), choice.scale)

    def _learn_from(self, guesses: Guesses | None) -> None:
        """Have the head learn from those guesses, or else from its own."""
        self.blocks = {self.name: self._held_out_logits}
        self._teacher = guesses
        self._heads_with_guesses: dict[bytes, LinearHead] = {}  # by the labelled rows that each has learned from

    def _held_out_logits(self, fold: Fold) -> Iterator[np.ndarray]:
        places = np.searchsorted(self._read, fold.held)
        for head in self._heads(fold.fit, self._grid):  # the mean passage's row is zero, so its logits are the bias
            yield self._passages.pooled(head.logits(self._rows), neutral=head.bias)[places]

    def _stored_head(self, rows: np.ndarray, step: int) -> StoredHead:
        (head,) = self._heads(rows, [self._grid[step]])
        raw = self._standardizer.for_raw_features(head)
        return StoredHead(self.context.examples.classes, raw.weights, raw.bias, head.bias)

    def _heads(self, rows: np.ndarray, cs: Sequence[float]) -> Iterator[LinearHead]:
        """Fit on the passages of those labelled rows, with each C in turn."""
        if self._self_trains:
            return iter([self._head_with_guesses(rows)])
        features, targets, weights = self._passages_of(rows)
        regression = DenseRegression(features, self.context.examples.kind)
        return (regression.fit(targets, weights, self._for_this_kind(c)) for c in cs)

    def _head_with_guesses(self, rows: np.ndarray) -> LinearHead:
        key = rows.tobytes()
        if key not in self._heads_with_guesses:
            if self._teacher:
                logits = self._teacher.logits(rows)[: len(self._unlabeled)]
                self._heads_with_guesses[key] = self._learner(rows, len(logits)).taught(logits)
            else:
                self._heads_with_guesses[key] = self._learner(rows, len(self._unlabeled)).self_trained()
        return self._heads_with_guesses[key]

    def _learner(self, rows: np.ndarray, guesses: int) -> GuessLearner:
        """It takes longer to make than to use, so it is kept for any teacher that comes later."""
        key = rows.tobytes(), guesses
        if key not in self._learners:
            c = self._for_this_kind(_USUAL_C)
            self._learners[key] = GuessLearner(*self._passages_of(rows), c, self._unlabeled[:guesses])
        return self._learners[key]

    def _passages_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the features, the targets and the weights of those labelled rows' passages."""
        is_used = np.isin(self._owners, rows)
        return self._rows[is_used], self._targets[is_used], self._weights[is_used]

    def _for_this_kind(self, c: float) -> float:
        """The grid is for a softmax over all classes. Of two, the regression equals that at twice the C."""
        kind = self.context.examples.kind
        return 2 * c if kind.exclusive and kind.count == 2 else c
