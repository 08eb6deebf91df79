"""The two tables of vectors: all that training changes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nbmlm_fairseq.tokens.ngrams import RESERVED
from nbmlm_fairseq.vectors import kernel
from nbmlm_fairseq.vectors.settings import VectorSettings
from nbmlm_fairseq.vectors.simd import LANES

_DOT_START = 0.1  # the length of a row before training; under the cosine it is 1


def padded(dimensions: int) -> int:
    """A row's width: whole registers, with zeros beyond the dimensions."""
    return -(-dimensions // LANES) * LANES


@dataclass(frozen=True, eq=False)
class Tables:
    documents: np.ndarray  # float32
    ngrams: np.ndarray  # float16, which halves both the memory and the time to fetch a row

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


def _aligned(shape: tuple[int, int], dtype: type) -> np.ndarray:
    """Zeros that start on a cache line. numpy's allocator asks for huge pages, which numba's does not."""
    size = shape[0] * shape[1] * np.dtype(dtype).itemsize
    room = np.zeros(size + 64, np.uint8)
    skip = -room.ctypes.data % 64
    return room[skip : skip + size].view(dtype).reshape(shape)
