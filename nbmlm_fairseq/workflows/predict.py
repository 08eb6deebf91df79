"""``nbmlm predict``: classifies a source of any size, one batch at a time."""

from __future__ import annotations

import logging
import sys
from collections import Counter
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

from nbmlm_fairseq.classifiers.opening import check_model_arguments, open_classifier
from nbmlm_fairseq.corpus.documents import ReadOptions
from nbmlm_fairseq.corpus.labels import show_counts
from nbmlm_fairseq.corpus.sources import text_batches
from nbmlm_fairseq.evaluation.predictions import PredictionWriter
from nbmlm_fairseq.files import new_file

log = logging.getLogger(__name__)

_NOT_CSV = (".tsv", ".json", ".jsonl", ".xlsx", ".parquet", ".gz", ".bz2", ".xz", ".zip")


def predict(
    model: Path, source: str, options: ReadOptions, out: Path | None, data: Path | None = None, overwrite: bool = False
) -> None:
    """Write the predictions as CSV to ``out``, or to standard output."""
    check_model_arguments(model, source, out)
    if out and out.suffix.lower() in _NOT_CSV:
        log.warning("%s will hold plain CSV, whatever its name", out)
    counts: Counter[str] = Counter()
    blank_texts = 0
    with ExitStack() as stack:
        file = sys.stdout
        if out:
            temporary = stack.enter_context(new_file(out, overwrite))
            file = stack.enter_context(open(temporary, "w", encoding="utf-8", newline=""))
        classifier = open_classifier(model, data)
        batches = text_batches(source, options, classifier.text_columns, "Predicting")
        first_batch = next(batches)  # so that a source that cannot be read leaves no header behind
        writer = PredictionWriter(file, classifier.classes)
        for ids, texts in chain([first_batch], batches):
            probabilities, blank_in_batch = classifier.probabilities(texts)
            writer.write(ids, probabilities)
            counts.update(classifier.classes[best] for best in probabilities.argmax(axis=1))
            blank_texts += blank_in_batch
    log.info("Predicted %s", show_counts(counts))
    if blank_texts:
        log.warning(
            "%s documents are empty or hold no known word, so their predictions say nothing", f"{blank_texts:,}"
        )
