"""The two tables of vectors: all that training changes."""

from __future__ import annotations

import logging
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

_DOT_START = 0.1  # the length of a row before training; under the cosine it is 1


def padded(dimensions: int) -> int:
    """A row's width: whole registers, with zeros beyond the dimensions."""
    return -(-dimensions // LANES) * LANES


@dataclass(frozen=True, eq=False)
class Tables:
    """Arrays for the kernel, or tensors for the batched trainer."""

    documents: Any  # float32
    ngrams: Any  # float16, which halves both the memory and the time to fetch a row

    @staticmethod
    def bytes_needed(documents: int, ngrams: int, dimensions: int) -> int:
        return (4 * documents + 2 * ngrams) * padded(dimensions)

    @classmethod
    def zeros(cls, documents: int, ngrams: int, dimensions: int) -> Tables:
        """Takes no memory until it is written."""
        width = padded(dimensions)
        return cls(_aligned((documents, width), np.float32), _aligned((ngrams, width), np.float16))

    def randomize(self, settings: VectorSettings) -> Tables:
        length = 1.0 if settings.cosine else _DOT_START
        seeds = np.random.default_rng(settings.seed).integers(2**62, size=2).tolist()
        kernel.randomize(self.documents, settings.dimensions, length, seeds[0])
        kernel.randomize(self.ngrams.view(np.uint16)[RESERVED:], settings.dimensions, length, seeds[1])
        return self


def in_gigabytes(size: int) -> str:
    return f"{size / 1e9:.2f} GB" if size >= 1e7 else "under 0.01 GB"


def announce_memory(items: Ragged, ngrams: int, dimensions: int) -> None:
    """Says what training will take, before it takes it, and refuses what the machine cannot hold."""
    needed = Tables.bytes_needed(len(items), ngrams, dimensions) + 4 * len(items.ids) + 64 * ngrams
    what = f"{len(items):,} texts and {ngrams - RESERVED:,} n-grams at {dimensions} dimensions"
    log.info("%s need %s of memory", what, in_gigabytes(needed))
    if hasattr(os, "sysconf") and needed > (total := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise NbmlmError(
            f"{what} need {in_gigabytes(needed)} of memory, and this machine has {in_gigabytes(total)}. "
            "Lower the dimensions, or raise the minimum count."
        )


def _aligned(shape: tuple[int, int], dtype: type) -> np.ndarray:
    """Zeros that start on a cache line. numpy's allocator asks for huge pages, which numba's does not."""
    size = shape[0] * shape[1] * np.dtype(dtype).itemsize
    room = np.zeros(size + 64, np.uint8)
    skip = -room.ctypes.data % 64
    return room[skip : skip + size].view(dtype).reshape(shape)
