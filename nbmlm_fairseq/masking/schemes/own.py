"""A user's own scheme: a weight table, keywords that the tokenizer turns into ids, or a Python function."""

from __future__ import annotations

import inspect
import logging
import sys
import traceback
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.corpus.documents import quoted
from nbmlm_fairseq.errors import NbmlmError, first_line
from nbmlm_fairseq.masking.schemes import NB_WEIGHTS, FunctionName, PositionScores, Scheme, SchemeData
from nbmlm_fairseq.tokens.subwords import readable_symbols
from nbmlm_fairseq.weights.keywords import read_keywords
from nbmlm_fairseq.weights.table import FILE_NAME, escaped, read_table

log = logging.getLogger(__name__)

_MISSING_SHOWN = 5

Ids = tuple[int, ...]


def build(data: SchemeData, source: Path | FunctionName) -> PositionScores:
    if isinstance(source, Path):
        return from_table(data, source)
    return FunctionScores(data, _load_function(source), str(source))


def own_file(source: Path | FunctionName) -> Path:
    """Return the table of a user's own scheme, or the module of its function, which is imported for that."""
    if isinstance(source, Path):
        return source
    _load_function(source)
    return Path(getattr(sys.modules[source.module], "__file__", None) or "")


def file_of(scheme: Scheme, nb_weights: Path) -> Path | None:
    """Return the file that a scheme's scores come from, if any. ``nb_weights`` is the weight table, or its folder."""
    if scheme.own_source:
        path = own_file(scheme.own_source)
    elif NB_WEIGHTS in scheme.options:
        path = nb_weights
    else:
        return None
    if path.is_dir():
        path = path / FILE_NAME
    return path if path.is_file() else None


def from_table(data: SchemeData, path: Path) -> PositionScores:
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


def _load_function(name: FunctionName) -> Callable[..., Any]:
    """Import the function. Its folder is searched last, so that a file there cannot stand in for a library."""
    folder = name.folder_to_search
    if folder and str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        module = import_module(name.module)
    except Exception as error:  # the user's code may raise anything
        raise NbmlmError(f"Cannot import {name.module} for the masking scheme {name}: {_cause(error)}.") from None
    if folder and not Path(module.__file__ or "/").resolve().is_relative_to(folder):
        raise NbmlmError(f"Python has another module named {name.module}, so it cannot load yours. Rename your file.")
    function = getattr(module, name.function, None)
    if not callable(function):
        raise NbmlmError(f"{name.module} has no function {name.function}. Check the name after the colon.")
    return function


class FunctionScores:
    """Calls the user's function with a sample's ids. If it has an argument ``tokens``, that gets their spellings."""

    def __init__(self, data: SchemeData, function: Callable[..., Any], name: str) -> None:
        self._function = function
        self._name = name
        try:
            arguments = list(inspect.signature(function).parameters)
        except ValueError:  # a function that is not written in Python may have no signature
            arguments = []
        self._takes_ids = arguments[:1] != ["tokens"]
        self._symbols = readable_symbols(data.vocabulary) if "tokens" in arguments else None

    def __call__(self, ids: np.ndarray) -> np.ndarray:
        by_position = [ids.copy()] if self._takes_ids else []  # a copy, so that it cannot change the sample
        by_name = {"tokens": [self._symbols[id_] for id_ in ids.tolist()]} if self._symbols else {}
        try:
            return np.asarray(self._function(*by_position, **by_name), float)
        except Exception as error:  # the user's code may raise anything
            raise NbmlmError(
                f"The masking scheme {self._name} failed: {_cause(error)}. It must take a sample's ids or tokens, and "
                "return a number for each."
            ) from None


def _cause(error: Exception) -> str:
    """Name an error of the user's code, with the line that it came from, since no traceback is shown."""
    cause = f"{type(error).__name__}: {first_line(error)}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__)[1:] if "importlib" not in frame.filename]
    return f"{cause} ({frames[0].filename}, line {frames[0].lineno})" if frames else cause
