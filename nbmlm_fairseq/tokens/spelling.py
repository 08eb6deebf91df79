"""How subwords make words: for whole-word masking, and for showing tokens to people."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass

import numpy as np

from nbmlm_fairseq.tokens.vocabulary import Vocabulary

_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {  # byte-level BPE spells each byte as a visible character
    **{chr(byte): byte for byte in _VISIBLE},
    **{chr(256 + n): byte for n, byte in enumerate(sorted(set(range(256)) - set(_VISIBLE)))},
}
_UNSPACED = ((0x0E00, 0x0EFF), (0x3000, 0x9FFF))  # Thai, Lao, kana and Han, where a token is taken as a word


@dataclass(frozen=True, eq=False)
class Spelling:
    """A token continues a word if it ``joins_left`` and the one before it ``joins_right``."""

    pieces: list[bytes]  # each token's text, with the space before it
    joins_left: np.ndarray
    joins_right: np.ndarray

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> Spelling:
        """Tells the convention from the marks on the tokens."""
        symbols = readable_symbols(vocabulary)
        everything = [True] * len(symbols)

        def common(mark: str) -> bool:
            return sum(mark in symbol for symbol in symbols) > len(symbols) / 50

        if common("Ġ") or common("▁"):
            pieces = [_to_bytes(s) for s in symbols] if common("Ġ") else [s.replace("▁", " ").encode() for s in symbols]
            left = [_may_continue(piece) for piece in pieces]
            right = [piece == b" " or _is_letter(piece.decode(errors="replace")[-1:]) for piece in pieces]
        elif common("@@"):
            pieces = [(s.removesuffix("@@") if s.endswith("@@") else s + " ").encode() for s in symbols]
            left, right = everything, [s.endswith("@@") for s in symbols]
        else:
            left, right = [s.startswith("##") and len(s) > 2 for s in symbols], everything
            pieces = [(s[2:] if joins else " " + s).encode() for s, joins in zip(symbols, left, strict=True)]
        plain = ~vocabulary.is_special
        return cls(pieces, np.array(left) & plain, np.array(right) & plain)

    def word_starts(self, ids: np.ndarray) -> np.ndarray:
        starts = np.ones(len(ids), bool)
        starts[1:] = ~(self.joins_right[ids[:-1]] & self.joins_left[ids[1:]])
        return starts

    def text(self, ids: np.ndarray) -> str:
        text = b"".join(self.pieces[i] for i in ids).decode(errors="replace")
        return "".join(character if character.isprintable() else " " for character in text)

    def token(self, id_: int) -> str:
        """One token for a list: a piece from inside a word is marked with a hyphen."""
        inner = self.joins_left[id_] and not self.pieces[id_].endswith(b" ")
        return "-" * int(inner) + (self.text(np.array([id_])).strip() or repr(self.pieces[id_])[1:])


def readable_symbols(vocabulary: Vocabulary) -> list[str]:
    if not vocabulary.numbered:
        return list(vocabulary.symbols)
    from nbmlm_fairseq.tokens.subwords import load_subwords

    gpt2 = {str(i): symbol for i, symbol in enumerate(load_subwords("openai-community/gpt2").vocabulary.symbols)}
    return [gpt2.get(symbol, symbol) for symbol in vocabulary.symbols]


def _to_bytes(symbol: str) -> bytes:
    return bytes(_BYTE_OF[c] for c in symbol) if set(symbol) <= _BYTE_OF.keys() else symbol.encode()


def _is_letter(character: str) -> bool:
    """Part of a character, which decodes as U+FFFD, counts too."""
    return character == "\ufffd" or (bool(character) and unicodedata.category(character)[0] in "LMN")


def _may_continue(piece: bytes) -> bool:
    first = piece.decode(errors="replace")[:1]
    if first == "\ufffd":
        return piece[0] < 0xE2  # from here up, a first byte begins punctuation, Han or an emoji
    return _is_letter(first) and not any(low <= ord(first) <= high for low, high in _UNSPACED)
