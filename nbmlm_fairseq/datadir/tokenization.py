"""The first pass over a user's sources, which stores their texts as subwords or as n-grams.

Token ids go to disk, so the unlabelled texts need not fit in memory.
"""

from __future__ import annotations

import json
import logging
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from nbmlm_fairseq.corpus.class_names import ClassNames
from nbmlm_fairseq.corpus.documents import Document, digest
from nbmlm_fairseq.corpus.draws import dev_texts_in_train, draw_dev, families_of, tell_what_stays_together
from nbmlm_fairseq.corpus.exposure import Exposure
from nbmlm_fairseq.corpus.sources import SourceReader, Sources
from nbmlm_fairseq.corpus.splits import Catalog, Split, load_splits
from nbmlm_fairseq.datadir import manifest
from nbmlm_fairseq.datadir.binarized import ItemWriter, read_items, read_stock_vocabulary
from nbmlm_fairseq.tokens.copies import originals
from nbmlm_fairseq.tokens.hub import pinned
from nbmlm_fairseq.tokens.ngrams import FILE_NAME, RESERVED, NgramVocabulary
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
        self._subwords = load_subwords(tokenizer, workers)
        self.settings: dict[str, Any] = {
            "tokenizer": pinned(tokenizer),
            "srcdict": str(srcdict) if srcdict else None,
            "window": WINDOW,
        }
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


@dataclass(frozen=True, eq=False)
class Tokenized:
    """Every document of every source, in the order of reading."""

    items: Ragged  # provisional token ids, one row a document
    catalog: Catalog
    ids_file: Path
    texts: list[str]  # empty, unless they were to be kept
    also_in_train: dict[str, int]  # how many dev and test texts are copies or near-copies of train texts
    exposure: Exposure | None  # of the test split, if there is one

    def document_ids(self) -> Iterator[str]:
        with open(self.ids_file, encoding="utf-8") as file:
            yield from map(json.loads, file)


def tokenize(
    sources: Sources,
    tokenization: Tokenization,
    scratch: Path,
    keep_texts: bool = False,
    names: ClassNames | None = None,
) -> Tokenized:
    """Read and encode all sources into the folder ``scratch``, and settle the dev split."""
    texts: list[str] = []
    copies = _CopyFinder()
    with ItemWriter(scratch / "items") as items, open(scratch / "ids", "w", encoding="utf-8") as ids:

        def store(split: Split, batch: list[Document]) -> None:
            ids.writelines(json.dumps(document.id) + "\n" for document in batch)
            batch_texts = [document.text for document in batch]
            items.add(tokenization.encode(batch_texts))
            copies.add(split, batch_texts)
            if keep_texts:
                texts.extend(batch_texts)

        inputs = SourceReader(sources).inputs()
        catalog = load_splits(inputs, sources.cleaning, store, sources.options.multi_label, names)

    left_out = _settle_dev_split(catalog, copies.originals(Split.TRAIN, Split.VALID), sources)
    also_in_train = {"valid": left_out, "test": 0}
    exposure = None
    if sources.test:
        is_test = catalog.splits == Split.TEST
        is_labelled_too = copies.originals(Split.TRAIN, Split.VALID, Split.TEST)[-is_test.sum() :] < is_test.argmax()
        is_adapted_on = copies.test_texts_in_unlabeled() & ("unlabeled" in sources.adapted)
        also_in_train["test"] = int(is_labelled_too.sum())
        exposure = Exposure("test" in sources.adapted, int((is_labelled_too | is_adapted_on).sum()))
    return Tokenized(read_items(scratch / "items"), catalog, scratch / "ids", texts, also_in_train, exposure)


def _settle_dev_split(catalog: Catalog, originals: np.ndarray, sources: Sources) -> int:
    """Draw a dev split if none was given. Take the labels from its texts that are in train, and return their number."""
    if not len(originals):  # the classes are known by their names alone
        return 0
    splits, groups = catalog.splits[: len(originals)], catalog.groups[: len(originals)]  # views of train and dev
    if not sources.valid:
        tell_what_stays_together(originals, groups)
        is_drawn = draw_dev(catalog.labels_of(Split.TRAIN), families_of(originals, groups), sources.seed)
        splits[is_drawn] = Split.VALID
        log.info("Drew a stratified dev split of %s documents, with seed %d", f"{is_drawn.sum():,}", sources.seed)
    left_out = np.flatnonzero(dev_texts_in_train(splits == Split.VALID, originals, groups))
    catalog.is_labelled[left_out] = False
    if sources.valid and len(left_out) == (splits == Split.VALID).sum():
        log.warning("No dev text is left to score a classifier on. To have some drawn, leave out --valid")
    return len(left_out)


class _CopyFinder:
    """Keeps the words of the labelled splits. The unlabelled texts may be too many, so it only looks those up."""

    def __init__(self) -> None:
        self._indexer = WordIndexer()
        self._words: dict[Split, list[Ragged]] = {Split.TRAIN: [], Split.VALID: [], Split.TEST: []}
        self._test_keys: list[int] = []
        self._is_unlabeled_too: dict[int, bool] = {}  # by the key of a test text

    def add(self, split: Split, texts: list[str]) -> None:
        if split != Split.UNLABELED:
            self._words[split].append(self._indexer.encode(texts))
        if split == Split.TEST:
            keys = list(map(_key, texts))
            self._test_keys += keys
            self._is_unlabeled_too |= dict.fromkeys(keys, False)
        elif split == Split.UNLABELED and self._test_keys:
            self._is_unlabeled_too |= {key: True for key in map(_key, texts) if key in self._is_unlabeled_too}

    def originals(self, *splits: Split) -> np.ndarray:
        """Return the original of each text of those splits, as ``tokens/copies.py`` does."""
        batches = [batch for split in splits for batch in self._words[split]]
        return originals(Ragged.concatenate(batches), self._indexer.words) if batches else np.empty(0, np.int64)

    def test_texts_in_unlabeled(self) -> np.ndarray:
        return np.array([self._is_unlabeled_too[key] for key in self._test_keys], bool)


def _key(text: str) -> int:
    """Return a digest that is the same whatever a text's case and spacing."""
    return digest("".join(text.casefold().split()))
