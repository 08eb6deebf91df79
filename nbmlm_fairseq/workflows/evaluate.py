"""``nbmlm evaluate``: scores predictions against gold labels, joined by id."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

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

_OPEN = -1  # the class of a document that `predict --min-confidence` left without a label


class _LabelFile(NamedTuple):
    """The labels that one source gives to documents, be they gold or predicted."""

    name: str
    ids: list[str]
    labels: list[str]

    def without(self, ids: set[str]) -> _LabelFile:
        rows = [row for row, id_ in enumerate(self.ids) if id_ not in ids]
        return _LabelFile(self.name, [self.ids[row] for row in rows], [self.labels[row] for row in rows])


class _Run(NamedTuple):
    """One file of predictions, scored."""

    name: str
    scores: Scores
    is_right: np.ndarray  # for each gold document; one that was left open is not right

    @property
    def answered(self) -> float:
        """The share of the documents that have a predicted label. The scores are of those alone."""
        return self.scores.n / len(self.is_right)


class _ClassIndex:
    """The classes that occur in any of the files, under whichever spelling."""

    def __init__(self, gold: _LabelFile, predictions: Sequence[_LabelFile]) -> None:
        name_of_key: dict[str, str] = {}
        name_of_spelling = {}
        for file in (gold, *predictions):  # in this order, the gold labels' commonest spelling names a class
            for spelling, _ in Counter(filter(None, file.labels)).most_common():
                key = label_key(clean_label(spelling))
                name_of_spelling[spelling] = name_of_key.setdefault(key, spelling)
        self.names = sorted(name_of_key.values())
        check_classes(len(self.names), gold.name)
        index_of_name = {name: index for index, name in enumerate(self.names)}
        self._index_of_spelling = {spelling: index_of_name[name] for spelling, name in name_of_spelling.items()}

    def indices(self, file: _LabelFile) -> np.ndarray:
        return np.array([self._index_of_spelling[label] if label else _OPEN for label in file.labels], int)


def evaluate(runs: Sequence[Path], gold: str, options: ReadOptions, against: Sequence[Path] = ()) -> dict[str, Any]:
    """Return the report that ``--json`` prints. Its top-level figures are those of the median run.

    ``runs`` are the files of one method's predictions. If ``against`` has those of another method, the median runs of
    the two are compared by McNemar's test.
    """
    scored = _score_files([*runs, *against], gold, options)
    these = [scored.runs[path] for path in runs]
    report = _method_report(these, scored.classes)
    if against:
        others = [scored.runs[path] for path in against]
        report["against"] = _method_report(others, scored.classes)
        only_this_right, only_against_right, p_value = mcnemar(_median(these).is_right, _median(others).is_right)
        report["only_this_right"] = only_this_right
        report["only_against_right"] = only_against_right
        report["mcnemar_p"] = p_value
    return report


class _Scored(NamedTuple):
    runs: dict[Path, _Run]
    classes: list[str]


def _score_files(paths: Sequence[Path], gold_source: str, options: ReadOptions) -> _Scored:
    files = {path: _LabelFile(str(path), *read_predictions(path)) for path in paths}
    gold, skipped_ids = _read_gold(gold_source, options)
    if skipped_ids:  # the predictions may cover those rows too
        files = {path: file.without(skipped_ids) for path, file in files.items()}
    classes = _ClassIndex(gold, list(files.values()))
    truth = classes.indices(gold)
    ids_are_row_numbers = not options.id_column and gold.ids[0] == "1"

    runs = {}
    for path, file in files.items():
        gold_order = align(file.ids, file.name, gold.ids, gold.name)
        if ids_are_row_numbers and file.ids != gold.ids:
            log.warning("%s is not in row order. If it was made with --id-column, pass that here too", file.name)
        if not any(file.labels):
            raise NbmlmError(f"{file.name} leaves every document open. Predict with a lower --min-confidence.")
        _check_same_classes(file, gold, classes)
        predicted = classes.indices(file)[gold_order]
        is_answered = predicted != _OPEN
        scores = Scores.of(truth[is_answered], predicted[is_answered], len(classes.names))
        runs[path] = _Run(file.name, scores, predicted == truth)
    return _Scored(runs, classes.names)


def _read_gold(source: str, options: ReadOptions) -> tuple[_LabelFile, set[str]]:
    """Return the gold labels, and the ids of the rows that ``--skip-unlabeled`` left out."""
    gold = _LabelFile(source, ids=[], labels=[])
    skipped_ids: set[str] = set()
    for document in read(source, options, labelled=True, labels_only=True, on_skip=lambda row: skipped_ids.add(row.id)):
        gold.ids.append(document.id)
        gold.labels.append(str(document.label))
    return gold, skipped_ids


def _check_same_classes(file: _LabelFile, gold: _LabelFile, classes: _ClassIndex) -> None:
    """Refuse predictions that share no class with the gold labels, and warn if one class seems to have two names."""
    gold_classes = set(classes.indices(gold).tolist())
    predicted_classes = set(classes.indices(file).tolist()) - {_OPEN}
    if len(gold_classes) > 1 and gold_classes.isdisjoint(predicted_classes):
        example = next(label for label in file.labels if label)
        raise NbmlmError(
            f"{file.name} has labels such as {quoted(example)}, and {gold.name} has {quoted(gold.labels[0])}: "
            "they share none. Check --label-column."
        )
    only_predicted = predicted_classes - gold_classes
    never_predicted = gold_classes - predicted_classes
    if only_predicted and never_predicted:
        log.warning(
            "%s has the label %s, which %s lacks, and never %s. If they are one class, spell them alike",
            file.name,
            quoted(classes.names[min(only_predicted)]),
            gold.name,
            quoted(classes.names[min(never_predicted)]),
        )


def _median(runs: Sequence[_Run]) -> _Run:
    return runs[median_run([run.scores for run in runs])]


def _method_report(runs: Sequence[_Run], classes: list[str]) -> dict[str, Any]:
    """Return all figures of a method's median run, and the headline figures of each of its runs."""
    median = _median(runs)
    headline = _headline(median.scores)
    report: dict[str, Any] = {
        "n": median.scores.n,
        "answered": median.answered,
        **headline,
        "accuracy_interval": median.scores.accuracy_interval(),
        "classes": _by_class(median.scores, classes),
        "confusion": median.scores.confusion.tolist(),
        "median_run": median.name,
        "runs": [{"file": run.name, **_headline(run.scores), "answered": run.answered} for run in runs],
    }
    if len(runs) > 1:
        report["mean"] = {}
        report["deviation"] = {}
        for figure in headline:
            mean, deviation = mean_and_deviation([run[figure] for run in report["runs"]])
            report["mean"][figure] = mean
            report["deviation"][figure] = deviation
    return report


def _headline(scores: Scores) -> dict[str, float]:
    return {"accuracy": scores.accuracy, "error": 1 - scores.accuracy, "macro_f1": scores.macro_f1}


def _by_class(scores: Scores, classes: list[str]) -> dict[str, dict[str, float]]:
    rows = zip(classes, scores.precision, scores.recall, scores.f1, scores.support, strict=True)
    return {
        name: {"precision": float(precision), "recall": float(recall), "f1": float(f1), "support": int(support)}
        for name, precision, recall, f1, support in rows
    }
