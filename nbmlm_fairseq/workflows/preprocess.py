"""Users' files to a data directory."""

from __future__ import annotations

import json
import logging
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.datadir import directory, manifest
from nbmlm_fairseq.datadir.binarized import ItemWriter, read_items
from nbmlm_fairseq.datadir.dictionary import write_dictionary
from nbmlm_fairseq.datadir.directory import DICTIONARY, DOCUMENTS, INPUTS, LABEL_OFFSET, LABELS
from nbmlm_fairseq.files import check_outside, new_folder
from nbmlm_fairseq.progress import progress
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.vocabulary import FAIRSEQ_SPECIALS, Specials, Vocabulary
from nbmlm_fairseq.weights.scores import NaiveBayes
from nbmlm_fairseq.workflows.features import Features
from nbmlm_fairseq.workflows.selection import ADAPTED, HELD_OUT, USES, Selection
from nbmlm_fairseq.workflows.staging import SPLITS, TEST, TRAIN, UNLABELED, VALID, Sources, Staged, stage
from nbmlm_fairseq.workflows.weights import write_weights

log = logging.getLogger(__name__)


def preprocess(
    sources: Sources,
    make_features: Callable[[], Features],
    destdir: Path,
    selection: Selection,
    naive_bayes: NaiveBayes,
    overwrite: bool = False,
) -> manifest.Manifest:
    check_outside([source for _, source in sources.by_split()], destdir)
    with new_folder(destdir, overwrite, manifest.NAME) as folder, tempfile.TemporaryDirectory(dir=folder) as scratch:
        features = make_features()
        staged = stage(sources, features.encode, Path(scratch))
        uses = selection.uses(staged, sources)
        vocabulary = features.finish(staged.items, uses == ADAPTED, folder / directory.TOKENIZER)
        token_counts = _write_items(folder, staged, uses, selection, features, vocabulary)
        _write_labels(folder, staged)
        _write_documents(folder, staged, uses, selection.shards)

        uncut = read_items(folder / (DOCUMENTS if features.window else INPUTS) / "train")
        train_labels = staged.labels[staged.splits == TRAIN]
        min_df = write_weights(folder / directory.WEIGHTS, uncut, train_labels, vocabulary, naive_bayes).min_df
        result = manifest.Manifest(
            features=features.kind,
            dictionary_hash=vocabulary.hash,
            dictionary_size=len(vocabulary),
            first_symbols=list(vocabulary.symbols[:4]),
            special_ids=vocabulary.specials.to_dict(),
            classes=staged.classes,
            test_texts_seen="test" in sources.adapted,
            counts={**_document_counts(staged, uses), **token_counts},
            settings={
                **asdict(sources),
                "options": sources.options.flags(),
                "adapt_on": sources.adapted,
                **features.settings,
                **asdict(selection),
                "naive_bayes": {**asdict(naive_bayes), "min_df": min_df},
            },
            shards=selection.shard_folders,
        )
        result.write(folder)
    return result


def _write_items(
    folder: Path, staged: Staged, uses: np.ndarray, selection: Selection, features: Features, vocabulary: Vocabulary
) -> dict[str, int]:
    """Deals the staged items out to every .bin in one pass, and writes the dictionary with their counts."""
    shards = selection.shard_of(uses)
    outputs = {f"{name}/train": (shards, number) for number, name in enumerate(selection.shard_folders)}
    outputs["valid"] = uses, HELD_OUT
    for split in _labelled_splits(staged):
        outputs[f"{INPUTS}/{SPLITS[split]}"] = staged.splits, split
    if features.window:  # weights are counted on whole documents
        outputs[f"{DOCUMENTS}/train"] = staged.splits, TRAIN

    occurrences = np.zeros(len(vocabulary), np.int64)
    totals = Counter(tokens=0, empty_documents=0, cut_classifier_documents=0, cut_classifier_tokens=0)
    with ExitStack() as stack, progress("Writing", "documents", len(uses)) as bar:
        writers = {name: stack.enter_context(ItemWriter(folder / name, len(vocabulary))) for name in outputs}
        for rows, chunk in staged.items.chunks():
            chunk = features.transform(chunk)
            totals["empty_documents"] += int((chunk.sizes <= bool(features.window)).sum())
            adapted = chunk.ids[np.repeat(shards[rows] >= 0, chunk.sizes)]
            occurrences += np.bincount(adapted, minlength=len(vocabulary))
            for name, (codes, code) in outputs.items():
                items = chunk.take(np.flatnonzero(codes[rows] == code))
                if name.startswith(INPUTS) and features.window:
                    excess = np.maximum(items.sizes - (features.window - 1), 0)
                    totals["cut_classifier_documents"] += int((excess > 0).sum())
                    totals["cut_classifier_tokens"] += int(excess.sum())
                    items = _cut(items, features.window, vocabulary.specials)
                writers[name].add(items)
            bar.update(len(chunk))
    write_dictionary(folder / DICTIONARY, vocabulary.symbols, occurrences)
    shutil.copyfile(folder / DICTIONARY, folder / INPUTS / DICTIONARY)
    totals["tokens"] = int(occurrences[~vocabulary.is_special].sum())
    return {**totals, "unknown_tokens": int(occurrences[vocabulary.specials.unk])}


