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
from nbmlm_fairseq.vectors.rows import SmallTable, WholeTable
from nbmlm_fairseq.vectors.settings import VectorSettings
from nbmlm_fairseq.vectors.shrinking import shrunk

SETTINGS_FILE = "settings.json"
_TABLE_FILE = "table.npy"
_SMALL_TABLE_FILE = "small_table.npz"
_COMPACT_TABLE_FILE = "compact_table.npz"
_INFERENCE_FILE = "inference.npz"
_TEXTS_AT_ONCE = 2048
_DOES_NOT_FIT = "its n-gram table does not fit its vocabulary"


class CompactTable(NamedTuple):
    """How format version 2 stored a large table: only the rows that count most, in eight bits."""

    ids: np.ndarray  # of the n-grams whose rows are kept, in rising order
    steps: np.ndarray  # int8, with a row for each of those
    step_sizes: np.ndarray  # a row of the table is its steps times its step size

    def expanded(self, size: int) -> np.ndarray:
        """Return a float16 table of ``size`` rows, with zeros in those that were not kept."""
        table = np.zeros((size, self.steps.shape[1]), np.float16)
        table[self.ids] = self.steps * self.step_sizes[:, None]
        return table


@dataclass(frozen=True, eq=False)
class VectorModel:
    """The trained n-gram table. The documents' own table is not kept, as every vector is inferred."""

    vocabulary: NgramVocabulary
    ngrams: np.ndarray | SmallTable  # float16 where it is whole, with a row for each id of the vocabulary
    keep: np.ndarray  # by n-gram: the probability that sub-sampling keeps it
    settings: VectorSettings
    threads: int = 0
    moments: Moments | None = None  # they follow from the table, but take seconds to compute
    compact: CompactTable | None = None  # where the table was stored so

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
        """Return a model whose table takes far less room, and which infers faster. This one's must be whole."""
        assert isinstance(self.ngrams, np.ndarray)
        table, moments = shrunk(WholeTable(self.ngrams), self.embed_items.moments)
        return replace(self, ngrams=table, moments=moments, compact=None)

    def save(self, folder: Path) -> None:
        """Write the model's files into a folder that exists."""
        self.vocabulary.save(folder / FILE_NAME)
        if isinstance(self.ngrams, SmallTable):
            np.savez(folder / _SMALL_TABLE_FILE, **self.ngrams._asdict())
        elif self.compact is None:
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
        settings = VectorSettings(**json.loads((folder / SETTINGS_FILE).read_bytes()))
        with np.load(folder / _INFERENCE_FILE) as arrays:
            keep = arrays["keep"]
            moments = Moments(arrays["scales"], arrays["mean"], arrays["covariance"])
        table: np.ndarray | SmallTable
        compact = None
        if (folder / _SMALL_TABLE_FILE).exists():
            with np.load(folder / _SMALL_TABLE_FILE) as arrays:
                table = SmallTable(**arrays)
        elif (folder / _COMPACT_TABLE_FILE).exists():
            with np.load(folder / _COMPACT_TABLE_FILE) as arrays:
                compact = CompactTable(**arrays)
            table = compact.expanded(len(vocabulary))
        else:
            table = _load_whole_table(folder, vocabulary.counts)
        if table.shape != (len(vocabulary), len(moments.mean)) or len(keep) != len(vocabulary):
            raise ValueError(_DOES_NOT_FIT)
        return cls(vocabulary, table, keep, settings, threads, moments, compact)


def _load_whole_table(folder: Path, counts: np.ndarray) -> np.ndarray:
    """Refuse rows of zeros, which a broken copy leaves. No trained n-gram has one, as each starts at random."""
    table = np.load(folder / _TABLE_FILE)
    if table.dtype != np.float16 or len(table) != len(counts):
        raise ValueError(_DOES_NOT_FIT)
    is_zero = table.view(np.uint16).max(axis=1) == 0
    if np.any(is_zero & (counts > 0)):
        raise ValueError(f"{folder.name}/{_TABLE_FILE} has rows of zeros")
    return table
