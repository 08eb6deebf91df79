"""Trained n-gram vectors, with all that it takes to embed new texts."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nbmlm_fairseq.tokens.ngrams import FILE_NAME, NgramVocabulary
from nbmlm_fairseq.vectors.inference import Embedder, Moments
from nbmlm_fairseq.vectors.settings import VectorSettings

MOST_BYTES = 100_000_000  # a table that takes no more in half precision is left as it is
_LARGEST_STEP = 127

SETTINGS_FILE = "settings.json"
_TABLE_FILE = "table.npy"
_INFERENCE_FILE = "inference.npz"
_TEXTS_AT_ONCE = 2048
_COMPACT_TABLE_FILE = "compact_table.npz"


class CompactTable(NamedTuple):
    """A large n-gram table made small, by keeping only the rows that count, in eight bits."""

    ids: np.ndarray  # of the n-grams whose rows are kept, in rising order
    steps: np.ndarray  # int8, with a row for each of those
    step_sizes: np.ndarray  # a row of the table is its steps times its step size

    @classmethod
    def of(cls, table: np.ndarray, importance: np.ndarray) -> CompactTable:
        """Keep as many of the most important rows as fit in ``MOST_BYTES``."""
        ids = np.sort(np.argsort(-importance, kind="stable")[: MOST_BYTES // table.shape[1]])
        rows = table[ids].astype(np.float32)
        step_sizes = np.maximum(np.abs(rows).max(axis=1), 1e-12) / _LARGEST_STEP
        rows /= step_sizes[:, None]
        return cls(ids.astype(np.int32), rows.round().astype(np.int8), step_sizes)

    def expanded(self, size: int) -> np.ndarray:
        """Return a float16 table of ``size`` rows, with zeros in those that were not kept."""
        table = np.zeros((size, self.steps.shape[1]), np.float16)
        table[self.ids] = self.steps * self.step_sizes[:, None]
        return table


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

    @cached_property
    def embed_items(self) -> Embedder:
        """The function that infers vectors from rows of n-gram ids."""
        return Embedder(self.ngrams, self.vocabulary.counts, self.keep, self.settings, self.threads, self.moments)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Return a float32 row for each text. A text with no known n-gram gets zeros."""
        vectors = np.empty((len(texts), self.settings.dimensions), np.float32)
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            some = slice(start, start + _TEXTS_AT_ONCE)
            vectors[some] = self.embed_items(self.vocabulary.encode(texts[some]))
        return vectors

    def with_keep(self, keep: np.ndarray) -> VectorModel:
        """Return a model that shares this table, and weighs the n-grams by other sub-sampling probabilities."""
        return replace(self, keep=keep, moments=self.embed_items.moments)

    def made_small(self) -> VectorModel:
        """Return a model whose table is pruned and quantised, if it is large. The pruned n-grams get no weight."""
        if self.ngrams.nbytes <= MOST_BYTES:
            return self
        whole = self.embed_items
        small = CompactTable.of(self.ngrams, importance=self.vocabulary.counts * whole.weights)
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
