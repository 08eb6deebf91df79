"""``nbmlm evaluate``: scores predictions against gold labels, joined by id."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.corpus.documents import ReadOptions, quoted
from nbmlm_fairseq.corpus.ids import align
from nbmlm_fairseq.corpus.labels import clean_label, label_key
from nbmlm_fairseq.corpus.limits import check_classes
from nbmlm_fairseq.corpus.reader import read
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.evaluation.metrics import Scores, mcnemar, mean_and_deviation, median_run
from nbmlm_fairseq.evaluation.predictions import read_predictions

log = logging.getLogger(__name__)


def evaluate(runs: Sequence[Path], gold: str, options: ReadOptions, against: Sequence[Path] = ()) -> dict[str, Any]:
    """The report that ``--json`` prints. Its top-level figures are those of the median run."""
    files = {path: read_predictions(path) for path in (*runs, *against)}
    skipped: set[str] = set()
    documents = read(gold, options, labelled=True, labels_only=True, on_skip=skipped.add)
    ids, labels = zip(*((document.id, str(document.label)) for document in documents), strict=True)
    if skipped:  # the predictions may cover those rows too
        for path, (its_ids, its_labels) in files.items():
            kept = [id_ not in skipped for id_ in its_ids]
            files[path] = list(compress(its_ids, kept)), list(compress(its_labels, kept))
    spellings = {
        label: label_key(clean_label(label))
        for some in (labels, *(f[1] for f in files.values()))
        for label, _ in Counter(some).most_common()
    }
    names = {key: label for label, key in reversed(spellings.items())}  # gold's commonest spelling wins
    classes = sorted(names.values())
    check_classes(len(classes), gold)
    index = {label: classes.index(names[key]) for label, key in spellings.items()}
    truth = np.array([index[label] for label in labels])

    predicted = {}
    for path, (its_ids, its_labels) in files.items():
        predicted[path] = np.array([index[label] for label in its_labels], int)[align(its_ids, str(path), ids, gold)]
        if not options.id_column and ids[0] == "1" and tuple(its_ids) != ids:
            log.warning("%s is not in row order. If it was made with --id-column, pass that here too", path)
        if len(set(truth)) > 1 and not np.isin(predicted[path], truth).any():
            raise NbmlmError(
                f"{path} has labels such as {quoted(its_labels[0])}, and {gold} has {quoted(labels[0])}: they share "
                "none. Check --label-column."
            )
        extra, never = np.setdiff1d(predicted[path], truth), np.setdiff1d(truth, predicted[path])
        if len(extra) and len(never):
            log.warning(
                "%s has the label %s, which %s lacks, and never %s. If they are one class, spell them alike",
                *(path, quoted(classes[extra[0]]), gold, quoted(classes[never[0]])),
            )

    def side(paths: Sequence[Path]) -> tuple[dict[str, Any], np.ndarray]:
        scores = [Scores.of(truth, predicted[path], len(classes)) for path in paths]
        median = median_run(scores)
        report = {**_figures(scores[median], classes), "median_run": str(paths[median])}
        report["runs"] = [{"file": str(path), **_headline(run)} for path, run in zip(paths, scores, strict=True)]
        for key in _headline(scores[0]) if len(paths) > 1 else ():
            mean, deviation = mean_and_deviation([run[key] for run in report["runs"]])
            report.setdefault("mean", {})[key], report.setdefault("deviation", {})[key] = mean, deviation
        return report, predicted[paths[median]] == truth

    report, right = side(runs)
    if against:
        report["against"], other_right = side(against)
        report["only_this_right"], report["only_against_right"], report["mcnemar_p"] = mcnemar(right, other_right)
    return report


def _headline(scores: Scores) -> dict[str, float]:
    return {"accuracy": scores.accuracy, "error": 1 - scores.accuracy, "macro_f1": scores.macro_f1}


def _figures(scores: Scores, classes: list[str]) -> dict[str, Any]:
    columns = {name: getattr(scores, name).tolist() for name in ("precision", "recall", "f1", "support")}
    return {
        "n": scores.n,
        **_headline(scores),
        "accuracy_interval": scores.accuracy_interval(),
        "classes": {name: {key: values[i] for key, values in columns.items()} for i, name in enumerate(classes)},
        "confusion": scores.confusion.tolist(),
    }
