"""Cuts spans of a corpus into samples that fit the model."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.vocabulary import Specials

WINDOW = 512  # BERT's and RoBERTa's, with both end tokens
LONG_DOCUMENTS = ("first", "random", "all")


class Windows:
    """Sample ``i`` is ``<s>`` and a span of ``ids``. A span that had to be cut is closed with ``</s>``.

    Of a span that is too long, ``long_documents`` keeps the first window, a random one, or all.
    Spans without text are left out.
    """

    def __init__(
        self, ids: np.ndarray, spans: np.ndarray, specials: Specials, window: int, long_documents: str
    ) -> None:
        if window < 3:
            raise NbmlmError(f"--tokens-per-sample must be at least 3, not {window}: two go to the end tokens.")
        self._ids, self._specials = ids, specials
        self._room = room = window - 2
        self._random = long_documents == "random"

        starts, stops = spans[spans[:, 1] > spans[:, 0]].T
        lengths = stops - starts
        text = lengths - (ids[stops - 1] == specials.eos)
        cut = lengths >= window
        self.spans, self.tokens = len(spans), int(text.sum())
        self.empty = len(spans) - int((text > 0).sum())
        self.too_long = int(cut.sum())
        self.left_out = 0 if long_documents == "all" else int((text - room)[cut].sum())

        pieces = np.where(cut & (long_documents == "all"), -(-text // room), text > 0)
        span = np.repeat(np.arange(len(starts)), pieces)
        skipped = (np.arange(len(span)) - (np.cumsum(pieces) - pieces)[span]) * room
        self._starts = starts[span] + skipped
        self._cut = cut[span]
        self._available = np.where(self._cut, text[span] - skipped, lengths[span])
        self.sizes = np.where(self._cut, np.minimum(self._available, room) + 2, self._available + 1)

    def __len__(self) -> int:
        return len(self.sizes)

    def sample(self, index: int, generator: np.random.Generator) -> np.ndarray:
        start, size, cut = self._starts[index], self.sizes[index], int(self._cut[index])
        if cut and self._random:
            start += generator.integers(self._available[index] - self._room + 1)
        sample = np.full(size, self._specials.eos, np.int64)
        sample[0] = self._specials.bos
        sample[1 : size - cut] = self._ids[start : start + size - cut - 1]
        return sample

    def report(self) -> str:
        parts = [f"{len(self):,} samples"]
        if self.too_long:
            parts.append(
                f"{self.too_long:,} of {self.spans:,} are longer than the window, and {self.left_out:,} tokens "
                f"({self.left_out / self.tokens:.1%}) are left out of an epoch (see --long-documents)"
            )
        if self.empty:
            parts.append(f"{self.empty:,} empty documents are left out")
        return "; ".join(parts)


def document_spans(offsets: np.ndarray) -> np.ndarray:
    return np.stack([offsets[:-1], offsets[1:]], axis=1)


def first_window(item: np.ndarray, specials: Specials, window: int) -> np.ndarray:
    """A stored document as a classifier's input."""
    return np.concatenate([[specials.bos], item[:-1][: window - 2], [specials.eos]])


def padded(samples: Sequence[np.ndarray], pad: int) -> np.ndarray:
    batch = np.full((len(samples), max(map(len, samples))), pad, np.int64)
    for row, sample in enumerate(samples):
        batch[row, : len(sample)] = sample
    return batch
