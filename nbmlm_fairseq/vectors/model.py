"""Trained n-gram vectors, with all that it takes to embed new texts."""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from nbmlm_fairseq.progress import duration, progress
from nbmlm_fairseq.tokens.ngrams import FILE_NAME, NgramVocabulary
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.vectors import compact
from nbmlm_fairseq.vectors.compact import CompactTable
from nbmlm_fairseq.vectors.inference import Embedder, Moments
from nbmlm_fairseq.vectors.settings import VectorSettings
from nbmlm_fairseq.vectors.tables import Tables
from nbmlm_fairseq.vectors.training import Trainer

log = logging.getLogger(__name__)

SETTINGS_FILE = "settings.json"
_TABLE_FILE = "table.npy"
_INFERENCE_FILE = "inference.npz"
_TEXTS_AT_ONCE = 2048
_COMPACT_TABLE_FILE = "compact_table.npz"
_TIMED_STEPS = 3  # the time of a whole run is estimated from these


@dataclass(frozen=True, eq=False)
class VectorModel:
    """The trained n-gram table. The documents' own table is not kept, as every vector is inferred."""

    vocabulary: NgramVocabulary
    ngrams: np.ndarray  # float16, with a row for each id of the vocabulary
    keep: np.ndarray  # by n-gram: the probability that sub-sampling keeps it
    settings: VectorSettings
    threads: int = 0
    moments: Moments | None = None  # they follow from the table, but take seconds to compute
    compact: CompactTable | None = None  # where the table is one that was made small, and is stored so

    @classmethod
    def train(
        cls,
        vocabulary: NgramVocabulary,
        trainer: Trainer,
        threads: int = 0,
        seconds: float | None = None,
        quiet: bool = False,
    ) -> VectorModel:
        """Take the steps that fairseq's loop would, without fairseq, and return the model.

        With ``seconds``, the trainer's epochs are cut to fit that time. Unless it is ``quiet``, it says how long
        training will take.
        """
        started = time.monotonic()
        settings = trainer.settings
        tables = Tables.zeros(trainer.documents, len(trainer.keep), settings.dimensions).randomize(settings)
        with progress("Training vectors", "steps", trainer.total_steps) as bar:
            steps_done = 0
            while steps_done < trainer.total_steps:
                epoch, number = divmod(steps_done, trainer.steps_per_epoch)
                trainer.step(tables, epoch, number)
                bar.update()
                steps_done += 1
                if steps_done == 1:  # the first step compiles the kernel, so it is not timed
                    warmed_up = time.monotonic()
                if steps_done == 1 + _TIMED_STEPS:
                    epoch_seconds = (time.monotonic() - warmed_up) / _TIMED_STEPS * trainer.steps_per_epoch
                    if seconds is not None:
                        seconds_left = seconds - (warmed_up - started)
                        _cut_epochs(trainer, steps_done, affordable=seconds_left // epoch_seconds)
                        bar.total = trainer.total_steps
                    if not quiet:
                        estimate = duration(epoch_seconds * trainer.epochs)
                        log.info("Vectors: %s. That takes about %s", trainer.describe(), estimate)
        return cls(vocabulary, tables.ngrams, trainer.keep, settings, threads)

    @cached_property
    def embed_items(self) -> Embedder:
        """The function that infers vectors from rows of n-gram ids."""
        return Embedder(self.ngrams, self.vocabulary.counts, self.keep, self.settings, self.threads, self.moments)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Return a float32 row for each text. A text with no known n-gram gets zeros."""
        vectors = np.empty((len(texts), self.settings.dimensions), np.float32)

        def infer(start: int, items: Ragged) -> None:
            vectors[start : start + len(items)] = self.embed_items(items)

        # Splitting texts holds the GIL and inference does not, so one batch is split while the last is inferred.
        with ThreadPoolExecutor(1) as pool:
            inferring = None
            for start in range(0, len(texts), _TEXTS_AT_ONCE):
                items = self.vocabulary.encode(texts[start : start + _TEXTS_AT_ONCE])
                if inferring:
                    inferring.result()
                inferring = pool.submit(infer, start, items)
            if inferring:
                inferring.result()
        return vectors

    def with_keep(self, keep: np.ndarray) -> VectorModel:
        """Return a model that shares this table, and weighs the n-grams by other sub-sampling probabilities."""
        return replace(self, keep=keep, moments=self.embed_items.moments)

    def made_small(self) -> VectorModel:
        """Return a model whose table is pruned and quantised, if it is large. The pruned n-grams get no weight."""
        if self.ngrams.nbytes <= compact.MOST_BYTES:
            return self
        whole = self.embed_items
        small = CompactTable.of(self.ngrams, importance=self.vocabulary.counts * whole.frozen.weights)
        keep = np.zeros_like(self.keep)
        keep[small.ids] = self.keep[small.ids]
        return replace(self, ngrams=small.expanded(len(keep)), keep=keep, moments=whole.moments, compact=small)

    def save(self, folder: Path) -> None:
        """Write the model's files into a folder that exists."""
        self.vocabulary.save(folder / FILE_NAME)
        if self.compact is None:
            np.save(folder / _TABLE_FILE, self.ngrams)
        else:
            np.savez(folder / _COMPACT_TABLE_FILE, **self.compact._asdict())
        np.savez(folder / _INFERENCE_FILE, keep=self.keep, **self.embed_items.moments._asdict())
        settings = json.dumps(asdict(self.settings), indent=2, default=np.generic.item)  # some may be numpy's numbers
        (folder / SETTINGS_FILE).write_text(settings + "\n")

    @classmethod
    def load(cls, folder: Path, threads: int = 0) -> VectorModel:
        """Read what ``save`` wrote. The model then needs its files no more."""
        vocabulary = NgramVocabulary.load(folder / FILE_NAME)
        small = None
        if (folder / _COMPACT_TABLE_FILE).exists():
            with np.load(folder / _COMPACT_TABLE_FILE) as arrays:
                small = CompactTable(**arrays)
        table = np.load(folder / _TABLE_FILE) if small is None else small.expanded(len(vocabulary))
        settings = VectorSettings(**json.loads((folder / SETTINGS_FILE).read_bytes()))
        with np.load(folder / _INFERENCE_FILE) as arrays:
            keep = arrays["keep"]
            moments = Moments(arrays["scales"], arrays["mean"], arrays["covariance"])
        # The kernel checks no bounds, so they are checked here.
        expected_shape = (len(vocabulary), len(moments.mean))
        if table.dtype != np.float16 or table.shape != expected_shape or len(keep) != len(table):
            raise ValueError("its n-gram table does not fit its vocabulary")
        if small is None and _has_lost_rows(table, vocabulary.counts):
            raise ValueError(f"{folder.name}/{_TABLE_FILE} has rows of zeros")
        return cls(vocabulary, table, keep, settings, threads, moments, small)


def _has_lost_rows(table: np.ndarray, counts: np.ndarray) -> bool:
    """Look for rows of zeros, which a broken copy leaves. No trained n-gram has one, as each starts at random."""
    is_zero = table.view(np.uint16).max(axis=1) == 0
    return bool(np.any(is_zero & (counts > 0)))


def _cut_epochs(trainer: Trainer, steps_done: int, affordable: float) -> None:
    """Shorten the run to the ``affordable`` epochs, but let it finish the epoch that its next step belongs to."""
    fewest = steps_done // trainer.steps_per_epoch + 1
    trainer.epochs = int(min(max(affordable, fewest), trainer.epochs))
