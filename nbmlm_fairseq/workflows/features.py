"""What ``preprocess`` needs from a kind of feature."""

from __future__ import annotations

import logging
import unicodedata
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from nbmlm_fairseq.datadir import manifest
from nbmlm_fairseq.datadir.dictionary import read_stock_vocabulary
from nbmlm_fairseq.masking.windows import WINDOW
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.subwords import load_subwords, renumbering
from nbmlm_fairseq.tokens.vocabulary import Specials, Vocabulary
from nbmlm_fairseq.tokens.words import WordIndexer

log = logging.getLogger(__name__)


class Features(Protocol):
    kind: str
    window: int | None  # to which the classifier's inputs are cut
    settings: dict[str, Any]  # for the manifest

    def encode(self, texts: list[str]) -> Ragged:
        """Provisional ids, as the texts stream by."""

    def finish(self, items: Ragged, trained_on: np.ndarray, folder: Path) -> Vocabulary:
        """Settles the vocabulary, and saves to ``folder`` what it takes to encode new texts."""

    def transform(self, items: Ragged) -> Ragged:
        """Provisional ids to stored ones."""


class SubwordFeatures:
    kind = manifest.SUBWORDS
    window: int | None = WINDOW

    def __init__(self, tokenizer: str, srcdict: Path | None, workers: int | None) -> None:
        self._subwords, self._decomposed = load_subwords(tokenizer, workers), 0
        self.settings: dict[str, Any] = {"tokenizer": tokenizer, "srcdict": srcdict and str(srcdict), "window": WINDOW}
        own = self._subwords.vocabulary
        self._vocabulary = read_stock_vocabulary(srcdict) if srcdict else own
        self._stored_id = renumbering(own, self._vocabulary) if srcdict else np.arange(len(own))

    def encode(self, texts: list[str]) -> Ragged:
        self._decomposed += sum(not unicodedata.is_normalized("NFC", text) for text in texts)
        return self._subwords.encode(texts)

    def finish(self, items: Ragged, trained_on: np.ndarray, folder: Path) -> Vocabulary:
        if self._decomposed:
            log.warning(
                "%s texts hold accents apart from their letters, or the like, which most tokenizers split differently. "
                "--compose-accents joins them",
                f"{self._decomposed:,}",
            )
        self._subwords.save(folder)
        return self._vocabulary

    def transform(self, items: Ragged) -> Ragged:
        return Ragged(self._stored_id[items.ids], items.offsets)


class NgramFeatures:
    kind = manifest.NGRAMS
    window: int | None = None

    def __init__(self, order: int, min_count: int | None) -> None:
        self.settings: dict[str, Any] = {"ngrams": order, "min_count": min_count}
        self._indexer = WordIndexer()

    def encode(self, texts: list[str]) -> Ragged:
        return self._indexer.encode(texts)

    def finish(self, items: Ragged, trained_on: np.ndarray, folder: Path) -> Vocabulary:
        from nbmlm_fairseq.tokens.ngrams import FILE_NAME, RESERVED, NgramVocabulary  # imports numba

        texts = items if trained_on.all() else items.take(np.flatnonzero(trained_on))
        order, min_count = self.settings["ngrams"], self.settings["min_count"]
        ngrams = self._ngrams = NgramVocabulary.build(texts, self._indexer.words, order, min_count)
        self.settings["min_count"] = ngrams.min_count
        log.info("Kept %s n-grams, with --min-count %d", f"{len(ngrams) - RESERVED:,}", ngrams.min_count)
        folder.mkdir()
        ngrams.save(folder / FILE_NAME)
        return Vocabulary(ngrams.spellings(), Specials(), "the n-grams")

    def transform(self, items: Ragged) -> Ragged:
        return self._ngrams.transform(items)
