"""Cuts spans of a corpus into samples that fit the model."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.ragged import cut_into
from nbmlm_fairseq.tokens.vocabulary import Specials

WINDOW = 512  # BERT's and RoBERTa's, with both end tokens
LONG_DOCUMENTS = ("first", "random", "all")
END_TOKENS = 2  # <s> and </s>


class Windows:
    """The samples of a masked model. A sample is ``<s>`` and a span; a span that had to be cut is closed with ``</s>``.

    Args:
        ids: The stored tokens, end to end.
        spans: A row ``(start, stop)`` for each stretch of ``ids`` that should make a sample. One that holds no text is
            left out.
        specials: The ids of the end tokens.
        window: The most tokens in a sample, with both end tokens.
        long_documents: What is kept of a span that is too long: its "first" window, a "random" one, or "all".

    Attributes:
        sizes: The length of each sample.
        spans, empty, too_long: How many spans were given, hold no text, and do not fit the window.
        tokens, left_out: How many tokens of text the spans hold, and how many of those an epoch does not see.
    """

    def __init__(
        self, ids: np.ndarray, spans: np.ndarray, specials: Specials, window: int, long_documents: str
    ) -> None:
        if window <= END_TOKENS:
            raise NbmlmError(f"--tokens-per-sample must be at least 3, not {window}: two go to the end tokens.")
        room = window - END_TOKENS  # for text
        self._ids = ids
        self._specials = specials
        self._room = room
        self._random = long_documents == "random"

        # These arrays have an entry for each span that holds any token.
        starts, stops = spans.T
        starts, stops = spans[stops > starts].T
        lengths = stops - starts
        ends_with_eos = ids[stops - 1] == specials.eos
        text_lengths = np.where(ends_with_eos, lengths - 1, lengths)
        has_text = text_lengths > 0
        too_long = lengths + 1 > window  # <s> comes on top
        samples = has_text.astype(np.int64)

        self.spans = len(spans)
        self.tokens = int(text_lengths.sum())
        self.empty = len(spans) - int(has_text.sum())
        self.too_long = int(too_long.sum())
        if long_documents == "all":
            samples[too_long] = np.ceil(text_lengths[too_long] / room)
            self.left_out = 0
        else:
            self.left_out = int((text_lengths[too_long] - room).sum())

        # These have an entry for each sample.
        span, number_in_span = cut_into(samples)
        skipped = number_in_span * room
        self._starts = starts[span] + skipped
        self._is_cut = too_long[span]
        self._available = np.where(self._is_cut, text_lengths[span] - skipped, lengths[span])  # from its start on
        self.sizes = np.where(self._is_cut, np.minimum(self._available, room) + END_TOKENS, self._available + 1)

    def __len__(self) -> int:
        return len(self.sizes)

    def sample(self, index: int, generator: np.random.Generator) -> np.ndarray:
        """Return the ids of one sample. The generator is used only to place a random window."""
        start = self._starts[index]
        size = self.sizes[index]
        is_cut = self._is_cut[index]
        if is_cut and self._random:
            start += generator.integers(self._available[index] - self._room + 1)
        copied = size - END_TOKENS if is_cut else size - 1  # a span that is whole brings its own ending
        sample = np.full(size, self._specials.eos, np.int64)
        sample[0] = self._specials.bos
        sample[1 : 1 + copied] = self._ids[start : start + copied]
        return sample

    def report(self) -> str:
        """Return a line for the log, with the number of samples and what was left out."""
        clauses = [f"{len(self):,} samples"]
        if self.too_long:
            clauses.append(
                f"{self.too_long:,} of {self.spans:,} are longer than the window, and {self.left_out:,} tokens "
                f"({self.left_out / self.tokens:.1%}) are left out of an epoch (see --long-documents)"
            )
        if self.empty:
            clauses.append(f"{self.empty:,} empty documents are left out")
        return "; ".join(clauses)


def document_spans(offsets: np.ndarray) -> np.ndarray:
    """Return the span ``(start, stop)`` of each whole document."""
    return np.stack([offsets[:-1], offsets[1:]], axis=1)


def first_window(item: np.ndarray, specials: Specials, window: int) -> np.ndarray:
    """Return a classifier's input: as much of a stored document as fits between the two end tokens."""
    text = item[:-1]  # a stored document ends with </s>
    return np.concatenate([[specials.bos], text[: window - END_TOKENS], [specials.eos]])


def padded(samples: Sequence[np.ndarray], pad: int) -> np.ndarray:
    """Return the samples as the rows of one array, filled up on the right with the id ``pad``."""
    batch = np.full((len(samples), max(map(len, samples))), pad, np.int64)
    for row, sample in enumerate(samples):
        batch[row, : len(sample)] = sample
    return batch
