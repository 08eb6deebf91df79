"""Finds and numbers the words of UTF-8 texts in compiled code, without making a string of each occurrence."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nbmlm_fairseq.jit import jit
from nbmlm_fairseq.tokens.ragged import Ragged, offsets_of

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


def number_words(texts: Sequence[bytes]) -> tuple[Ragged, list[str]]:
    """Split at ASCII spaces and marks. Return each text's word ids, and the words in the order of first appearance."""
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
