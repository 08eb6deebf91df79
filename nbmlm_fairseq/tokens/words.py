"""Texts to words, as DV-ngrams-cosine splits them, for any script."""

from __future__ import annotations

import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Iterable
from itertools import count

import numpy as np

from nbmlm_fairseq.tokens.ragged import Ragged

# A vocabulary records the rule that split its words, and new texts are split by that same rule.
FIRST_RULE = 1
LATEST_RULE = 2  # flags and more symbols are words, and the Turkish capital of i is lowered to i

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
        ids = array("i")
        offsets = array("q", [0])
        for text in texts:
            ids.fromlist([*map(self._ids.__getitem__, split_words(text, self._rule))])
            offsets.append(len(ids))
        return Ragged(np.asarray(ids), np.asarray(offsets))
