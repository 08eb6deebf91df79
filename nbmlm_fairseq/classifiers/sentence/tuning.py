"""Tunes a head on one encoder's features, and its mix with the quick parts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from nbmlm_fairseq.classifiers.examples import Fold, held_rows
from nbmlm_fairseq.classifiers.join import DocumentRows, stack_logits
from nbmlm_fairseq.classifiers.linear import until_worse
from nbmlm_fairseq.classifiers.mixing import HeldOut, Mix, Prior
from nbmlm_fairseq.classifiers.part import FitContext
from nbmlm_fairseq.classifiers.sentence.reading import Reading
from nbmlm_fairseq.classifiers.sentence.regression import Standardizer, fit_labels_apart, fit_weights, self_trained
from nbmlm_fairseq.corpus.labels import as_marks
from nbmlm_fairseq.encoders.head_file import StoredHead
from nbmlm_fairseq.progress import progress

_GRID = (3.0, 10.0, 30.0, 100.0, 300.0)
_USUAL_C = 10.0
_ENOUGH_TO_CHOOSE_C = 300  # held-out documents; with fewer, the usual C does better than the one that they prefer
_FEW_LABELS = 100  # a class, on average; self-training gains little above that
_ENOUGH_TO_SELF_TRAIN = 50  # unlabelled texts

# With few labels, a quick part can beat the encoder on the held-out documents by chance. So the mix starts from what
# holds on most sets, and only clear evidence moves it far.
_MIX_PRIOR = Prior(scales=np.array([0.1, 1.0]), scale_pulls=np.array([10.0, 10.0]), bias_pull=30.0)
_ALONE_PRIOR = Prior(scales=np.array([1.0]), scale_pulls=np.array([10.0]), bias_pull=30.0)


@dataclass(frozen=True, eq=False)
class Trial:
    """A value of C, and how its heads did on the held-out documents."""

    c: float
    held: HeldOut
    own_logits: DocumentRows
    mix: Mix  # of the quick parts' logits, if there are any, and last of the head's
    mixed_logits: np.ndarray
    loss: float


class HeadTuner:
    """``read`` are the labelled rows to encode, and ``quick`` the quick parts' logits of the held-out documents."""

    def __init__(
        self,
        context: FitContext,
        reading: Reading,
        read: np.ndarray,
        unlabeled: Sequence[str],
        quick: DocumentRows | None,
    ) -> None:
        examples = context.examples
        self.reading = reading
        self._context = context
        self._read = read
        self._quick = quick
        self._passages = reading.cutter([examples.labelled.texts[row] for row in read])
        self._owners = read[self._passages.owners]  # the labelled row of each passage
        features = np.vstack([reading.features(self._passages.texts), reading.mean_features(unlabeled)])
        self._standardizer = Standardizer.of(features)
        self._rows, self._unlabeled = np.split(self._standardizer(features), [len(self._owners)])
        self._shares = 1 / self._passages.counts[self._passages.owners]  # of its text, which each passage weighs
        has_few_labels = len(read) <= _FEW_LABELS * len(examples.classes)
        self._self_trains = has_few_labels and len(unlabeled) >= _ENOUGH_TO_SELF_TRAIN and not examples.multi_label

    def tune(self, folds: Sequence[Fold]) -> Trial:
        """Return the best value of C, judged by the head's mix with the quick parts."""
        held = self.held_out(held_rows(folds))
        ids = [id_ for fold in folds for id_ in self._context.examples.held_ids(fold)]
        chooses_c = len(ids) >= _ENOUGH_TO_CHOOSE_C and not self._self_trains
        with progress("Tuning the sentence encoder's head", "fits") as bar:

            def trials() -> Iterator[Trial]:
                last_weights: dict[Fold, np.ndarray] = {}  # a fit starts from its fold's last, which saves steps
                for c in _GRID if chooses_c else [_USUAL_C]:
                    logits = []
                    for fold in folds:
                        last_weights[fold] = self._fit(fold.fit, c, start=last_weights.get(fold))
                        logits.append(self._logits(fold.held, last_weights[fold]))
                        bar.update()
                    yield self.judge(c, DocumentRows("sentence", ids, np.concatenate(logits)), held)

            return until_worse(trials(), attrgetter("loss"))

    def judge(self, c: float, own_logits: DocumentRows, held: HeldOut) -> Trial:
        """Mix a head's logits with the quick parts' on the documents of ``held``, which both must cover."""
        models = [own_logits] if self._quick is None else [self._quick, own_logits]
        stacked = stack_logits([model.only(held.ids) for model in models], held.ids)
        mix, loss = held.fit_mix(stacked, self._prior)
        mix = held.shifted_for_metric(mix, stacked)
        return Trial(c, held, own_logits, mix, mix.logits(stacked), loss)

    @property
    def _prior(self) -> Prior:
        if self._quick is None:
            return _ALONE_PRIOR
        return Prior.even(2) if "nb-mlm" in self._context.settings.parts else _MIX_PRIOR  # which knows words too

    def held_out(self, rows: np.ndarray) -> HeldOut:
        return HeldOut(self._context.examples, rows, self._context.weights, self._context.settings.tuned_for)

    def head(self, rows: np.ndarray, c: float, scale: float = 1.0, bias: np.ndarray | float = 0.0) -> StoredHead:
        """Fit a head on those labelled rows. Its logits are multiplied by ``scale``, and ``bias`` is added to them."""
        weights, own_bias = self._standardizer.for_raw_features(self._fit(rows, c))
        weights, own_bias = scale * weights, scale * own_bias + bias
        neutral = self._standardizer.centre @ weights + own_bias
        return StoredHead(self._context.examples.classes, weights, own_bias, neutral)

    def _fit(self, rows: np.ndarray, c: float, start: np.ndarray | None = None) -> np.ndarray:
        examples = self._context.examples
        is_used = np.isin(self._owners, rows)
        features, owners = self._rows[is_used], self._owners[is_used]
        targets = as_marks(examples.labels[owners], len(examples.classes))
        weights = self._context.weights[owners] * self._shares[is_used]
        if self._self_trains:
            return self_trained(features, targets, weights, c, self._unlabeled)
        if examples.multi_label:
            return fit_labels_apart(features, targets, weights, c)
        return fit_weights(features, targets, weights, c, start)

    def _logits(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the logits of those labelled rows. Standardised rows have a mean of zero, but for the bias."""
        neutral = self._rows[0, -1] * weights[-1]
        return self._passages.pooled(self._rows @ weights, neutral)[np.searchsorted(self._read, rows)]
