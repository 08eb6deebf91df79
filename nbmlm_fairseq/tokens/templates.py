"""A template puts a text beside one or more blanks, for a masked language model to fill."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.framing import Framing

TEXT = "{text}"
BLANK = "{blank}"

# The first suits opinions and kinds of question, and the second suits topics.
BUILT_IN = ("{text} This is {blank}.", "Topic: {blank}. {text}")

_LEAST_ROOM = 8  # tokens of text


@dataclass(frozen=True)
class Template:
    words: str

    def __post_init__(self) -> None:
        if not isinstance(self.words, str) or self.words.count(TEXT) != 1 or BLANK not in self.words:
            raise NbmlmError(
                f"The template {self.words!r} must have {TEXT} once, and {BLANK} at least once. "
                f"Write it like {BUILT_IN[0]!r}."
            )

    @property
    def blanks(self) -> int:
        return self.words.count(BLANK)

    def ids(self, tokenize: Callable[[str], Sequence[int]], mask: int, window: int) -> tuple[list[int], list[int]]:
        """Return the ids before the text and those after it. ``window`` holds them, the text and two end tokens.

        A text is tokenized by itself, as a data directory stores it.
        """

        def ids_of(side: str) -> list[int]:
            first, *others = (piece.rstrip(" ") for piece in side.split(BLANK))  # a word's token has its space in it
            ids = list(tokenize(first))
            for piece in others:
                ids += [mask, *tokenize(piece)]
            return ids

        before, after = map(ids_of, self.words.split(TEXT))
        if window - len(before) - len(after) - 2 < _LEAST_ROOM:
            raise NbmlmError(f"The template leaves too few of the model's {window} tokens for a text. Shorten it.")
        return before, after

    def in_framing(self, framing: Framing, mask: int) -> Framing:
        """Return a masked model's framing, with this template in place of any other between its two end tokens."""
        before, after = self.ids(replace(framing, blank=None).ids, mask, framing.window)
        return replace(framing, before=[framing.before[0], *before], after=[*after, framing.after[-1]], blank=mask)
