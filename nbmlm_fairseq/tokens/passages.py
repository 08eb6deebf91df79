"""Lets a transformer read a text that is longer than its window: it is cut into passages, whose logits are pooled.

In training, each passage has the label of its text. Those that say nothing of it learn to give neutral logits.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np

from nbmlm_fairseq.tokens.ragged import offsets_of

_SENTENCE_END = re.compile(r"""[.!?\u2026\u061f\u0964]["')\]\u201d]*(?=\s|<br)|[\u3002\uff01\uff1f\n]""")
_SHORTEST_SENTENCE = 4  # tokens; a shorter one, such as "Mr.", is joined to the next
_LONGEST_SENTENCE = 64  # tokens; a longer one is cut
_MARGIN = 2  # tokens, as a passage may be tokenized a little differently by itself

# A cut's flaw is its distance from the middle, as a share of the length, plus this unless it is between sentences.
_FLAW_BETWEEN_WORDS = 0.4
_FLAW_INSIDE_A_WORD = 0.5


@dataclass(frozen=True, eq=False)
class Passages:
    """The passages of some texts, in order. Every text has at least one."""

    texts: list[str]
    counts: np.ndarray  # by text

    @classmethod
    def whole(cls, texts: Sequence[str]) -> Passages:
        return cls(list(texts), np.ones(len(texts), np.int64))

    @property
    def owners(self) -> np.ndarray:
        """The row of each passage's text."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Turn a row for each passage into a row for each text."""
        return self._sums(values) / self.counts[:, None].astype(values.dtype)

    def pooled(self, logits: np.ndarray, neutral: np.ndarray | None) -> np.ndarray:
        """Return each text's logits. A passage weighs by the square of its departure from the ``neutral`` logits.

        So one telling passage is not drowned by many that say nothing, and its place in the text does not matter.
        """
        if neutral is None or len(self.texts) == len(self.counts):  # each text is one passage
            return logits
        weights = (logits.astype(np.float64) - neutral) ** 2 + 1e-30
        return self._sums(weights * logits) / self._sums(weights)

    def _sums(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, offsets_of(self.counts)[:-1])


Cut = Callable[[Sequence[str]], Passages]


class Cutter:
    """Cuts the texts that have more than ``room`` tokens, and leaves the others whole.

    A model that is fine-tuned finds what matters in a full window. A frozen one averages over its window, so it is
    better off reading ``by_sentence``.
    """

    def __init__(self, backend: Any, room: int, by_sentence: bool = False) -> None:
        self._backend = backend
        self._room = room
        self._by_sentence = by_sentence

    def __call__(self, texts: Sequence[str]) -> Passages:
        by_text = [self._passages(text) for text in texts]
        return Passages(list(chain.from_iterable(by_text)), np.array([len(own) for own in by_text], np.int64))

    @cached_property
    def _tokenizer(self) -> Any:
        """A copy of the ``tokenizers`` back end that cuts nothing off. It is slow to make, and seldom needed."""
        tokenizer = self._backend.from_str(self._backend.to_str())
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    def _passages(self, text: str) -> list[str]:
        if len(text.encode()) < self._room:  # a token takes at least a byte
            return [text]
        ends = np.array([end for _, end in self._tokenizer.encode(text, add_special_tokens=False).offsets])
        if len(ends) <= self._room:
            return [text]

        # A place is the number of tokens before it.
        sentence_places = np.searchsorted(ends, [match.end() for match in _SENTENCE_END.finditer(text)], "right")
        ends_a_word = np.array([True, *(text[end : end + 1].isspace() for end in ends)])
        flaws = np.where(ends_a_word, _FLAW_BETWEEN_WORDS, _FLAW_INSIDE_A_WORD)  # of a cut, by place
        flaws[sentence_places] = 0
        most = max(1, self._room - _MARGIN)
        places = [0, len(ends)]
        if self._by_sentence:
            most = min(most, _LONGEST_SENTENCE)
            places = _spaced_out(sentence_places, len(ends))
        cuts = [cut for start, stop in pairwise(places) for cut in _halved(start, stop, most, flaws)]
        bounds = [0, *ends[np.array(cuts[:-1]) - 1], len(text)]
        return [passage for start, stop in pairwise(bounds) if (passage := text[start:stop].strip())] or [text]


def _spaced_out(places: np.ndarray, last: int) -> list[int]:
    """Return the places from 0 to ``last``, without those that would leave too short a sentence."""
    kept = [0]
    for place in places.tolist():
        if min(place - kept[-1], last - place) >= _SHORTEST_SENTENCE:
            kept.append(place)
    return [*kept, last]


def _halved(start: int, stop: int, most: int, flaws: np.ndarray) -> Iterator[int]:
    """Halve a stretch until no piece has over ``most`` tokens, and yield where each ends.

    A cut goes near the middle: best between sentences, and else between words.
    """
    if stop - start <= most:
        yield stop
        return
    places = np.arange(start + 1, stop)
    off_centre = np.abs((places - start) / (stop - start) - 0.5)
    cut = int(places[np.argmin(off_centre + flaws[places])])
    yield from _halved(start, cut, most, flaws)
    yield from _halved(cut, stop, most, flaws)
