"""Builds a data directory from a user's files. docs/reference.md describes what it holds."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from nbmlm_fairseq.corpus.class_names import ClassNames
from nbmlm_fairseq.corpus.lessons import FOR_WEIGHTS, Lessons, Teacher, check_can_be_taught
from nbmlm_fairseq.corpus.sources import Sources
from nbmlm_fairseq.corpus.splits import SPLIT_NAMES, Catalog, Split
from nbmlm_fairseq.datadir import manifest
from nbmlm_fairseq.datadir.binarized import ItemWriter, read_items, write_dictionary
from nbmlm_fairseq.datadir.directory import (
    DICTIONARY,
    DOCUMENTS,
    INPUTS,
    LABEL_OFFSET,
    LABELS,
    TAUGHT,
    TOKENIZER,
    WEIGHTS,
)
from nbmlm_fairseq.datadir.selection import ADAPTED, HELD_OUT, USE_NAMES, Selection
from nbmlm_fairseq.datadir.taught import material_of
from nbmlm_fairseq.datadir.tokenization import Tokenization, Tokenized, tokenize
from nbmlm_fairseq.files import check_outside, new_folder
from nbmlm_fairseq.progress import progress
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.vocabulary import FAIRSEQ_SPECIALS, Specials, Vocabulary
from nbmlm_fairseq.weights.scores import NaiveBayes
from nbmlm_fairseq.weights.table import write_weights

_NOT_TAUGHT = -1


def build_directory(
    sources: Sources,
    make_tokenization: Callable[[], Tokenization],
    destdir: Path,
    selection: Selection,
    naive_bayes: NaiveBayes,
    overwrite: bool = False,
    teacher: Teacher | None = None,
    names: ClassNames | None = None,
) -> manifest.Manifest:
    """Write ``destdir``, and return its manifest.

    ``make_tokenization`` may download a tokenizer, so it is called only once the destination has been accepted.
    """
    check_outside(sources.paths, destdir)
    if teacher:
        check_can_be_taught(sources.options.multi_label, bool(sources.unlabeled))
    with new_folder(destdir, overwrite, manifest.NAME) as folder, tempfile.TemporaryDirectory(dir=folder) as scratch:
        tokenization = make_tokenization()
        tokenized = tokenize(sources, tokenization, Path(scratch), keep_texts=bool(teacher), names=names)
        catalog = tokenized.catalog
        uses = selection.uses(catalog, sources)
        vocabulary = tokenization.finish(tokenized.items, uses == ADAPTED, folder / TOKENIZER)
        lessons = teacher(material_of(tokenized)) if teacher else None
        model_labels = _model_labels(catalog, lessons)
        members = _members_of_each_file(catalog, uses, selection, model_labels, keep_uncut=bool(tokenization.window))
        token_counts = _write_items(folder, tokenized, uses, members, tokenization, vocabulary)
        _write_labels(folder, catalog, lessons)
        _write_documents(folder, tokenized, uses, selection.shards, model_labels)

        uncut = folder / (DOCUMENTS if tokenization.window else INPUTS)
        items: Ragged = read_items(uncut / "train")
        labels = catalog.labels_of(Split.TRAIN)
        if lessons and FOR_WEIGHTS in lessons.uses:
            items, labels = Ragged.concatenate([items, read_items(uncut / TAUGHT)]), np.append(labels, lessons.labels)
        importance = write_weights(folder / WEIGHTS, items, labels, vocabulary, naive_bayes)
        result = manifest.Manifest(
            features=tokenization.kind,
            dictionary_hash=vocabulary.hash,
            dictionary_size=len(vocabulary),
            first_symbols=list(vocabulary.symbols[:4]),
            special_ids=vocabulary.specials.to_dict(),
            classes=catalog.classes,
            counts={**_document_counts(tokenized, uses), **token_counts},
            settings={
                **asdict(sources),
                "adapt_on": sources.adapted,
                **tokenization.settings,
                **asdict(selection),
                "naive_bayes": {**asdict(naive_bayes), "min_df": importance.min_df},
            },
            shards=selection.shard_folders,
            exposure=tokenized.exposure,
        )
        if lessons:
            result.settings["teacher"] = {"method": lessons.teacher, "for": list(lessons.uses)}
            result.counts["taught"] = len(lessons.rows)
        result.write(folder)
    return result


def _model_labels(catalog: Catalog, lessons: Lessons | None) -> np.ndarray:
    """Return the class that a teacher gave to each document, or _NOT_TAUGHT."""
    labels = np.full(len(catalog.splits), _NOT_TAUGHT, np.int32)
    if lessons:
        labels[np.flatnonzero(catalog.splits == Split.UNLABELED)[lessons.rows]] = lessons.labels
    return labels


def _write_items(
    folder: Path,
    tokenized: Tokenized,
    uses: np.ndarray,
    members: dict[str, tuple[np.ndarray, int]],
    tokenization: Tokenization,
    vocabulary: Vocabulary,
) -> dict[str, int]:
    """Deal the items out to every .bin in one pass, write the dictionary, and return the manifest's token counts."""
    window = tokenization.window
    size_when_empty = 1 if window else 0  # an item of subwords always ends in </s>
    occurrences = np.zeros(len(vocabulary), np.int64)
    totals = Counter(tokens=0, empty_documents=0, cut_classifier_documents=0, cut_classifier_tokens=0)
    with ExitStack() as stack, progress("Writing", "documents", len(uses)) as bar:
        writers = {name: stack.enter_context(ItemWriter(folder / name, len(vocabulary))) for name in members}
        for rows, provisional in tokenized.items.chunks():
            chunk = tokenization.transform(provisional)
            totals["empty_documents"] += int((chunk.sizes <= size_when_empty).sum())
            adapted_ids = chunk.ids[np.repeat(uses[rows] == ADAPTED, chunk.sizes)]
            occurrences += np.bincount(adapted_ids, minlength=len(vocabulary))
            for name, (values, wanted) in members.items():
                items = chunk.take(np.flatnonzero(values[rows] == wanted))
                if window and name.startswith(INPUTS):
                    excess = np.maximum(items.sizes - (window - 1), 0)
                    totals["cut_classifier_documents"] += int((excess > 0).sum())
                    totals["cut_classifier_tokens"] += int(excess.sum())
                    items = _cut_to_window(items, window, vocabulary.specials)
                writers[name].add(items)
            bar.update(len(chunk))
    write_dictionary(folder / DICTIONARY, vocabulary.symbols, occurrences)
    shutil.copyfile(folder / DICTIONARY, folder / INPUTS / DICTIONARY)
    totals["tokens"] = int(occurrences[~vocabulary.is_special].sum())
    return {**totals, "unknown_tokens": int(occurrences[vocabulary.specials.unk])}


