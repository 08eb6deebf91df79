"""Reading a data directory: ours, or one made by ``fairseq-preprocess``."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.datadir import binarized, manifest
from nbmlm_fairseq.datadir.binarized import IMPLIED, read_dictionary, read_stock_vocabulary
from nbmlm_fairseq.datadir.manifest import Manifest
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.subwords import Subwords, load_subwords, renumbering
from nbmlm_fairseq.tokens.vocabulary import Specials, Vocabulary
from nbmlm_fairseq.weights.table import FILE_NAME, read_table

# The files and folders of a data directory.
DICTIONARY = "dict.txt"
WEIGHTS = FILE_NAME
TOKENIZER = "tokenizer"
DOCUMENTS = "documents"
INPUTS = "classify/input0"
LABELS = "classify/label"
TAUGHT = "taught"  # the split of the unlabelled texts that a teacher labelled

LABEL_OFFSET = IMPLIED  # sentence_prediction stores a class as an id of the label dictionary, after its specials


class DataDirectory:
    """A data directory on disk. One that ``fairseq-preprocess`` made has no manifest, and holds subwords."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        if not self.path.is_dir():
            raise NbmlmError(f"{path}: no such directory. Make it with `nbmlm preprocess`.")
        self.manifest = Manifest.read(self.path) if (self.path / manifest.NAME).exists() else None

    @property
    def features(self) -> str:
        """What the ids stand for: ``manifest.SUBWORDS`` or ``manifest.NGRAMS``."""
        return self.manifest.features if self.manifest else manifest.SUBWORDS

    @property
    def has_labels(self) -> bool:
        """Whether it has true labels to train on. One from names alone has none."""
        return self.manifest is not None and self.manifest.counts["documents"]["train"] > 0

    @property
    def window(self) -> int:
        """The number of tokens to which the classifier's inputs were cut."""
        assert self.manifest
        return self.manifest.settings["window"]

    def require(self, features: str) -> DataDirectory:
        """Return the directory if it holds that kind of features, and refuse it otherwise."""
        if self.features != features:
            flag = "--tokenizer" if features == manifest.SUBWORDS else "--ngrams"
            raise NbmlmError(f"{self.path} holds {self.features}, not {features}. Preprocess with {flag}.")
        return self

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The tokens of dict.txt, checked against the manifest if there is one."""
        path = self.path / DICTIONARY
        if self.manifest is None:
            return read_stock_vocabulary(path)
        symbols, _ = read_dictionary(path)
        symbols[:IMPLIED] = self.manifest.first_symbols
        vocabulary = Vocabulary(symbols, Specials(**self.manifest.special_ids), str(path))
        if vocabulary.hash != self.manifest.dictionary_hash:
            raise NbmlmError(f"{path} has changed since the directory was made. Restore it, or preprocess again.")
        return vocabulary

    def items(self, name: str) -> Ragged:
        """Return the binarized items of that name, such as ``train``, one row a document."""
        return binarized.read_items(self.path / name)

    def check_ids(self, items: Ragged, source: Path) -> None:
        """Refuse ids that the dictionary lacks. Files that we did not write may be made with another dictionary."""
        if any(chunk.ids.max(initial=0) >= len(self.vocabulary) for _, chunk in items.chunks()):
            raise NbmlmError(f"{source} holds ids that {self.vocabulary.name} lacks. Binarize it again.")

    def labelled(self, split: str) -> tuple[Ragged, np.ndarray]:
        """Return a labelled split's uncut items, and their labels, in the form that ``corpus/labels.py`` describes."""
        labels = self.items(f"{LABELS}/{split}")
        uncut = f"{DOCUMENTS}/{split}"  # where this is missing, the classifier's inputs serve
        items = self.items(uncut if binarized.exists(self.path / uncut) else f"{INPUTS}/{split}")
        indices = np.delete(labels.ids, labels.offsets[1:] - 1).astype(np.int64) - LABEL_OFFSET  # without each </s>
        if not (self.manifest and self.manifest.multi_label):
            return items, indices
        marks = np.zeros((len(labels), len(self.manifest.classes)), bool)
        marks[np.repeat(np.arange(len(labels)), labels.sizes - 1), indices] = True
        return items, marks

    def labelled_for(self, use: str) -> tuple[Ragged, np.ndarray]:
        """Return the train split as ``labelled`` does, followed by the texts that a teacher labelled for that use."""
        items, labels = self.labelled("train")
        if not (self.manifest and use in self.manifest.teacher_uses):
            return items, labels
        taught_items, taught_labels = self.labelled(TAUGHT)
        return Ragged.concatenate([items, taught_items]), np.append(labels, taught_labels)

    def documents(self, split: str) -> Iterator[dict[str, Any]]:
        """Yield the record of each document of a split, with its id, label and item number."""
        with open(self.path / DOCUMENTS / f"{split}.jsonl", encoding="utf-8") as file:
            yield from map(json.loads, file)

    def labelled_documents(self, split: str) -> list[dict[str, Any]]:
        """Return the records of the items that ``labelled`` gives. A dev text that is in train has no item."""
        return [record for record in self.documents(split) if record["item"] is not None]

    def token_ids(self, texts: list[str]) -> list[list[int]]:
        """Return the stored ids of some texts, with no end tokens. A directory without a tokenizer gives none."""
        if self._subwords is None:
            return [[] for _ in texts]
        items = self._subwords.encode(texts)
        if self._subwords.vocabulary.hash != self.vocabulary.hash:  # it was made with --srcdict
            items = Ragged(renumbering(self._subwords.vocabulary, self.vocabulary)[items.ids], items.offsets)
        return [item[:-1].tolist() for item in items]

    @cached_property
    def _subwords(self) -> Subwords | None:
        return load_subwords(str(self.path / TOKENIZER)) if self.manifest else None

    def scores(self, table: str | Path | None = None) -> np.ndarray:
        """Return the Naive Bayes score of each id, from the directory's own table unless another is named."""
        return read_table(Path(table) if table else self.path / WEIGHTS, self.vocabulary)
