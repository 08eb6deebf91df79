"""How subwords make words: for whole-word masking, and for showing tokens to people."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass

import numpy as np

from nbmlm_fairseq.tokens.vocabulary import Vocabulary

# Byte-level BPE spells a visible byte as itself, and the others as the characters from 256 up.
_VISIBLE_BYTES = [*range(33, 127), *range(161, 173), *range(174, 256)]
_OTHER_BYTES = sorted(set(range(256)) - set(_VISIBLE_BYTES))
_BYTE_OF = {chr(byte): byte for byte in _VISIBLE_BYTES} | {chr(n): byte for n, byte in enumerate(_OTHER_BYTES, 256)}

# Each convention's mark.
_BYTE_LEVEL_SPACE = "Ġ"
_SENTENCEPIECE_SPACE = "▁"
_GOES_ON = "@@"  # subword-nmt puts it after a token that does not end its word
_CONTINUES = "##"  # WordPiece puts it before a token that does not begin its word

_UNSPACED = ((0x0E00, 0x0EFF), (0x3000, 0x9FFF))  # Thai, Lao, kana and Han, where a token is taken as a word
_BROKEN_CHARACTER = "\ufffd"  # what some of a character's bytes decode as
_FIRST_BYTE_OF_SYMBOLS = 0xE2  # in UTF-8, a first byte from here up begins punctuation, Han or an emoji


@dataclass(frozen=True, eq=False)
class Spelling:
    """A token continues a word if it ``joins_left`` and the one before it ``joins_right``. All fields go by id."""

    pieces: list[bytes]  # each token's text, with the space that belongs to it
    joins_left: np.ndarray
    joins_right: np.ndarray

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> Spelling:
        """Return the spelling of a vocabulary, whose convention is told from the marks on its tokens."""
        symbols = readable_symbols(vocabulary)
        if _is_common(_BYTE_LEVEL_SPACE, symbols):
            spelling = _with_leading_spaces([_to_bytes(symbol) for symbol in symbols])
        elif _is_common(_SENTENCEPIECE_SPACE, symbols):
            spelling = _with_leading_spaces([symbol.replace(_SENTENCEPIECE_SPACE, " ").encode() for symbol in symbols])
        elif _is_common(_GOES_ON, symbols):
            spelling = _subword_nmt(symbols)
        else:  # a vocabulary of whole words is WordPiece with no marks
            spelling = _wordpiece(symbols)
        is_text = ~vocabulary.is_special
        return cls(spelling.pieces, spelling.joins_left & is_text, spelling.joins_right & is_text)

    def word_starts(self, ids: np.ndarray) -> np.ndarray:
        """Return, for each position, whether a word begins there."""
        starts = np.ones(len(ids), bool)
        starts[1:] = ~(self.joins_right[ids[:-1]] & self.joins_left[ids[1:]])
        return starts

    def text(self, ids: np.ndarray) -> str:
        """Return the text of some tokens, with a space for each character that cannot be printed."""
        text = b"".join(self.pieces[i] for i in ids).decode(errors="replace")
        return "".join(character if character.isprintable() else " " for character in text)

    def token(self, id_: int) -> str:
        """Return one token as it is shown in a list. A piece from inside a word begins with a hyphen."""
        piece = self.pieces[id_]
        shown = self.text(np.array([id_])).strip()
        if not shown:  # white space is shown in quotes
            shown = repr(piece).removeprefix("b")
        inside_a_word = self.joins_left[id_] and not piece.endswith(b" ")
        return f"-{shown}" if inside_a_word else shown


def readable_symbols(vocabulary: Vocabulary) -> list[str]:
    """Return the symbols, with GPT-2's own tokens in place of its numbers where the vocabulary is numbered."""
    if not vocabulary.numbered:
        return list(vocabulary.symbols)
    from nbmlm_fairseq.tokens.subwords import load_subwords

    gpt2_symbols = load_subwords("openai-community/gpt2").vocabulary.symbols
    by_number = {str(number): symbol for number, symbol in enumerate(gpt2_symbols)}
    return [by_number.get(symbol, symbol) for symbol in vocabulary.symbols]


def _is_common(mark: str, symbols: list[str]) -> bool:
    """Return whether more than one symbol in fifty holds the mark."""
    return sum(mark in symbol for symbol in symbols) > len(symbols) / 50


def _with_leading_spaces(pieces: list[bytes]) -> Spelling:
    """Spell tokens that carry the space before them. Letters join letters, and a lone space joins what follows."""
    joins_left = [_may_continue(piece) for piece in pieces]
    joins_right = [piece == b" " or _is_letter(piece.decode(errors="replace")[-1:]) for piece in pieces]
    return Spelling(pieces, np.array(joins_left), np.array(joins_right))


def _subword_nmt(symbols: list[str]) -> Spelling:
    pieces = []
    joins_right = []
    for symbol in symbols:
        goes_on = symbol.endswith(_GOES_ON)
        text = symbol.removesuffix(_GOES_ON) if goes_on else f"{symbol} "
        pieces.append(text.encode())
        joins_right.append(goes_on)
    return Spelling(pieces, np.ones(len(symbols), bool), np.array(joins_right))


def _wordpiece(symbols: list[str]) -> Spelling:
    pieces = []
    joins_left = []
    for symbol in symbols:
        continues = symbol.startswith(_CONTINUES) and symbol != _CONTINUES
        text = symbol.removeprefix(_CONTINUES) if continues else f" {symbol}"
        pieces.append(text.encode())
        joins_left.append(continues)
    return Spelling(pieces, np.array(joins_left), np.ones(len(symbols), bool))


def _to_bytes(symbol: str) -> bytes:
    """Return the bytes that a symbol of byte-level BPE stands for. A token that was added later is plain text."""
    if set(symbol) <= _BYTE_OF.keys():
        return bytes(_BYTE_OF[character] for character in symbol)
    return symbol.encode()


def _is_letter(character: str) -> bool:
    """Return whether a character can stand in a word: a letter, a combining mark, a digit, or a broken character."""
    if not character:
        return False
    return character == _BROKEN_CHARACTER or unicodedata.category(character).startswith(("L", "M", "N"))


def _may_continue(piece: bytes) -> bool:
    """Return whether a token begins in a way that can continue a word."""
    first = piece.decode(errors="replace")[:1]
    if first == _BROKEN_CHARACTER:
        return piece[0] < _FIRST_BYTE_OF_SYMBOLS
    return _is_letter(first) and not any(low <= ord(first) <= high for low, high in _UNSPACED)