def _members_of_each_file(
    catalog: Catalog, uses: np.ndarray, selection: Selection, model_labels: np.ndarray, keep_uncut: bool
) -> dict[str, tuple[np.ndarray, int]]:
    """For each .bin, return an array with a value for every document, and the value of those that belong in it."""
    shards = selection.shard_of(uses)
    members = {f"{name}/train": (shards, number) for number, name in enumerate(selection.shard_folders)}
    members["valid"] = (uses, HELD_OUT)
    for split in _labelled_splits(catalog):
        members[f"{INPUTS}/{split}"] = (catalog.is_labelled & (catalog.splits == split), True)
    if (is_taught := model_labels != _NOT_TAUGHT).any():
        members[f"{INPUTS}/{TAUGHT}"] = (is_taught, True)
    for name in ("train", TAUGHT):
        if keep_uncut and f"{INPUTS}/{name}" in members:  # the weights are counted on whole documents
            members[f"{DOCUMENTS}/{name}"] = members[f"{INPUTS}/{name}"]
    return members


def _cut_to_window(items: Ragged, window: int, specials: Specials) -> Ragged:
    """Cut a classifier's inputs, as stock ``sentence_prediction`` drops long ones silently. It adds ``<s>`` itself."""
    cut = items.take(np.arange(len(items)), limit=window - 1)
    cut.ids[cut.offsets[1:] - 1] = specials.eos
    return cut


