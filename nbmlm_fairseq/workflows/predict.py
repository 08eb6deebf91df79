"""A model and users' texts to predictions or vectors."""

from __future__ import annotations

import logging
import sys
import tempfile
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from nbmlm_fairseq.classifiers import saved
from nbmlm_fairseq.classifiers.saved import Classifier
from nbmlm_fairseq.classifiers.transformer import Transformer
from nbmlm_fairseq.corpus.cleaning import Cleaning
from nbmlm_fairseq.corpus.documents import ColumnNames, ReadOptions, in_batches
from nbmlm_fairseq.corpus.labels import show_counts
from nbmlm_fairseq.corpus.reader import locate, read
from nbmlm_fairseq.datadir.manifest import NGRAMS
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.evaluation.predictions import PredictionWriter
from nbmlm_fairseq.files import new_file
from nbmlm_fairseq.progress import progress

log = logging.getLogger(__name__)

_NOT_CSV = (".tsv", ".json", ".jsonl", ".xlsx", ".parquet", ".gz", ".bz2", ".xz", ".zip")


def open_classifier(path: Path, data: Path | None = None) -> Classifier:
    """A saved model, a fine-tuned checkpoint, or the Transformers folder that one was converted to."""
    if not path.is_file() and ((path / saved.NAME).exists() or not (path / "config.json").exists()):
        return Classifier.load(path)
    part = open_encoder(path, data)
    cleaning = Cleaning(**part.encoder.cleaning)
    return Classifier(part.encoder.classes, {"nb-mlm": part}, np.zeros(len(part.encoder.classes)), cleaning)


def open_encoder(path: Path, data: Path | None = None) -> Transformer:
    with tempfile.TemporaryDirectory() as scratch:
        if path.is_file():
            from nbmlm_fairseq.bridge.convert import to_transformers

            to_transformers(path, Path(scratch), data, classifier_only=True)
        return Transformer.load(Path(scratch) if path.is_file() else path, {})


def predict(
    model: Path, source: str, options: ReadOptions, out: Path | None, data: Path | None = None, overwrite: bool = False
) -> None:
    """Streams the CSV to ``out``, or to standard output."""
    _check_arguments(model, source, out)
    if out and out.suffix.lower() in _NOT_CSV:
        log.warning("%s will hold plain CSV, whatever its name", out)
    with ExitStack() as stack:
        temporary = stack.enter_context(new_file(out, overwrite)) if out else None
        classifier = open_classifier(model, data)
        batches = _batches(source, options, classifier.about.get("text_columns", ()), "Predicting")
        first = next(batches)  # so that a source that cannot be read leaves no header behind
        file = stack.enter_context(open(temporary, "w", encoding="utf-8", newline="")) if temporary else sys.stdout
        writer, counts, blank = PredictionWriter(file, classifier.classes), Counter[str](), 0
        for ids, texts in chain([first], batches):
            probabilities, unknown = classifier.probabilities(texts)
            writer.write(ids, probabilities)
            counts.update(classifier.classes[best] for best in probabilities.argmax(axis=1))
            blank += unknown
    log.info("Predicted %s", show_counts(counts))
    if blank:
        log.warning("%s documents are empty or hold no known word, so their predictions say nothing", f"{blank:,}")


def embed(model: Path, source: str, options: ReadOptions, out: Path, overwrite: bool = False) -> tuple[int, int]:
    """Writes the arrays ``ids`` and ``vectors``, in the order of the source. Returns the shape of the second."""
    _check_arguments(model, source, out)
    if out.suffix != ".npz":
        raise NbmlmError(f"--out {out} would be a NumPy archive. End its name in .npz.")
    with new_file(out, overwrite) as temporary:
        embed_texts, columns = _open_embedder(model)
        ids, blocks = [], []
        for batch_ids, texts in _batches(source, options, columns, "Embedding"):
            ids += batch_ids
            blocks.append(embed_texts(texts))
        vectors = np.concatenate(blocks)
        if unknown := int((~vectors.any(axis=1)).sum()):
            log.warning("%s documents have no known n-gram, and get a vector of zeros", f"{unknown:,}")
        np.savez(temporary, ids=np.array(ids), vectors=vectors)
    return vectors.shape


def _open_embedder(path: Path) -> tuple[Callable[[list[str]], np.ndarray], Sequence[str]]:
    if path.is_file() or path.suffix == ".pt":
        from nbmlm_fairseq.bridge.checkpoints import Checkpoint
        from nbmlm_fairseq.bridge.vectors import read_vector_model

        checkpoint = Checkpoint(path)
        if checkpoint.notes and checkpoint.notes.features == NGRAMS:
            model, clean = read_vector_model(checkpoint), Cleaning(**checkpoint.notes.cleaning)
            return lambda texts: model.embed(list(map(clean, texts))), ()
        if not (checkpoint.notes and checkpoint.notes.classifier_window):
            raise NbmlmError(
                f"{path} holds no document vectors and no classifier. Give a checkpoint of dv_ngrams_cosine or of "
                "nb_classify, or a model from `nbmlm fit`."
            )
    classifier = open_classifier(path)
    return classifier.embed, classifier.about.get("text_columns", ())


def _check_arguments(model: Path, source: str, out: Path | None) -> None:
    path = locate(source)
    if (path / saved.NAME).exists() or (path.suffix == ".pt" and zipfile.is_zipfile(path)):
        raise NbmlmError(f"{source} is a model, and {model} should be. Give the model first, then the texts.")
    if out and out.resolve() == path.resolve():
        raise NbmlmError(f"--out {out} would replace the texts. Choose another name.")


def _batches(
    source: str, options: ReadOptions, columns: Sequence[str], what: str
) -> Iterator[tuple[list[str], list[str]]]:
    with progress(what, "documents") as bar:
        for batch in in_batches(read(source, replace(options, trained=ColumnNames(tuple(columns))), labelled=False)):
            yield [document.id for document in batch], [document.text for document in batch]
            bar.update(len(batch))
