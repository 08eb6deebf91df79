"""Labels and binarized texts to a weight table."""

from __future__ import annotations

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.corpus.encoding import TextFile
from nbmlm_fairseq.corpus.labels import Classes, clean_label
from nbmlm_fairseq.corpus.lines import read_lines
from nbmlm_fairseq.datadir.directory import WEIGHTS, DataDirectory
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.files import new_file
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.vocabulary import Vocabulary
from nbmlm_fairseq.weights.scores import Importance, NaiveBayes, token_importance
from nbmlm_fairseq.weights.table import write_table

log = logging.getLogger(__name__)


def write_weights(
    path: Path, items: Ragged, labels: np.ndarray, vocabulary: Vocabulary, settings: NaiveBayes
) -> Importance:
    result = token_importance(items, labels, vocabulary, settings)
    write_table(path, vocabulary, result)
    top = np.argsort(-result.scores, kind="stable")[: min(10, np.count_nonzero(result.scores))]
    log.info(
        "Scored %s tokens from %s training documents, with --min-df %d. Highest: %s",
        f"{np.count_nonzero(result.scores):,}",
        f"{len(items):,}",
        result.min_df,
        ", ".join(repr(vocabulary.symbols[i]) for i in top),
    )
    return result


def make_weights(
    path: Path, labels_file: Path | None, out: Path | None, changes: dict[str, Any], overwrite: bool = False
) -> Path:
    """Scores a data directory of ours or of fairseq's. ``changes`` are fields of ``NaiveBayes``."""
    data = DataDirectory(path)
    out = out or path / WEIGHTS
    settings = NaiveBayes(**data.manifest.settings["naive_bayes"]) if data.manifest else NaiveBayes()
    if data.manifest is None and (path / "input0").is_dir():
        data = DataDirectory(path / "input0")

    if labels_file:
        items, labels, source = data.items("train"), _labels_from_lines(labels_file), labels_file
    elif data.manifest:
        (items, labels), source = data.labelled("train"), path
    elif (source := data.path.resolve().parent / "label").is_dir():
        items, labels = data.items("train"), _labels_from_directory(DataDirectory(source))
    else:
        raise NbmlmError(f"{path} holds no labels. Pass --labels, a file with one label for each item of train.bin.")
    if len(labels) != len(items):
        raise NbmlmError(
            f"{source} has {len(labels):,} labels, but {data.path / 'train.bin'} has {len(items):,} items. "
            "Give one label for each binarized line, blank ones too, in the same order."
        )
    data.check_ids(items, data.path / "train.bin")
    with new_file(out, overwrite) as temporary:
        write_weights(temporary, items, labels, data.vocabulary, replace(settings, **changes))
    return out


def _labels_from_lines(path: Path) -> np.ndarray:
    if not path.is_file():
        raise NbmlmError(f"{path}: no such file. --labels takes a file with one label a line.")
    labels = [clean_label(line.text) for line in read_lines(TextFile.open(path, str(path), None))]
    while labels and not labels[-1]:
        labels.pop()
    if not labels or "" in labels:
        raise NbmlmError(f"{path}, line {[*labels, ''].index('') + 1}: no label. Give one on every line.")
    return _class_indices(labels, path)


def _labels_from_directory(data: DataDirectory) -> np.ndarray:
    symbols = data.vocabulary.symbols
    return _class_indices([" ".join(symbols[i] for i in item[:-1]) for item in data.items("train")], data.path)


def _class_indices(labels: list[str], source: Path) -> np.ndarray:
    classes = Classes()
    provisional = [classes.add(label) for label in labels]
    return classes.finish(str(source))[1][provisional]
