"""What each id stands for, and whether two sets of ids are the same."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

FAIRSEQ_SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")  # ids 0 to 3 of every stock dictionary
FAIRSEQ_MASK = "<mask>"
_NUMBERED = "gpt2-"


@dataclass(frozen=True)
class Specials:
    bos: int = 0
    pad: int = 1
    eos: int = 2
    unk: int = 3
    mask: int | None = None
    others: Sequence[int] = ()

    @property
    def ids(self) -> list[int]:
        named = {self.bos, self.pad, self.eos, self.unk, *self.others}
        return sorted(named if self.mask is None else named | {self.mask})

    @property
    def in_fairseq_order(self) -> bool:
        return (self.bos, self.pad, self.eos, self.unk) == (0, 1, 2, 3)

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "others": list(self.others)}


@dataclass(frozen=True, eq=False)
class Vocabulary:
    symbols: Sequence[str]
    specials: Specials
    name: str  # where it came from, for messages

    def __len__(self) -> int:
        return len(self.symbols)

    @cached_property
    def is_special(self) -> np.ndarray:
        flags = np.zeros(len(self), bool)
        flags[self.specials.ids] = True
        return flags

    @cached_property
    def numbered(self) -> bool:
        """Whether tokens are spelled as GPT-2's numbers, as in official RoBERTa's dict.txt."""
        return sum(symbol.isdecimal() for symbol in self.symbols[4:104]) > 0.9 * len(self.symbols[4:104])

    @cached_property
    def hash(self) -> str:
        spelled = one_line("\0".join(self.symbols)).encode()
        return _NUMBERED * self.numbered + hashlib.sha256(spelled).hexdigest()[:16]

    def check(self, what: str, hash_: str | None, size: int) -> None:
        """Refuses ``what`` (a table, a checkpoint) if it was made for other ids."""
        # The same ids can be spelled as numbers or as text, and then the hashes say nothing.
        comparable = hash_ is not None and hash_.startswith(_NUMBERED) == self.numbered
        # Stock dictionaries end before <mask>, which the task appends.
        sizes = (len(self), len(self) - (self.specials.mask == len(self) - 1))
        if (hash_ != self.hash) if comparable else (size not in sizes):
            raise NbmlmError(
                f"{what} was made for another dictionary ({size:,} tokens{f', hash {hash_}' if hash_ else ''}) than "
                f"{self.name} ({len(self):,} tokens, hash {self.hash}). Make both with the same tokenizer."
            )
        if not comparable:
            log.warning("%s has no dictionary hash to compare with %s; only their sizes were checked", what, self.name)


def one_line(symbol: str) -> str:
    """A symbol as it can stand in a dict.txt."""
    return symbol.replace("\n", "\\n").replace("\r", "\\r")
