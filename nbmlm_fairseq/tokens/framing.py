"""Turns texts into the samples that an encoder predicts from, with the ``tokenizers`` library alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from nbmlm_fairseq.tokens.passages import Passages, TokenEdges, stretches

_MOST_CHARACTERS_A_TOKEN = 40  # a text is cut by this before it is tokenized, so that a huge one costs nothing


@dataclass(frozen=True, eq=False)
class Framing:
    """A sample is the ids ``before``, some tokens of a text, and the ids ``after``."""

    tokenizer_json: str = field(repr=False)
    before: list[int]  # the start token, and any prompt
    after: list[int]
    window: int  # the most tokens in a sample
    by_sentence: bool = False  # how a longer text is cut
    lead: str = ""  # the prompt's last characters, where they share a token with the text, as a space may
    keeps_end: bool = False  # where one window is read of a text, it is the last
    spells_specials: bool = False  # "[SEP]" in a text is plain text
    unknown: int | None = None  # the id of what the tokenizer has no token for
    blank: int | None = None  # the id of a template's blanks, which the text itself may not have

    @property
    def room(self) -> int:
        """The most tokens of text in a sample."""
        return self.window - len(self.before) - len(self.after)

    @property
    def settings(self) -> dict[str, Any]:
        """All but the tokenizer, which has a file of its own."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__ if name != "tokenizer_json"}

    @cached_property
    def tokenizer(self) -> Any:
        """It gives all of a text's tokens, once it is told to add no special ones."""
        from tokenizers import Tokenizer, normalizers  # a model with no encoder does without

        tokenizer = Tokenizer.from_str(self.tokenizer_json)
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = self.spells_specials
        first_steps: list[Any] = [normalizers.Prepend(self.lead)] if self.lead else []
        if self.blank is not None:  # a space at the end of a text would be a token of its own, before the template's
            first_steps.append(normalizers.Strip())
        if first_steps:
            own = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
            tokenizer.normalizer = normalizers.Sequence([*first_steps, *own])
        return tokenizer

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out the tokenizer, which would forget ``encode_special_tokens``."""
        return Framing, (self.tokenizer_json, *self.settings.values())

    def ids(self, text: str) -> list[int]:
        # One text at a time takes no threads, and so works after a fork.
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def offsets(self, text: str) -> np.ndarray:
        """Return a row for each token, with its start and its end in the text."""
        return np.array(self.tokenizer.encode(text, add_special_tokens=False).offsets, np.int64).reshape(-1, 2)

    def windows(self, texts: Sequence[str]) -> Passages[np.ndarray]:
        """Return one sample for each text, of as much as fits."""
        characters = self.window * _MOST_CHARACTERS_A_TOKEN
        if self.keeps_end:
            return Passages.whole([self._sample(self.ids(text[-characters:])[-self.room :]) for text in texts])
        return Passages.whole([self._sample(self.ids(text[:characters])[: self.room]) for text in texts])

    def passages(self, texts: Sequence[str]) -> Passages[np.ndarray]:
        """Return the samples that cover each text. A text that fits the window is one."""
        by_text = (self.ids(text) for text in texts)
        return Passages.joined([[self._sample(ids[piece]) for piece in self._pieces(ids)] for ids in by_text])

    def cut(self, texts: Sequence[str]) -> Passages[str]:
        """Return those passages as strings, for a command that trains on them."""
        by_text = []
        for text in texts:
            encoding = self.tokenizer.encode(text, add_special_tokens=False)
            offsets = encoding.offsets
            cuts = [offsets[piece.start - 1][1] for piece in self._pieces(encoding.ids)[1:]]
            pieces = [text[start:stop].strip() for start, stop in pairwise([0, *cuts, len(text)])]
            by_text.append([piece for piece in pieces if piece] if cuts and any(pieces) else [text])
        return Passages.joined(by_text)

    def has_known_token(self, sample: np.ndarray) -> bool:
        return bool((sample[len(self.before) : len(sample) - len(self.after)] != self.unknown).any())

    def edges(self, token: int) -> TokenEdges:
        if token not in self._edges:
            self._edges[token] = TokenEdges.of(self.tokenizer.decode([token, token], skip_special_tokens=False))
        return self._edges[token]

    @cached_property
    def _edges(self) -> dict[int, TokenEdges]:
        return {}

    def _pieces(self, ids: list[int]) -> list[slice]:
        if len(ids) <= self.room:
            return [slice(0, len(ids))]
        return list(stretches([self.edges(token) for token in ids], self.room, self.by_sentence))

    def _sample(self, ids: list[int]) -> np.ndarray:
        if self.blank in ids:  # some tokenizers have "<mask>" among their plain tokens too
            ids = [token for token in ids if token != self.blank]
        return np.array([*self.before, *ids, *self.after], np.int32)
