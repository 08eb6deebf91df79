"""The tables, the schedule and the step. The fairseq task and the estimator only call this."""

from __future__ import annotations

import numpy as np
from joblib import cpu_count

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.vectors import kernel
from nbmlm_fairseq.vectors.settings import VectorSettings, noise_distribution
from nbmlm_fairseq.vectors.tables import Tables
from nbmlm_fairseq.vectors.threads import in_threads

PIECE = 256  # n-grams of one document that make one gradient step
PART = 2_000_000  # n-grams between two changes of the rate: one fairseq update
SMALL_RUN = 20_000_000  # positives: a few seconds on one thread, which repeats exactly
RATES = {"cosine": (0.4, 0.6), "dot": (1.0, 0.5)}  # for documents and n-grams, chosen on IMDB's dev split


def default_epochs(occurrences: int) -> int:
    """Dev scores level off by 50 epochs, up to IMDB's 62 million n-grams. A larger corpus gets as many in all."""
    return int(np.clip(round(3.1e9 / occurrences), 10, 50))


class Trainer:
    """Trains ``tables`` in place. A step depends on them and on (epoch, part) alone, so resuming is exact."""

    def __init__(
        self, items: Ragged, keep: np.ndarray, settings: VectorSettings, epochs: int | None = None, threads: int = 0
    ) -> None:
        self.settings, self.documents = settings, len(items)
        self.keep = keep
        self.counts = np.zeros(len(keep), np.int64)
        for _, chunk in items.chunks(1 << 23):
            self.counts += np.bincount(chunk.ids, minlength=len(keep))
        if not self.counts.any():
            raise NbmlmError("The texts hold no n-grams to train on. Add texts, or lower the minimum count.")
        self.corpus = _corpus(items, self.counts, keep, settings.negatives)
        self.positives = float(self.counts @ keep)  # an epoch
        self.epochs = epochs or default_epochs(len(items.ids))
        self.threads = threads or (1 if self.epochs * self.positives < SMALL_RUN else cpu_count())
        self.steps_per_epoch = -(-len(items.ids) // PART)
        self._groups: tuple[int, list[np.ndarray]] | None = None

    def describe(self) -> str:
        pairs = f"{self.positives:,.0f} positive pairs"
        return f"{self.epochs} epochs, each of {pairs} in {self.steps_per_epoch} updates; threads: {self.threads}"

    def step(self, tables: Tables, epoch: int, part: int) -> tuple[float, int]:
        """Trains on one part of an epoch, both counted from 0. Returns the loss and the number of positives."""
        done = epoch + (part + 0.5) / self.steps_per_epoch
        decay = max(0.0, 1 - done / self.epochs)
        document_rate, ngram_rate = RATES[self.settings.similarity]
        step = kernel.Step(
            self.settings.cosine,
            self.settings.scale,
            document_rate * decay,
            ngram_rate * decay,
            0.5 + done,
            epoch,
            self.settings.seed,
        )
        loss, positives = self._train(tables, self._groups_of(epoch)[part], step)
        if not np.isfinite(loss):
            raise NbmlmError(f"Training diverged in epoch {epoch + 1}. Use the cosine, or fewer negatives.")
        return loss, positives

    def _train(self, tables: Tables, groups: np.ndarray, step: kernel.Step) -> tuple[float, int]:
        ngrams = tables.ngrams.view(np.uint16)
        results = in_threads(
            lambda rows: kernel.train_groups(tables.documents, ngrams, self.corpus, groups[rows], step),
            len(groups),
            self.threads,
        )
        return sum(loss for loss, _ in results), sum(positives for _, positives in results)

    def _groups_of(self, epoch: int) -> list[np.ndarray]:
        if self._groups is None or self._groups[0] != epoch:
            order = np.random.default_rng([self.settings.seed, epoch]).permutation(len(self.corpus.owners))
            self._groups = epoch, np.array_split(self._deal(order), self.steps_per_epoch)
        return self._groups[1]

    def _deal(self, order: np.ndarray) -> np.ndarray:
        return np.resize(order, (-(-len(order) // kernel.GROUP), kernel.GROUP))  # the last group wraps round


def _corpus(items: Ragged, counts: np.ndarray, keep: np.ndarray, negatives: int) -> kernel.Corpus:
    """Cuts each document into even pieces, and works out the weights that make the gradient unbiased."""
    sizes = items.sizes
    pieces = -(-sizes // PIECE)
    owners = np.repeat(np.arange(len(items)), pieces)
    number = np.arange(len(owners)) - (np.cumsum(pieces) - pieces)[owners]
    offsets = np.append(items.offsets[owners] + number * sizes[owners] // pieces[owners], items.offsets[-1])
    ids = np.ascontiguousarray(items.ids, np.int32).view()
    ids.flags.writeable = False  # as a mapped file is, so that numba compiles one kernel
    kept = np.concatenate(
        [np.add.reduceat(keep[chunk.ids], chunk.offsets[:-1]) for _, chunk in Ragged(ids, offsets).chunks()]
    )
    visits = counts * keep.astype(np.float64)
    wanted = negatives * noise_distribution(counts)
    drawn = (kernel.GROUP - 1) * visits / visits.sum()
    facts = np.stack([np.divide(wanted, drawn, out=np.zeros(len(counts)), where=drawn > 0), visits], axis=1)
    return kernel.Corpus(
        ids,
        offsets,
        owners,
        (kept / kept.mean()).astype(np.float32),
        np.bincount(owners, kept, len(items)).astype(np.float32),
        keep,
        facts.astype(np.float32),
    )
