"""The first pass over a user's sources. Token ids go to disk, and only a few bytes a document stay in memory."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nbmlm_fairseq.corpus.documents import Document
from nbmlm_fairseq.corpus.draws import draw_dev
from nbmlm_fairseq.corpus.sources import SourceReader, Sources
from nbmlm_fairseq.corpus.splits import Catalog, Split, load_splits
from nbmlm_fairseq.datadir.binarized import ItemWriter, read_items
from nbmlm_fairseq.datadir.tokenization import Tokenization
from nbmlm_fairseq.tokens.ragged import Ragged

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Tokenized:
    """Every document of every source, in the order of reading."""

    items: Ragged  # provisional token ids, one row a document
    catalog: Catalog
    ids_file: Path
    texts: list[str]  # empty, unless they were to be kept

    def document_ids(self) -> Iterator[str]:
        with open(self.ids_file, encoding="utf-8") as file:
            yield from map(json.loads, file)


def tokenize(sources: Sources, tokenization: Tokenization, scratch: Path, keep_texts: bool = False) -> Tokenized:
    """Read and encode all sources into the folder ``scratch``, and draw a dev split if none was given."""
    texts: list[str] = []
    with ItemWriter(scratch / "items") as items, open(scratch / "ids", "w", encoding="utf-8") as ids:

        def store(_: Split, batch: list[Document]) -> None:
            ids.writelines(json.dumps(document.id) + "\n" for document in batch)
            items.add(tokenization.encode([document.text for document in batch]))
            if keep_texts:
                texts.extend(document.text for document in batch)

        catalog = load_splits(SourceReader(sources).inputs(), sources.cleaning, store, sources.options.multi_label)

    if not sources.valid:
        train = np.flatnonzero(catalog.splits == Split.TRAIN)
        dev = train[draw_dev(catalog.strata_of(Split.TRAIN), catalog.digests[train], sources.seed)]
        catalog.splits[dev] = Split.VALID
        log.info("Drew a stratified dev split of %s documents, with seed %d", f"{len(dev):,}", sources.seed)
    return Tokenized(read_items(scratch / "items"), catalog, scratch / "ids", texts)
