"""The two ways in which a data directory stores texts: as subwords, or as n-grams."""

from __future__ import annotations

import logging
import unicodedata
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from nbmlm_fairseq.datadir import manifest
from nbmlm_fairseq.datadir.dictionary import read_stock_vocabulary
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.subwords import load_subwords, renumbering
from nbmlm_fairseq.tokens.vocabulary import Specials, Vocabulary
from nbmlm_fairseq.tokens.windows import WINDOW
from nbmlm_fairseq.tokens.words import WordIndexer

log = logging.getLogger(__name__)


class Tokenization(Protocol):
    """Turns texts into ids in two passes, because the n-grams that are kept are known only after the last text."""

    kind: str  # manifest.SUBWORDS or manifest.NGRAMS
    window: int | None  # the length to which a classifier's inputs are cut, if they are
    settings: dict[str, Any]  # what the manifest records

    def encode(self, texts: list[str]) -> Ragged:
        """Return provisional ids for a batch of texts."""

    def finish(self, items: Ragged, adapted: np.ndarray, folder: Path) -> Vocabulary:
        """Settle the vocabulary from the items that ``adapted`` marks, and save the tokenizer in ``folder``."""

    def transform(self, items: Ragged) -> Ragged:
        """Turn provisional ids into the ids that are stored."""


class SubwordTokenization:
    """Stores a tokenizer's own ids, or those that a user's fairseq dictionary ``srcdict`` gives its tokens."""

    kind = manifest.SUBWORDS
    window: int | None = WINDOW

    def __init__(self, tokenizer: str, srcdict: Path | None = None, workers: int | None = None) -> None:
        self.settings: dict[str, Any] = {
            "tokenizer": tokenizer,
            "srcdict": str(srcdict) if srcdict else None,
            "window": WINDOW,
        }
        self._subwords = load_subwords(tokenizer, workers)
        self._decomposed_texts = 0
        if srcdict:
            self._vocabulary = read_stock_vocabulary(srcdict)
            self._stored_ids = renumbering(self._subwords.vocabulary, self._vocabulary)
        else:
            self._vocabulary = self._subwords.vocabulary
            self._stored_ids = np.arange(len(self._vocabulary))

    def encode(self, texts: list[str]) -> Ragged:
        self._decomposed_texts += sum(not unicodedata.is_normalized("NFC", text) for text in texts)
        return self._subwords.encode(texts)

    def finish(self, items: Ragged, adapted: np.ndarray, folder: Path) -> Vocabulary:
        if self._decomposed_texts:
            log.warning(
                "%s texts store accents apart from their letters, which most tokenizers split differently from the "
                "usual spelling. Pass --compose-accents to join them",
                f"{self._decomposed_texts:,}",
            )
        self._subwords.save(folder)
        return self._vocabulary

    def transform(self, items: Ragged) -> Ragged:
        return Ragged(self._stored_ids[items.ids], items.offsets)


class NgramTokenization:
    """Stores the ids of the n-grams that occur at least ``min_count`` times. Its provisional ids are words."""

    kind = manifest.NGRAMS
    window: int | None = None

    def __init__(self, order: int, min_count: int | None = None) -> None:
        self.settings: dict[str, Any] = {"ngrams": order, "min_count": min_count}
        self._indexer = WordIndexer()

    def encode(self, texts: list[str]) -> Ragged:
        return self._indexer.encode(texts)

    def finish(self, items: Ragged, adapted: np.ndarray, folder: Path) -> Vocabulary:
        from nbmlm_fairseq.tokens.ngrams import FILE_NAME, RESERVED, NgramVocabulary  # imports numba

        texts = items if adapted.all() else items.take(np.flatnonzero(adapted))
        ngrams = NgramVocabulary.build(
            texts, self._indexer.words, self.settings["ngrams"], self.settings["min_count"], "--min-count"
        )
        log.info("Kept %s n-grams, with --min-count %d", f"{len(ngrams) - RESERVED:,}", ngrams.min_count)
        self._ngrams = ngrams
        self.settings["min_count"] = ngrams.min_count
        folder.mkdir()
        ngrams.save(folder / FILE_NAME)
        return Vocabulary(ngrams.spellings(), Specials(), "the n-grams")

    def transform(self, items: Ragged) -> Ragged:
        return self._ngrams.transform(items)
