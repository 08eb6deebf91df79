"""Lets a transformer read a text that is longer than its window: it is cut into passages, whose logits are pooled.

In training, each passage has the label of its text. Those that say nothing of it learn to give neutral logits.
An exported classifier does the same inside its graph, in ``exports/classifier.onnxtxt``. Change the two together.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Generic, NamedTuple, TypeVar

import numpy as np

SHORTEST_SENTENCE = 4  # tokens; a shorter one, such as "Mr.", is joined to the next
LONGEST_SENTENCE = 64  # tokens; a longer one is cut

# A cut's flaw is in tenths of a passage's length: that is how far it is moved to fall between sentences instead.
_FLAW_BETWEEN_WORDS = 8
_FLAW_INSIDE_A_WORD = 10
_STOPS = tuple(".!?\u2026\u061f\u0964")  # these end a sentence if a new word follows
_FULL_STOPS = tuple("\u3002\uff01\uff1f")  # and these, like a line break, whatever follows

Item = TypeVar("Item", str, np.ndarray)


@dataclass(frozen=True, eq=False)
class Passages(Generic[Item]):
    """The passages of some texts, in order, as strings or as a model's samples. Every text has at least one."""

    items: list[Item]
    counts: np.ndarray  # by text

    @classmethod
    def whole(cls, items: Sequence[Item]) -> Passages[Item]:
        return cls(list(items), np.ones(len(items), np.int64))

    @classmethod
    def joined(cls, by_text: Sequence[Sequence[Item]]) -> Passages[Item]:
        return cls(list(chain.from_iterable(by_text)), np.array([len(own) for own in by_text], np.int64))

    @property
    def owners(self) -> np.ndarray:
        """The row of each passage's text."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Turn a row for each passage into a row for each text."""
        return self._sums(values) / self.counts[:, None].astype(values.dtype)

    def pooled(self, logits: np.ndarray, neutral: np.ndarray | None) -> np.ndarray:
        """Turn the logits of each passage into those of each text."""
        if len(self.items) == len(self.counts):  # each text is one passage
            return logits
        return self._sums(self.shares(logits, neutral) * logits)

    def shares(self, logits: np.ndarray, neutral: np.ndarray | None) -> np.ndarray:
        """Return each passage's share in its text's logits. It goes by the square of its departure from ``neutral``.

        So one telling passage is not drowned by many that say nothing, and its place in the text does not matter.
        """
        weights = (logits.astype(np.float64) - (0 if neutral is None else neutral)) ** 2 + 1e-30
        return weights / self._sums(weights)[self.owners]

    def _sums(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, np.cumsum(self.counts) - self.counts)


Cut = Callable[[Sequence[str]], Passages[str]]


class TokenEdges(NamedTuple):
    """The flaw of a cut between two tokens is the second's ``flaw`` less the first's ``relief``, or else zero."""

    flaw: int
    relief: int

    @classmethod
    def of(cls, spelled_twice: str) -> TokenEdges:
        """Tell the edges from how a tokenizer decodes the token twice in a row, which shows any space before it."""
        begins_a_word = any(map(str.isspace, spelled_twice))
        flaw = _FLAW_BETWEEN_WORDS if begins_a_word else _FLAW_INSIDE_A_WORD
        if "\n" in spelled_twice or spelled_twice.endswith(_FULL_STOPS):
            return cls(flaw, _FLAW_INSIDE_A_WORD)
        ends_with_a_stop = spelled_twice.rstrip("\"')]\u201d").endswith(_STOPS)
        return cls(flaw, _FLAW_BETWEEN_WORDS if ends_with_a_stop else 0)


def stretches(edges: Sequence[TokenEdges], room: int, by_sentence: bool) -> Iterator[slice]:
    """Cut a text's tokens into stretches of at most ``room``.

    A model that is fine-tuned finds what matters in a full window. A frozen one averages over its window, so it is
    better off reading ``by_sentence``.
    """
    count = len(edges)
    flaws_before, reliefs = np.array(edges).T
    flaws = np.maximum(flaws_before[1:] - reliefs[:-1], 0)  # of a cut after each token but the last
    latest_end = max(0, count - SHORTEST_SENTENCE) if by_sentence else 0
    sentence_ends = np.append(np.flatnonzero(flaws[:latest_end] == 0) + 1, count)
    most = min(room, LONGEST_SENTENCE) if by_sentence else room
    start = 0
    while start < count:
        stop = int(sentence_ends[np.searchsorted(sentence_ends, min(start + SHORTEST_SENTENCE, count))])
        if stop - start > most:
            even_length = (stop - start) // math.ceil((stop - start) / most)
            off_even = np.abs(np.arange(1, most + 1) - even_length)
            stop = start + 1 + int(np.argmin(10 * off_even + even_length * flaws[start : start + most]))
        yield slice(start, stop)
        start = stop
