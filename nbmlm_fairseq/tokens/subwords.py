"""Subword tokenizers: a Transformers one, or a bare SentencePiece model.

``Spelling`` says how their subwords make words, for whole-word masking and for showing tokens to people.
"""

from __future__ import annotations

import os
import unicodedata
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.hub import from_pretrained, has_vocabulary
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.vocabulary import FAIRSEQ_MASK, FAIRSEQ_SPECIALS, Specials, Vocabulary, one_line

# The roles of special tokens, each with the symbol that is added to a tokenizer that has no token for it.
_ROLES = dict(zip(("bos", "pad", "eos", "unk", "mask"), (*FAIRSEQ_SPECIALS, FAIRSEQ_MASK), strict=True))
_GPT2_FULL_STOP = 13  # the id of ".", by which GPT-2's own tokenizer is known
_NO_ID = -1  # SentencePiece's id for a role that it has no token for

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


class Subwords(ABC):
    """A subword tokenizer. The ids are its own, and special tokens that it lacks are added after them."""

    vocabulary: Vocabulary

    @abstractmethod
    def _encode(self, texts: list[str]) -> list[list[int]]:
        """Return each text's ids, with no end tokens."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write what ``load_subwords`` reads back."""

    @abstractmethod
    def for_transformers(self) -> Any:
        """Return a Transformers tokenizer with the same ids."""

    def encode(self, texts: list[str]) -> Ragged:
        """Return each text's ids, then the end token. Text that spells a special token never becomes one."""
        specials = self.vocabulary.specials
        items = Ragged.from_rows([[*ids, specials.eos] for ids in self._encode(texts)])
        items.ids[self.vocabulary.is_special[items.ids]] = specials.unk
        last_positions = items.offsets[1:] - 1
        items.ids[last_positions] = specials.eos
        return items


def load_subwords(name: str, workers: int | None = None) -> Subwords:
    """Load a tokenizer from a hub name, a Transformers folder, or a SentencePiece model or the folder that holds it."""
    path = Path(name)
    if path.is_dir() and not any(path.glob("*.json")):
        models = list(path.glob("*.model"))
        if len(models) == 1:
            path = models[0]
    if path.suffix == ".model" and not path.is_dir():
        return _SentencePiece(path, workers)
    if workers:
        os.environ["RAYON_NUM_THREADS"] = str(workers)
    return Pretrained(from_pretrained("AutoTokenizer", name, "tokenizer"), name)


def renumbering(own: Vocabulary, wanted: Vocabulary) -> np.ndarray:
    """Return, for each id of a tokenizer's ``own`` vocabulary, the id in the fairseq dictionary ``wanted``.

    A token that the dictionary lacks becomes its unknown token.
    """
    if wanted.numbered and len(own) == len(wanted) and own.specials.in_fairseq_order:
        return np.arange(len(own))  # the hub's RoBERTa has the order of the official dict.txt
    index = {symbol: i for i, symbol in enumerate(wanted.symbols) if not wanted.is_special[i]}
    is_gpt2 = len(own) > _GPT2_FULL_STOP and own.symbols[_GPT2_FULL_STOP] == "."
    if wanted.numbered and is_gpt2:
        spellings = [str(i) for i in range(len(own))]
    else:
        spellings = [one_line(symbol) for symbol in own.symbols]
    ids = np.array([index.get(spelling, wanted.specials.unk) for spelling in spellings])
    shared_tokens = len(np.unique(ids))
    if shared_tokens < min(len(own), len(wanted)) / 2:
        raise NbmlmError(
            f"{wanted.name} shares few tokens with the tokenizer {own.name}. Give the tokenizer that it was made with."
        )
    for role in ("bos", "pad", "unk", "mask", "eos"):  # the end token last: one token may have several roles
        ids[getattr(own.specials, role)] = getattr(wanted.specials, role)
    return ids


def wrap_for_transformers(backend: Any, vocabulary: Vocabulary) -> Any:
    """Return a ``tokenizers.Tokenizer`` as a Transformers tokenizer that has the vocabulary's special tokens."""
    from tokenizers.processors import TemplateProcessing
    from transformers import PreTrainedTokenizerFast

    tokens = {role: vocabulary.symbols[getattr(vocabulary.specials, role)] for role in _ROLES}
    ends = {tokens["bos"]: vocabulary.specials.bos, tokens["eos"]: vocabulary.specials.eos}
    backend.post_processor = TemplateProcessing([tokens["bos"], "$A", tokens["eos"]], special_tokens=list(ends.items()))
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        model_input_names=["input_ids", "attention_mask"],
        **{f"{role}_token": token for role, token in tokens.items()},
    )


