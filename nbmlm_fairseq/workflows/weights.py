"""``nbmlm weights``: writes the weight table of a data directory, ours or one from ``fairseq-preprocess``."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.corpus.formats.encoding import TextFile
from nbmlm_fairseq.corpus.formats.lines import read_lines
from nbmlm_fairseq.corpus.labels import Classes, clean_label
from nbmlm_fairseq.corpus.lessons import FOR_WEIGHTS
from nbmlm_fairseq.datadir.directory import WEIGHTS, DataDirectory
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.files import new_file
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.weights.scores import NaiveBayes
from nbmlm_fairseq.weights.table import write_weights


def make_weights(
    path: Path, labels_file: Path | None, out: Path | None, changes: Mapping[str, Any], overwrite: bool = False
) -> Path:
    """Write the table, and return its path. ``changes`` go over the directory's own settings of ``NaiveBayes``."""
    data = DataDirectory(path)
    settings = NaiveBayes(**data.manifest.settings["naive_bayes"]) if data.manifest else NaiveBayes()
    if data.manifest is None and (path / "input0").is_dir():  # as made for stock sentence_prediction
        data = DataDirectory(path / "input0")
    items, labels = _labelled_items(data, labels_file, path)
    data.check_ids(items, data.path / "train.bin")
    out = out or path / WEIGHTS
    with new_file(out, overwrite) as temporary:
        write_weights(temporary, items, labels, data.vocabulary, replace(settings, **changes))
    return out


def _labelled_items(data: DataDirectory, labels_file: Path | None, given_path: Path) -> tuple[Ragged, np.ndarray]:
    """Take the labels from the user's file, else from our own directory, else from a ``label`` folder beside it."""
    if data.manifest and not labels_file:
        return data.labelled_for(FOR_WEIGHTS)
    source = labels_file or data.path.resolve().parent / "label"
    if not labels_file and not source.is_dir():
        raise NbmlmError(
            f"{given_path} holds no labels. Pass --labels, a file with one label for each item of train.bin."
        )
    items = data.items("train")
    labels = _labels_from_lines(source) if labels_file else _labels_from_directory(DataDirectory(source))
    if len(labels) != len(items):
        raise NbmlmError(
            f"{source} has {len(labels):,} labels, but {data.path / 'train.bin'} has {len(items):,} items. "
            "Give one label for each binarized line, blank ones too, in the same order."
        )
    return items, labels


def _labels_from_lines(path: Path) -> np.ndarray:
    if not path.is_file():
        raise NbmlmError(f"{path}: no such file. --labels takes a file with one label a line.")
    labels = [clean_label(line.text) for line in read_lines(TextFile.without_flag(path))]
    while labels and not labels[-1]:  # blank lines at the end are harmless
        labels.pop()
    if not labels or "" in labels:
        line = labels.index("") + 1 if labels else 1
        raise NbmlmError(f"{path}, line {line}: no label. Give one on every line.")
    return _class_indices(labels, path)


def _labels_from_directory(data: DataDirectory) -> np.ndarray:
    """Spell each binarized label, without its ``</s>``."""
    symbols = data.vocabulary.symbols
    labels = [" ".join(symbols[token] for token in item[:-1]) for item in data.items("train")]
    return _class_indices(labels, data.path)


def _class_indices(labels: list[str], source: Path) -> np.ndarray:
    classes = Classes()
    provisional = [classes.add(label) for label in labels]
    _, final_index = classes.finish(str(source))
    return final_index[provisional]
