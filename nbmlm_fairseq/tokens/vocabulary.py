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
_NUMBERED_PREFIX = "gpt2-"  # begins the hash of a numbered vocabulary
_HASH_DIGITS = 16


@dataclass(frozen=True)
class Specials:
    """The ids of the tokens that are not text. The defaults are those of a stock fairseq dictionary."""

    bos: int = 0
    pad: int = 1
    eos: int = 2
    unk: int = 3
    mask: int | None = None
    others: Sequence[int] = ()

    @property
    def ids(self) -> list[int]:
        """All of them, each once, in rising order."""
        ids = {self.bos, self.pad, self.eos, self.unk, *self.others}
        if self.mask is not None:
            ids.add(self.mask)
        return sorted(ids)

    @property
    def in_fairseq_order(self) -> bool:
        return (self.bos, self.pad, self.eos, self.unk) == (0, 1, 2, 3)

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "others": list(self.others)}


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The tokens of a tokenizer or of a fairseq dictionary."""

    symbols: Sequence[str]  # by id
    specials: Specials
    name: str  # where it came from, for messages

    def __len__(self) -> int:
        return len(self.symbols)

    @cached_property
    def is_special(self) -> np.ndarray:
        """A flag for each id."""
        flags = np.zeros(len(self), bool)
        flags[self.specials.ids] = True
        return flags

    @cached_property
    def numbered(self) -> bool:
        """Whether tokens are spelled as GPT-2's numbers, as in official RoBERTa's dict.txt."""
        first_tokens = self.symbols[len(FAIRSEQ_SPECIALS) :][:100]
        return sum(symbol.isdecimal() for symbol in first_tokens) > 0.9 * len(first_tokens)

    @cached_property
    def hash(self) -> str:
        """A digest of the symbols and their order, which tables and checkpoints record."""
        spelled = one_line("\0".join(self.symbols)).encode()
        digest = hashlib.sha256(spelled).hexdigest()[:_HASH_DIGITS]
        return _NUMBERED_PREFIX + digest if self.numbered else digest

    def check(self, what: str, hash_: str | None, size: int) -> None:
        """Refuse ``what``, such as a table or a checkpoint, if its ``hash_`` or ``size`` is of another vocabulary."""
        # The same ids can be spelled as numbers or as text, and then the hashes say nothing.
        hashes_compare = hash_ is not None and hash_.startswith(_NUMBERED_PREFIX) == self.numbered
        matches = hash_ == self.hash if hashes_compare else self._has_size(size)
        if not matches:
            theirs = f"{size:,} tokens, hash {hash_}" if hash_ else f"{size:,} tokens"
            raise NbmlmError(
                f"{what} was made for another dictionary ({theirs}) than "
                f"{self.name} ({len(self):,} tokens, hash {self.hash}). Make both with the same tokenizer."
            )
        if not hashes_compare:
            log.warning("%s has no dictionary hash to compare with %s; only their sizes were checked", what, self.name)

    def _has_size(self, size: int) -> bool:
        """A stock dictionary ends before ``<mask>``, which the task appends, so a last ``<mask>`` need not count."""
        ends_with_mask = self.specials.mask == len(self) - 1
        return size == len(self) or (ends_with_mask and size == len(self) - 1)


def one_line(symbol: str) -> str:
    """Return a symbol with its line breaks escaped, as it stands in a dict.txt."""
    return symbol.replace("\n", "\\n").replace("\r", "\\r")