def _write_labels(folder: Path, catalog: Catalog, lessons: Lessons | None) -> None:
    """Write each document's labels as ``sentence_prediction`` reads one: an item of the classes' ids and ``</s>``."""
    symbols = [*FAIRSEQ_SPECIALS, *map(str, range(len(catalog.classes)))]
    marks_by_split = {str(split): catalog.marks_of(split) for split in _labelled_splits(catalog)}
    if lessons:
        marks_by_split[TAUGHT] = sparse.identity(len(catalog.classes), bool, "csr")[lessons.labels]
    for name, marks in marks_by_split.items():
        ids = np.insert(marks.indices + LABEL_OFFSET, marks.indptr[1:], Specials().eos)
        with ItemWriter(folder / LABELS / name, len(symbols)) as writer:
            writer.add(Ragged(ids, marks.indptr + np.arange(len(marks.indptr))))
    counts = np.bincount(catalog.marks_of(Split.TRAIN).indices + LABEL_OFFSET, minlength=len(symbols))
    write_dictionary(folder / LABELS / DICTIONARY, symbols, counts)


def _write_documents(
    folder: Path, tokenized: Tokenized, uses: np.ndarray, shards: int, model_labels: np.ndarray
) -> None:
    """Write a record for each document, which says where in the .bin files it is."""
    catalog = tokenized.catalog
    (folder / DOCUMENTS).mkdir(exist_ok=True)
    next_item = [0] * len(SPLIT_NAMES)
    next_adapt_item = [0] * len(USE_NAMES)
    next_taught_item = 0
    with ExitStack() as stack:
        files = {
            split: stack.enter_context(open(folder / DOCUMENTS / f"{SPLIT_NAMES[split]}.jsonl", "w", encoding="utf-8"))
            for split in np.union1d(catalog.splits, [Split.TRAIN])
        }
        for row, (id_, split, use) in enumerate(zip(tokenized.document_ids(), catalog.splits, uses, strict=True)):
            record = {
                "split": SPLIT_NAMES[split],
                "id": id_,
                "label": _recorded_label(catalog, row),
                "item": next_item[split] if catalog.is_labelled[row] else None,
                "adapt": USE_NAMES[use],
                "adapt_item": next_adapt_item[use] if use in (ADAPTED, HELD_OUT) else None,
            }
            if use == ADAPTED and shards > 1:
                record["adapt_item"], record["shard"] = divmod(next_adapt_item[use], shards)
            if model_labels[row] != _NOT_TAUGHT:
                record["model_label"] = catalog.classes[model_labels[row]]
                record["taught_item"] = next_taught_item
                next_taught_item += 1
            files[split].write(json.dumps(record) + "\n")
            next_item[split] += int(catalog.is_labelled[row])
            next_adapt_item[use] += 1


def _recorded_label(catalog: Catalog, row: int) -> str | list[str] | None:
    if not catalog.is_labelled[row]:
        return None
    names = catalog.names_of(row)
    return names if catalog.multi_label else names[0]


def _labelled_splits(catalog: Catalog) -> list[Split]:
    """The train split is always written. Where the classes are known by name, it may be empty."""
    return [split for split in Split if split == Split.TRAIN or catalog.is_labelled[catalog.splits == split].any()]


def _document_counts(tokenized: Tokenized, uses: np.ndarray) -> dict[str, Any]:
    def tally(names: tuple[str, ...], values: np.ndarray) -> dict[str, int]:
        return dict(zip(names, np.bincount(values, minlength=len(names)).tolist(), strict=True))

    documents = tally(SPLIT_NAMES, tokenized.catalog.splits)
    documents["valid"] -= tokenized.also_in_train["valid"]
    return {
        "documents": documents,
        "adapt": tally(USE_NAMES, uses),
        "also_in_train": tokenized.also_in_train,
    }
