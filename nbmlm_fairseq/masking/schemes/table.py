"""A user's own scheme from a table: a weight table, or keywords, which the tokenizer turns into ids."""

from __future__ import annotations

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from nbmlm_fairseq.corpus.documents import quoted
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.masking.schemes import PositionScores, SchemeData
from nbmlm_fairseq.tokens.spelling import readable_symbols
from nbmlm_fairseq.weights.keywords import read_keywords
from nbmlm_fairseq.weights.table import escaped, read_table

log = logging.getLogger(__name__)

_MISSING_SHOWN = 5

Ids = tuple[int, ...]


def build(data: SchemeData, path: Path) -> PositionScores:
    keywords = read_keywords(path) if path.is_file() else None
    if keywords is None:
        return read_table(path, data.vocabulary).take
    return from_keywords(data, keywords, str(path))


class KeywordScores:
    """Gives a keyword's score to its tokens. One of several tokens scores only where all of them stand in a row."""

    def __init__(self, size: int, by_ids: Mapping[Ids, float]) -> None:
        self._by_token = np.zeros(size)
        self._begins_a_sequence = np.zeros(size, bool)
        self._sequences: dict[int, list[tuple[Ids, float]]] = defaultdict(list)  # by their first id, the short first
        for ids in sorted(by_ids, key=len):
            if len(ids) == 1:
                self._by_token[ids[0]] = by_ids[ids]
            else:
                self._begins_a_sequence[ids[0]] = True
                self._sequences[ids[0]].append((ids, by_ids[ids]))

    def __call__(self, ids: np.ndarray) -> np.ndarray:
        scores = self._by_token[ids]
        for start in np.flatnonzero(self._begins_a_sequence[ids]).tolist():
            for sequence, score in self._sequences[ids[start]]:
                stop = start + len(sequence)
                if tuple(ids[start:stop].tolist()) == sequence:
                    scores[start:stop] = score
        return scores


def from_keywords(data: SchemeData, keywords: Mapping[str, float], name: str) -> KeywordScores:
    """Map each keyword to ids, both as it is at the start of a text and as it is after a space.

    A keyword that spells a token of the vocabulary, such as ``##ing``, decides that token's score. Of other keywords
    with the same ids, such as ``Good`` and ``good`` for an uncased model, the highest score counts.
    """
    vocabulary = data.vocabulary
    id_of_symbol = {escaped(symbol): id_ for id_, symbol in enumerate(readable_symbols(vocabulary))}
    words = [unicodedata.normalize("NFC", word) for word in keywords]
    at_the_start = data.token_ids(words)
    after_a_space = data.token_ids([f" {word}" for word in words])

    of_words: dict[Ids, float] = {}
    of_symbols: dict[Ids, float] = {}
    missing = []
    for (keyword, score), *forms in zip(keywords.items(), at_the_start, after_a_space, strict=True):
        known = [tuple(ids) for ids in forms if ids and not vocabulary.is_special[ids].any()]
        if keyword in id_of_symbol:
            of_symbols[(id_of_symbol[keyword],)] = score
        elif not known:
            missing.append(keyword)
        for ids in known:
            of_words[ids] = max(score, of_words.get(ids, score))

    by_ids = {ids: score for ids, score in of_words.items() if not all((id_,) in of_symbols for id_ in ids)}
    by_ids |= of_symbols
    if not any(by_ids.values()):
        raise NbmlmError(f"{name} has no word that the tokenizer knows and that scores other than zero. Add some.")
    log.info("%s: the tokenizer knows %s of %s keywords", name, f"{len(words) - len(missing):,}", f"{len(words):,}")
    if missing:
        shown = ", ".join(map(quoted, missing[:_MISSING_SHOWN]))
        log.warning(
            "%s: %s keywords were not found, and are left out. Among them: %s", name, f"{len(missing):,}", shown
        )
    return KeywordScores(len(vocabulary), by_ids)
