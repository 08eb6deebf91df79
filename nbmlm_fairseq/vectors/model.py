"""Trained n-gram vectors, with all that it takes to embed new texts."""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path

import numpy as np

from nbmlm_fairseq.progress import duration, progress
from nbmlm_fairseq.tokens.ngrams import FILE_NAME, NgramVocabulary
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.vectors.inference import Embedder, Moments
from nbmlm_fairseq.vectors.settings import VectorSettings
from nbmlm_fairseq.vectors.tables import Tables
from nbmlm_fairseq.vectors.training import Trainer

log = logging.getLogger(__name__)

SETTINGS_FILE = "settings.json"
_TEXTS_AT_ONCE = 2048
_TIMED_STEPS = 3


@dataclass(frozen=True, eq=False)
class VectorModel:
    vocabulary: NgramVocabulary
    ngrams: np.ndarray
    keep: np.ndarray
    settings: VectorSettings
    threads: int = 0
    moments: Moments | None = None  # they follow from the table, but take seconds

    @classmethod
    def train(
        cls,
        vocabulary: NgramVocabulary,
        trainer: Trainer,
        threads: int = 0,
        seconds: float | None = None,
        quiet: bool = False,
    ) -> VectorModel:
        """The steps that fairseq's loop takes, without it. With ``seconds``, the schedule is cut to fit."""
        settings, keep, start = trainer.settings, trainer.keep, time.monotonic()
        tables = Tables.zeros(trainer.documents, len(keep), settings.dimensions).randomize(settings)
        with progress("Training vectors", "steps", trainer.epochs * trainer.steps_per_epoch) as bar:
            for step in count():
                if step == 1:  # the first one compiles
                    timed = time.monotonic()
                if step == 1 + _TIMED_STEPS:
                    epoch = (time.monotonic() - timed) / _TIMED_STEPS * trainer.steps_per_epoch
                    if seconds is not None:
                        affordable = (seconds - (timed - start)) // epoch
                        trainer.epochs = int(min(max(affordable, step // trainer.steps_per_epoch + 1), trainer.epochs))
                        bar.total = trainer.epochs * trainer.steps_per_epoch
                    if not quiet:
                        log.info(
                            "Vectors: %s. That takes about %s", trainer.describe(), duration(epoch * trainer.epochs)
                        )
                if step == trainer.epochs * trainer.steps_per_epoch:
                    break
                trainer.step(tables, *divmod(step, trainer.steps_per_epoch))
                bar.update()
        return cls(vocabulary, tables.ngrams, keep, settings, threads)

    @cached_property
    def embed_items(self) -> Embedder:
        return Embedder(self.ngrams, self.vocabulary.counts, self.keep, self.settings, self.threads, self.moments)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        vectors = np.empty((len(texts), self.settings.dimensions), np.float32)

        def infer(start: int, items: Ragged) -> None:
            vectors[start : start + len(items)] = self.embed_items(items)

        # Splitting texts holds the interpreter, and inference does not, so they overlap.
        with ThreadPoolExecutor(1) as pool:
            last = None
            for start in range(0, len(texts), _TEXTS_AT_ONCE):
                items = self.vocabulary.encode(texts[start : start + _TEXTS_AT_ONCE])
                if last:
                    last.result()
                last = pool.submit(infer, start, items)
            if last:
                last.result()
        return vectors

    def with_keep(self, keep: np.ndarray) -> VectorModel:
        return replace(self, keep=keep, moments=self.embed_items.moments)

    def save(self, folder: Path) -> None:
        self.vocabulary.save(folder / FILE_NAME)
        np.save(folder / "table.npy", self.ngrams)
        np.savez(folder / "inference.npz", keep=self.keep, **self.embed_items.moments._asdict())
        (folder / SETTINGS_FILE).write_text(json.dumps(asdict(self.settings), indent=2, default=np.generic.item) + "\n")

    @classmethod
    def load(cls, folder: Path, threads: int = 0) -> VectorModel:
        """The table is mapped, so a few texts read a few rows of it."""
        vocabulary, table = NgramVocabulary.load(folder / FILE_NAME), np.asarray(np.load(folder / "table.npy", "r"))
        settings = VectorSettings(**json.loads((folder / SETTINGS_FILE).read_bytes()))
        with np.load(folder / "inference.npz") as arrays:
            keep, moments = arrays["keep"], Moments(*(arrays[name] for name in Moments._fields))
        # The kernel checks no bounds.
        if (
            table.dtype != np.float16
            or not table.shape == (len(vocabulary), len(moments.mean))
            or len(keep) != len(table)
        ):
            raise ValueError("its n-gram table does not fit its vocabulary")
        return cls(vocabulary, table, keep, settings, threads, moments)
