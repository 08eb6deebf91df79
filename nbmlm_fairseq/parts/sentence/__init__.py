"""The part ``sentence``: logistic regression over the features of a pretrained encoder, which auto may fine-tune."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from nbmlm_fairseq.classifier.sentence import Sentences
from nbmlm_fairseq.encoders.folder import StoredHead
from nbmlm_fairseq.errors import NbmlmError, worded
from nbmlm_fairseq.linear.dense import DenseRegression, LinearHead
from nbmlm_fairseq.parts.base import Choice, FitContext, Part, PartPlan
from nbmlm_fairseq.parts.examples import Fold, held_rows
from nbmlm_fairseq.parts.sentence.choosing import open_encoder
from nbmlm_fairseq.parts.sentence.finetuning import finetuned, has_begun, longest_finetuning, obstacle_to_finetuning
from nbmlm_fairseq.parts.sentence.head import Standardizer, self_trained
from nbmlm_fairseq.parts.sentence.reading import Reading, Selection, select
from nbmlm_fairseq.parts.sentence.width import narrowest_without_loss, texts_worth_of_time
from nbmlm_fairseq.parts.settings import WITH_ENCODER
from nbmlm_fairseq.tokens import hub

log = logging.getLogger(__name__)

MOST_UNLABELED = 3000  # texts; more make a head hardly better
_UNLABELED_BELOW = 3000  # labels; with more, the labelled texts are enough to standardise the features
_BUDGET_SHARE = 0.4
_READING_SHARE = 0.8  # of the part's time; the rest is for its head
_LEAST_SECONDS = 180  # without a budget, it gets so long even if the other parts have used up the usual time
_LONG_TEXTS = 128  # tokens, on average

_GRID = (3.0, 10.0, 30.0, 100.0, 300.0)
_USUAL_C = 10.0
_ENOUGH_TO_CHOOSE_C = 300  # held-out documents; with fewer, the usual C does better than the one that they prefer
_FEW_LABELS = 100  # a class, on average; self-training gains little above that
_ENOUGH_TO_SELF_TRAIN = 50  # unlabelled texts


def plan(context: FitContext) -> PartPlan:
    examples = context.examples
    if isinstance(examples.reading, Reading):
        reading, reason = examples.reading, "as it has read the texts already"
    else:
        reading, reason = open_encoder(examples.labelled.texts, context.settings)
    texts_to_read = len(examples.labels) + texts_worth_of_time(context, reading)
    seconds = texts_to_read * reading.seconds_a_text(examples.labelled.texts)
    if pool := _unlabeled_pool(context):
        seconds += min(len(pool), MOST_UNLABELED) * reading.seconds_a_text(pool)
    obstacle = obstacle_to_finetuning(context, reading) if context.settings.is_auto else "as only auto fine-tunes it"
    outlook = f"The encoder stays frozen, {obstacle}" if obstacle else "It fine-tunes the encoder, if time is left"
    return PartPlan(
        partial(build, reading=reading, finetunes=not obstacle),
        purpose=f"{reading.name} for meaning, {reason}. {outlook}",
        seconds=seconds if obstacle else seconds + longest_finetuning(seconds),
        budget_share=_BUDGET_SHARE,
        enough_seconds=seconds / _READING_SHARE,
    )


def build(context: FitContext, reading: Reading, finetunes: bool) -> SentencePart:
    """Read the labelled texts that there is time for, and some unlabelled ones if time is left."""
    examples, settings = context.examples, context.settings
    seconds = np.inf
    if context.deadline is not None and not has_begun(context):  # a resumed fine-tuning needs all texts again
        seconds = _READING_SHARE * max(context.deadline - time.monotonic(), 0 if settings.minutes else _LEAST_SECONDS)
    seconds_a_text = reading.seconds_a_text(examples.labelled.texts)
    selection = select(examples.kind.strata(examples.labels), context.folds, seconds / seconds_a_text, settings.seed)
    if (wider := narrowest_without_loss(context, reading, selection.read)) is not reading:
        return build(context, wider, finetunes)  # it is slower, and may have time for fewer texts
    if len(selection.read) < len(examples.labels):
        log.info("The sentence encoder has time for %s of the labelled texts", f"{len(selection.read):,}")
        if finetunes:
            log.info("The sentence encoder stays frozen, as there is no time to fine-tune it")
        return SentencePart(context, reading, selection)

    unlabeled = []
    if pool := _unlabeled_pool(context):
        affordable = (seconds - len(examples.labels) * seconds_a_text) / reading.seconds_a_text(pool)
        drawn = np.random.default_rng(settings.seed).permutation(len(pool))
        unlabeled = [pool[row] for row in drawn[: int(np.clip(affordable, 0, MOST_UNLABELED))]]
    return SentencePart(context, reading, selection, unlabeled, finetunes)


def _unlabeled_pool(context: FitContext) -> list[str]:
    examples = context.examples
    has_enough = len(examples.labels) >= _UNLABELED_BELOW or examples.reading  # guesses are self-trained already
    return [] if has_enough else examples.texts_without_labels


class SentencePart(Part):
    """Its head learns from passages, each with its text's label. A text that fits the window is one passage."""

    def __init__(
        self,
        context: FitContext,
        reading: Reading,
        selection: Selection,
        unlabeled: Sequence[str] = (),
        finetunes: bool = False,
    ) -> None:
        super().__init__(context)
        examples, read = context.examples, selection.read
        self.blocks = {"sentence": self._held_out_logits}
        self.folds = selection.folds
        self.reading = self.frozen_reading = reading
        self.facts = {
            "encoder": reading.name,
            "revision": hub.revision_of(reading.name),
            "finetuned": False,
            "labels": len(read),
        }
        has_read_all = len(read) == len(examples.labels)
        self.is_worth_sparing = not has_read_all or reading.mean_length(examples.labelled.texts) > _LONG_TEXTS
        self._read = read
        self._finetunes = finetunes

        self._passages = reading.framing.passages([examples.labelled.texts[row] for row in read])
        self._owners = read[self._passages.owners]  # the labelled row of each passage
        self._targets = examples.kind.marks(examples.labels[self._owners])
        self._weights = context.weights[self._owners] / self._passages.counts[self._passages.owners]
        features = np.vstack([reading.run(self._passages.items), reading.mean_features(unlabeled)])
        self._standardizer = Standardizer.of(features)
        self._rows, self._unlabeled = np.split(self._standardizer(features), [len(self._owners)])

        has_few_labels = len(read) <= _FEW_LABELS * len(examples.classes)
        self._self_trains = has_few_labels and len(unlabeled) >= _ENOUGH_TO_SELF_TRAIN and examples.kind.exclusive
        chooses_c = len(held_rows(self.folds)) >= _ENOUGH_TO_CHOOSE_C and not self._self_trains
        self._grid = _GRID if chooses_c else (_USUAL_C,)

    def challenger(self, choices: Mapping[str, Choice]) -> SentencePart | None:
        """Return the part after fine-tuning on the first fold, which starts from the frozen encoder's head."""
        if not self._finetunes:
            return None
        context, fold = self.context, self.folds[0]
        try:
            reading = finetuned(context, self.reading, self._stored_head(fold.fit, choices["sentence"].step), fold)
            if reading is None:
                return None
            part = SentencePart(context, reading, Selection(self._read, [fold]))
        except NbmlmError as error:
            frozen_method = worded(f"--method {WITH_ENCODER}", f"method={WITH_ENCODER!r}")
            raise NbmlmError(f"Fine-tuning failed. {error} To keep the encoder frozen, pass {frozen_method}.") from None
        part.frozen_reading = self.reading
        part.facts = {**self.facts, "finetuned": True}
        return part

    def finish(self, choices: Mapping[str, Choice], joint_weights: np.ndarray | None = None) -> Sentences:
        choice = choices["sentence"]
        self.facts["C"] = self._grid[choice.step]
        return Sentences(self.reading.encoder, self._stored_head(self._read, choice.step), choice.scale)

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
        kind = self.context.examples.kind
        is_used = np.isin(self._owners, rows)
        features, targets, weights = self._rows[is_used], self._targets[is_used], self._weights[is_used]
        if kind.exclusive and kind.count == 2:  # the grid is for a softmax over all classes, which this then equals
            cs = [2 * c for c in cs]
        if self._self_trains:
            return (self_trained(features, targets, weights, c, self._unlabeled) for c in cs)
        regression = DenseRegression(features, kind)
        return (regression.fit(targets, weights, c) for c in cs)