class Pretrained(Subwords):
    """A fast Transformers tokenizer. Messages call it ``name``."""

    def __init__(self, tokenizer: Any, name: str) -> None:
        if not (hasattr(tokenizer, "backend_tokenizer") and has_vocabulary(tokenizer)):
            raise NbmlmError(f"{name} holds no usable tokenizer. Give a folder with tokenizer.json or a vocabulary.")
        self._tokenizer = tokenizer
        self.vocabulary = _pretrained_vocabulary(tokenizer, name)

        # Encoding uses a copy, so that these settings are not saved with the tokenizer.
        backend = tokenizer.backend_tokenizer
        self._backend = backend.from_str(backend.to_str())
        self._backend.no_truncation()
        self._backend.no_padding()
        self._backend.encode_special_tokens = True  # that is, read "<mask>" as plain text

    def _encode(self, texts: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._backend.encode_batch_fast(texts, add_special_tokens=False)]

    def save(self, folder: Path) -> None:
        self._tokenizer.save_pretrained(folder)

    def for_transformers(self) -> Any:
        specials = self.vocabulary.specials
        if self._tokenizer("").input_ids == [specials.bos, specials.eos]:
            return self._tokenizer
        # Our samples have both end tokens, which this tokenizer would not add.
        return wrap_for_transformers(self._backend.from_str(self._backend.to_str()), self.vocabulary)


def _pretrained_vocabulary(tokenizer: Any, name: str) -> Vocabulary:
    """Return a Transformers tokenizer's vocabulary, after adding to the tokenizer the special tokens that it lacks."""
    tokens = {role: getattr(tokenizer, f"{role}_token") for role in _ROLES}
    tokens["bos"] = tokenizer.cls_token or tokens["bos"]
    tokens["eos"] = tokenizer.sep_token or tokens["eos"]
    missing = {role: symbol for role, symbol in _ROLES.items() if not tokens[role]}
    tokenizer.add_special_tokens({f"{role}_token": symbol for role, symbol in missing.items()})
    tokens.update(missing)

    index = tokenizer.get_vocab()
    ids = {role: index[token] for role, token in tokens.items()}
    special_ids = {i for i, token in tokenizer.added_tokens_decoder.items() if token.special}
    special_ids.update(tokenizer.all_special_ids)
    others = sorted(special_ids - set(ids.values()))
    by_id = {i: token for token, i in index.items()}
    symbols = [by_id.get(i, f"madeupword{i}") for i in range(max(by_id) + 1)]  # an unused id is named as fairseq would
    return Vocabulary(symbols, Specials(**ids, others=others), name)


class _SentencePiece(Subwords):
    """A bare SentencePiece model, as ``spm_train`` writes it."""

    def __init__(self, path: Path, workers: int | None) -> None:
        from sentencepiece import SentencePieceProcessor

        if not path.is_file():
            raise NbmlmError(f"{path}: no such file. Check the path of the SentencePiece model.")
        try:
            self._model = SentencePieceProcessor(model_file=str(path), num_threads=workers or -1)
        except (OSError, RuntimeError):
            raise NbmlmError(f"{path} is not a SentencePiece model. Give the .model that spm_train wrote.") from None
        self.vocabulary = _sentencepiece_vocabulary(self._model, str(path))

    def _encode(self, texts: list[str]) -> list[list[int]]:
        return self._model.encode(texts)

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        (folder / "sentencepiece.model").write_bytes(self._model.serialized_model_proto())

    def for_transformers(self) -> Any:
        from nbmlm_fairseq.tokens.rebuilt import from_sentencepiece

        backend = from_sentencepiece(self._model.serialized_model_proto(), self.vocabulary)
        return wrap_for_transformers(backend, self.vocabulary)


def _sentencepiece_vocabulary(model: Any, name: str) -> Vocabulary:
    """Return a SentencePiece model's vocabulary, followed by the special tokens that it lacks."""
    symbols = [model.id_to_piece(i) for i in range(len(model))]
    ids = {"bos": model.bos_id(), "pad": model.pad_id(), "eos": model.eos_id(), "unk": model.unk_id(), "mask": _NO_ID}
    for role, symbol in _ROLES.items():
        if ids[role] == _NO_ID:
            if symbol not in symbols:
                symbols.append(symbol)
            ids[role] = symbols.index(symbol)
    controls = {i for i in range(len(model)) if model.is_control(i)}
    others = sorted(controls - set(ids.values()))
    return Vocabulary(symbols, Specials(**ids, others=others), name)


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
