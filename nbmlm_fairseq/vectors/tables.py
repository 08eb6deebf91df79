"""The two tables of vectors: all that training changes."""

from __future__ import annotations

import logging
import math
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.ngrams import RESERVED
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.vectors import kernel
from nbmlm_fairseq.vectors.settings import VectorSettings
from nbmlm_fairseq.vectors.simd import LANES

log = logging.getLogger(__name__)

_DOT_START = 0.1  # the length of a row before training under the dot product; under the cosine it is 1
_CACHE_LINE = 64  # bytes
_BYTES_AN_OCCURRENCE = 4  # its id
_BYTES_AN_NGRAM = 64  # besides its row: about what its count, weights and key take


def padded(dimensions: int) -> int:
    """Return the width of a row. It fills whole registers, with zeros beyond the dimensions."""
    return math.ceil(dimensions / LANES) * LANES


@dataclass(frozen=True, eq=False)
class Tables:
    """A row for each document, and one for each n-gram. They are arrays for the kernel, or tensors for torch."""

    documents: Any  # float32
    ngrams: Any  # float16, which halves both the memory and the time to fetch a row

    @staticmethod
    def bytes_needed(documents: int, ngrams: int, dimensions: int) -> int:
        """Return the size of tables with that many rows."""
        return (4 * documents + 2 * ngrams) * padded(dimensions)

    @classmethod
    def zeros(cls, documents: int, ngrams: int, dimensions: int) -> Tables:
        """Return tables of zeros with that many rows. They take no memory until they are written."""
        width = padded(dimensions)
        return cls(_aligned((documents, width), np.float32), _aligned((ngrams, width), np.float16))

    def randomize(self, settings: VectorSettings) -> Tables:
        """Give every row its seeded start, and return the tables. The reserved n-grams' rows stay zero."""
        length = 1.0 if settings.cosine else _DOT_START
        document_seed, ngram_seed = np.random.default_rng(settings.seed).integers(2**62, size=2).tolist()
        kernel.randomize(self.documents, settings.dimensions, length, document_seed)
        kernel.randomize(self.ngrams.view(np.uint16)[RESERVED:], settings.dimensions, length, ngram_seed)
        return self


def in_gigabytes(size: int) -> str:
    """Spell a number of bytes for a message."""
    return f"{size / 1e9:.2f} GB" if size >= 1e7 else "under 0.01 GB"


def announce_memory(items: Ragged, ngrams: int, dimensions: int) -> None:
    """Say how much memory training will take, before it takes it, and refuse what the machine cannot hold."""
    needed = Tables.bytes_needed(len(items), ngrams, dimensions)
    needed += _BYTES_AN_OCCURRENCE * len(items.ids) + _BYTES_AN_NGRAM * ngrams
    what = f"{len(items):,} texts and {ngrams - RESERVED:,} n-grams at {dimensions} dimensions"
    log.info("%s need %s of memory", what, in_gigabytes(needed))
    if not hasattr(os, "sysconf"):  # as on Windows
        return
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > total:
        raise NbmlmError(
            f"{what} need {in_gigabytes(needed)} of memory, and this machine has {in_gigabytes(total)}. "
            "Lower the dimensions, or raise the minimum count."
        )


def _aligned(shape: tuple[int, int], dtype: type) -> np.ndarray:
    """Return zeros that start on a cache line. numpy's allocator asks for huge pages, which numba's does not."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.zeros(size + _CACHE_LINE, np.uint8)
    skip = -room.ctypes.data % _CACHE_LINE
    return room[skip : skip + size].view(dtype).reshape(shape)