def _cut(items: Ragged, window: int, specials: Specials) -> Ragged:
    """Stock ``sentence_prediction`` drops long items silently, and adds ``<s>`` itself."""
    cut = items.take(np.arange(len(items)), limit=window - 1)
    cut.ids[cut.offsets[1:] - 1] = specials.eos
    return cut


def _write_labels(folder: Path, staged: Staged) -> None:
    symbols = [*FAIRSEQ_SPECIALS, *map(str, range(len(staged.classes)))]
    for split in _labelled_splits(staged):
        ids = staged.labels[staged.splits == split] + LABEL_OFFSET
        pairs = np.stack([ids, np.full_like(ids, Specials().eos)], axis=1)
        with ItemWriter(folder / LABELS / SPLITS[split], len(symbols)) as writer:
            writer.add(Ragged(pairs.ravel(), 2 * np.arange(len(ids) + 1)))
    counts = np.bincount(staged.labels[staged.splits == TRAIN] + LABEL_OFFSET, minlength=len(symbols))
    write_dictionary(folder / LABELS / DICTIONARY, symbols, counts)


def _write_documents(folder: Path, staged: Staged, uses: np.ndarray, shards: int) -> None:
    (folder / DOCUMENTS).mkdir(exist_ok=True)
    next_item, next_adapt_item = [0] * len(SPLITS), [0] * len(USES)
    with ExitStack() as stack:
        files = {
            split: stack.enter_context(open(folder / DOCUMENTS / f"{SPLITS[split]}.jsonl", "w", encoding="utf-8"))
            for split in np.unique(staged.splits)
        }
        for id_, split, label, use in zip(staged.ids(), staged.splits, staged.labels, uses, strict=True):
            record = {
                "split": SPLITS[split],
                "id": id_,
                "label": None if split == UNLABELED else staged.classes[label],
                "item": None if split == UNLABELED else next_item[split],
                "adapt": USES[use],
                "adapt_item": next_adapt_item[use] if use <= HELD_OUT else None,
            }
            if use == ADAPTED and shards > 1:
                record["adapt_item"], record["shard"] = divmod(next_adapt_item[use], shards)
            files[split].write(json.dumps(record) + "\n")
            next_item[split] += 1
            next_adapt_item[use] += 1


def _labelled_splits(staged: Staged) -> list[int]:
    return [split for split in (TRAIN, VALID, TEST) if (staged.splits == split).any()]


def _document_counts(staged: Staged, uses: np.ndarray) -> dict[str, Any]:
    def tally(names: tuple[str, ...], codes: np.ndarray) -> dict[str, int]:
        return dict(zip(names, np.bincount(codes, minlength=len(names)).tolist(), strict=True))

    in_train = staged.digests[staged.splits == TRAIN]
    return {
        "documents": tally(SPLITS, staged.splits),
        "adapt": tally(USES, uses),
        "also_in_train": {
            SPLITS[split]: int(np.isin(staged.digests[staged.splits == split], in_train).sum())
            for split in (VALID, TEST)
        },
    }
