"""``nbmlm predict``: classifies a source of any size, one batch at a time."""

from __future__ import annotations

import logging
import sys
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO

from nbmlm_fairseq.classifier.explaining import explain
from nbmlm_fairseq.classifier.opening import check_model_arguments, open_classifier
from nbmlm_fairseq.classifier.saved import Classifier
from nbmlm_fairseq.corpus.documents import Document, ReadOptions, quoted
from nbmlm_fairseq.corpus.labels import class_sizes, show_counts
from nbmlm_fairseq.corpus.sources import document_batches
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.evaluation.predictions import PredictionWriter
from nbmlm_fairseq.files import new_file
from nbmlm_fairseq.parts import load_part

log = logging.getLogger(__name__)

_NOT_CSV = (".tsv", ".json", ".jsonl", ".xlsx", ".parquet", ".gz", ".bz2", ".xz", ".zip")


@dataclass(frozen=True)
class Extras:
    """The columns that the user has asked for, beside the usual ones."""

    keep_columns: bool = False
    min_confidence: float | None = None
    explain: int = 0  # words


def predict(
    model: Path,
    source: str,
    options: ReadOptions,
    out: Path | None,
    data: Path | None = None,
    overwrite: bool = False,
    extras: Extras | None = None,
) -> None:
    """Write the predictions as CSV to ``out``, or to standard output."""
    extras = extras or Extras()
    check_model_arguments(model, source, out)
    if out and out.suffix.lower() in _NOT_CSV:
        log.warning("%s will hold plain CSV, whatever its name", out)
    with ExitStack() as stack:
        file = sys.stdout
        if out:
            temporary = stack.enter_context(new_file(out, overwrite))
            file = stack.enter_context(open(temporary, "w", encoding="utf-8", newline=""))
        classifier = open_classifier(model, load_part, data)
        _check_flags(model, classifier, options, extras)
        batches = document_batches(
            source, options, classifier.text_columns, "Predicting", extras.keep_columns, classifier.id_column
        )
        first_batch = next(batches)  # so that a source that cannot be read leaves no header behind
        answerer = _Answerer(classifier, file, extras, first_batch[0])
        for batch in chain([first_batch], batches):
            answerer.answer(batch)
            file.flush()  # the program at the other end of a pipe may be waiting
    answerer.report()


def _check_flags(model: Path, classifier: Classifier, options: ReadOptions, extras: Extras) -> None:
    if classifier.kind.exclusive and options.multi_label:
        raise NbmlmError(f"{model} gives one label a text. To give several, train it with --multi-label.")
    if not classifier.kind.exclusive and extras.min_confidence is not None:
        raise NbmlmError(
            f"{model} gives several labels a text, each from a threshold of its own. Leave out --min-confidence, and "
            "filter by the columns of probabilities."
        )


class _Answerer:
    """Writes each batch's rows, and counts what the summary tells."""

    def __init__(self, classifier: Classifier, file: IO[str], extras: Extras, first: Document) -> None:
        self._classifier = classifier
        self._extras = extras
        self._columns = list(_cells(first)) if extras.keep_columns else []
        self._writer = PredictionWriter(
            file,
            classifier.classes,
            self._columns,
            extras.min_confidence,
            bool(extras.explain),
            classifier.kind,
            classifier.scope.threshold if classifier.scope else None,
        )
        self._counts: Counter[str] = Counter()
        self._open = 0
        self._strange = 0
        self._blank = 0
        self._late_fields: set[str] = set()

    def answer(self, batch: list[Document]) -> None:
        texts = [document.text for document in batch]
        if self._extras.explain:
            answers, explanations = explain(self._classifier, texts, self._extras.explain)
        else:
            answers, explanations = self._classifier.answers(texts), None
        probabilities, blank, in_scope, is_in_scope = answers
        kept_cells = [self._kept_cells(document) for document in batch] if self._columns else None
        self._writer.write([document.id for document in batch], probabilities, kept_cells, explanations, in_scope)
        is_sure = probabilities.max(axis=1) >= (self._extras.min_confidence or 0)
        answered = probabilities[is_in_scope & is_sure]
        classes = self._classifier.classes
        sizes = class_sizes(self._classifier.kind.chosen(answered), len(classes))
        self._counts.update({classes[index]: int(sizes[index]) for index in sizes.nonzero()[0]})
        self._open += int((is_in_scope & ~is_sure).sum())
        self._strange += int((~is_in_scope).sum())
        self._blank += blank

    def report(self) -> None:
        if self._counts:
            log.info("Predicted %s", show_counts(self._counts))
        if scope := self._classifier.scope:
            log.info("Gave no label to %s documents, whose in_scope is below %g", f"{self._strange:,}", scope.threshold)
        if self._extras.min_confidence is not None:
            log.info("Left %s documents open, below a confidence of %g", f"{self._open:,}", self._extras.min_confidence)
        if self._blank:
            log.warning(
                "%s documents are empty or hold no known word, so their predictions say nothing", f"{self._blank:,}"
            )
        if self._late_fields:
            names = ", ".join(map(quoted, sorted(self._late_fields)[:10]))
            log.warning("These fields were not kept, as the first records do not have them: %s", names)

    def _kept_cells(self, document: Document) -> list[str]:
        cells = _cells(document)
        self._late_fields.update(cells.keys() - self._columns)
        return [cells.get(name, "") for name in self._columns]


def _cells(document: Document) -> dict[str, str]:
    """Return a document's own columns. Where the source is no table, its text is the only one."""
    return {"text": document.text} if document.cells is None else document.cells
