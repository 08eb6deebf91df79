"""Texts to words, as DV-ngrams-cosine splits them, for any script."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count

import numpy as np

from nbmlm_fairseq.jit import jit
from nbmlm_fairseq.tokens.ragged import Ragged, offsets_of

# A vocabulary records the rule that split its words, and new texts are split by that same rule.
FIRST_RULE = 1
LATEST_RULE = 2  # flags and more symbols are words, and the Turkish capital of i is lowered to i

_BYTES_AT_ONCE = 1 << 21
_LINE_BREAK = re.compile(r"<br ?/?>")
_BY_ITSELF = (
    "\u00a1\u00ab\u00bb\u00bf\u201c-\u201e\u2026"  # inverted marks, quotes, the ellipsis
    "\u0589\u060c\u061b\u061f\u06d4\u0964\u0965\u1362-\u1368"  # Armenian, Arabic, Indic and Ethiopic stops
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Burmese, Khmer
    "\u3001-\u312f\u31f0-\u31ff\uff61-\uff9f"  # CJK punctuation, kana, bopomofo
    "\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # Han
    "\uff01\uff02\uff08\uff09\uff0c\uff0e\uff1a\uff1b\uff1f"  # full-width punctuation
    "\u2600-\u27bf\U0001f300-\U0001faff"  # emoji
)
_SYMBOLS = (  # the emoji that lie outside those two blocks
    "\u00a9\u00ae\u203c\u2049\u2122\u2139\u2194-\u2199\u21a9\u21aa\u231a\u231b\u2328\u23cf\u23e9-\u23fa"
    "\u25aa\u25ab\u25b6\u25c0\u25fb-\u25fe\u2934\u2935\u2b00-\u2b55\u3297\u3299\U0001f000-\U0001f2ff"
)
_FLAG = "[\U0001f1e6-\U0001f1ff]{2}"  # the two letters of a country
_WORD_BY_ITSELF = {1: re.compile(f"([{_BY_ITSELF}])"), 2: re.compile(f"({_FLAG}|[{_BY_ITSELF}{_SYMBOLS}])")}
_DOTTED_CAPITAL_I = re.compile("\u0130|I\u0307")  # Python lowers it to an i with a second dot
# Other spaces, the zero-width space, the selector that follows emoji, the byte order mark, and the Ethiopic word space.
_BREAK_BEYOND_ASCII = re.compile("[\x85\xa0\u1680\u2000-\u200b\u2028\u2029\u202f\u205f\u3000\ufe0f\ufeff\u1361]")

PUNCTUATION = '.",()!?:;'  # each of these marks is a word

# The kinds of byte.
_LETTER = 0
_SPACE = 1
_MARK = 2

_KINDS = np.full(256, _LETTER, np.uint8)
_KINDS[[byte for byte in range(128) if chr(byte).isspace()]] = _SPACE
_KINDS[list(PUNCTUATION.encode())] = _MARK

_FNV_PRIME = 0x100000001B3  # the multiplier of the Fowler-Noll-Vo hash
_FREE = -1


def split_words(text: str, rule: int = LATEST_RULE) -> list[str]:
    """Return the lower-cased words and punctuation marks. In scripts without spaces, a character is a word."""
    text = _normalised(text, rule)
    for mark in PUNCTUATION:
        text = text.replace(mark, f" {mark} ")
    return text.split()


def _normalised(text: str, rule: int) -> str:
    """Return the text in lower case, in a form whose words end only at ASCII spaces and marks."""
    if rule > FIRST_RULE and not text.isascii():
        text = _DOTTED_CAPITAL_I.sub("i", text)
    text = _LINE_BREAK.sub(" ", text.lower())
    if text.isascii():
        return text
    text = unicodedata.normalize("NFC", text)
    text = _BREAK_BEYOND_ASCII.sub(" ", text)
    text = text.replace("\u2019", "'")  # the curly apostrophe
    return " ".join(_WORD_BY_ITSELF[rule].split(text))


def word_spans(text: str, rule: int = LATEST_RULE) -> list[tuple[str, int, int]]:
    """Return the words of ``split_words``, each with its start and its end in the text, which must be in NFC."""
    lowered = text.lower()
    if len(lowered) != len(text):  # the capital I with a dot becomes two characters
        lowered = "".join(character.lower()[0] for character in text)
    lowered = _LINE_BREAK.sub(lambda match: " " * len(match[0]), lowered).replace("\u2019", "'")
    spans = []
    end = 0
    for word in split_words(text, rule):
        spelling = word if lowered.find(word, end) >= 0 else word.replace("i\u0307", "i")
        start = lowered.find(spelling, end)
        if start >= 0:
            end = start + len(spelling)
            spans.append((word, start, end))
    return spans


class WordIndexer:
    """Numbers words from 0, in the order in which they first appear."""

    def __init__(self, rule: int = LATEST_RULE) -> None:
        self._rule = rule
        self._ids: defaultdict[str, int] = defaultdict(count().__next__)  # a new word gets the next number

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def words(self) -> list[str]:
        """The words met so far, in the order of their ids."""
        return list(self._ids)

    def encode(self, texts: Iterable[str]) -> Ragged:
        """Return the word ids of each text, and number the words that are new."""
        encoded = []
        for batch in self._batches(texts):
            numbered, words = number_words(batch)
            own_ids = np.fromiter(map(self._ids.__getitem__, words), np.int32, len(words))
            encoded.append(Ragged(own_ids[numbered.ids], numbered.offsets))
        return Ragged.concatenate(encoded)

    def _batches(self, texts: Iterable[str]) -> Iterator[list[bytes]]:
        """Yield the normalised texts in UTF-8. The last batch may be empty."""
        batch: list[bytes] = []
        size = 0
        for text in texts:
            batch.append(_normalised(text, self._rule).encode("utf-8", "surrogatepass"))
            size += len(batch[-1])
            if size >= _BYTES_AT_ONCE:
                yield batch
                batch, size = [], 0
        yield batch


def number_words(texts: Sequence[bytes]) -> tuple[Ragged, list[str]]:
    """Split at ASCII spaces and marks. Return each text's word ids, and the words in the order of first appearance.

    This runs in compiled code, without making a string of each occurrence.
    """
    joined = b"".join(texts)
    text_offsets = offsets_of(np.array([len(text) for text in texts], np.int64))
    # These have room for a word in every byte. What is never written costs no memory.
    ids = np.empty(len(joined), np.int32)
    first_spans = np.empty((len(joined), 2), np.int64)
    table = np.full(1 << len(joined).bit_length(), _FREE, np.int32)
    offsets = np.zeros(len(texts) + 1, np.int64)
    distinct = _number(np.frombuffer(joined, np.uint8), text_offsets, table, ids, offsets, first_spans)
    words = [joined[start:end].decode("utf-8", "surrogatepass") for start, end in first_spans[:distinct].tolist()]
    return Ragged(ids[: offsets[-1]], offsets), words


@jit()
def _number(
    text: np.ndarray,
    text_offsets: np.ndarray,
    table: np.ndarray,
    ids: np.ndarray,
    offsets: np.ndarray,
    first_spans: np.ndarray,
) -> int:
    """Fill ``ids``, their ``offsets``, and the span where each word first stands. Return how many words differ.

    ``table`` is a hash table of ids, with linear probing.
    """
    mask = len(table) - 1
    written = 0
    distinct = 0
    for row in range(len(text_offsets) - 1):
        end = text_offsets[row]
        while end < text_offsets[row + 1]:
            start = end
            end += 1
            if _KINDS[text[start]] == _SPACE:
                continue
            digest = (text[start] + 1) * _FNV_PRIME
            if _KINDS[text[start]] == _LETTER:
                while end < text_offsets[row + 1] and _KINDS[text[end]] == _LETTER:
                    digest = (digest ^ text[end]) * _FNV_PRIME
                    end += 1
            slot = (digest ^ (digest >> 40)) & mask
            while table[slot] != _FREE and not _is_same_word(text, start, end, first_spans, table[slot]):
                slot = (slot + 1) & mask
            if table[slot] == _FREE:
                table[slot] = distinct
                first_spans[distinct, 0] = start
                first_spans[distinct, 1] = end
                distinct += 1
            ids[written] = table[slot]
            written += 1
        offsets[row + 1] = written
    return distinct


@jit(inline="always")
def _is_same_word(text: np.ndarray, start: int, end: int, first_spans: np.ndarray, word: int) -> bool:
    other = first_spans[word, 0]
    if first_spans[word, 1] - other != end - start:
        return False
    while start < end and text[start] == text[other]:
        start += 1
        other += 1
    return start == end
