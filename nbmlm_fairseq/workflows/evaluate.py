"""``nbmlm evaluate``: scores predictions against gold labels, joined by id."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nbmlm_fairseq.corpus.documents import Document, ReadOptions, check_classes, quoted
from nbmlm_fairseq.corpus.label_sets import split_cell
from nbmlm_fairseq.corpus.labels import JOINER, class_sizes, clean_label, label_key, spelled_labels, warn_of_lists
from nbmlm_fairseq.corpus.reader import read
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.evaluation.join import align
from nbmlm_fairseq.evaluation.metrics import Figures, MultiLabelScores, Scores, mcnemar, mean_and_deviation, median_run
from nbmlm_fairseq.evaluation.predictions import read_predictions, write_table
from nbmlm_fairseq.files import check_destination, new_file

log = logging.getLogger(__name__)

_LONGEST_ID = 200  # characters
_OPEN = -1  # the class of a document that was left without a label, as unsure or as out of scope
_CHANGES_COLUMNS = ("id", "gold", "before", "after", "change", "text")


class _LabelFile(NamedTuple):
    """The labels that one source gives to documents, be they gold or predicted."""

    name: str
    ids: list[str]
    labels: list[tuple[str, ...]]  # empty where a document was left open, or where no label applies
    texts: Sequence[str] = ()  # of the gold documents, where they are wanted

    @property
    def all_labels(self) -> list[str]:
        return [label for labels in self.labels for label in labels]

    def without(self, ids: set[str]) -> _LabelFile:
        rows = [row for row, id_ in enumerate(self.ids) if id_ not in ids]
        return _LabelFile(self.name, [self.ids[row] for row in rows], [self.labels[row] for row in rows])


class _Run(NamedTuple):
    """One file of predictions, scored."""

    name: str
    scores: Figures
    answers: np.ndarray  # for each gold document, a class or _OPEN, or a row that marks its labels
    is_right: np.ndarray  # for each gold document; one that was left open is not right

    @property
    def answered(self) -> float:
        """The share of the documents that have a predicted label. The scores are of those alone."""
        return self.scores.n / len(self.is_right)


class _IdColumns:
    """The gold table's columns from which ``predict`` may have taken its ids, as a model remembers its own."""

    def __init__(self) -> None:
        self._gold_ids: list[str] = []
        self._columns: dict[str, list[str]] = {}

    def add(self, row: Document) -> None:
        cells = row.cells or {}
        if not self._gold_ids:
            self._columns = {name: [] for name in cells}
        self._gold_ids.append(row.id)
        for name in list(self._columns):
            cell = cells.get(name, "").strip()
            if 0 < len(cell) <= _LONGEST_ID:
                self._columns[name].append(cell)
            else:
                del self._columns[name]

    def as_gold_ids(self, ids: list[str]) -> list[str]:
        """Return the gold rows' own ids in place of those that ``predict`` took from such a column."""
        return self._gold_ids if ids in self._columns.values() else ids


class _ClassIndex:
    """The classes that occur in any of the files, under whichever spelling."""

    def __init__(self, gold: _LabelFile, predictions: Sequence[_LabelFile]) -> None:
        name_of_key: dict[str, str] = {}
        name_of_spelling = {}
        for file in (gold, *predictions):  # in this order, the gold labels' commonest spelling names a class
            for spelling, _ in Counter(file.all_labels).most_common():
                key = label_key(clean_label(spelling))
                name_of_spelling[spelling] = name_of_key.setdefault(key, spelling)
        self.names = sorted(name_of_key.values())
        check_classes(len(self.names), gold.name)
        index_of_name = {name: index for index, name in enumerate(self.names)}
        self._index_of_spelling = {spelling: index_of_name[name] for spelling, name in name_of_spelling.items()}

    def indices(self, file: _LabelFile) -> np.ndarray:
        return np.array([self._index_of_spelling[labels[0]] if labels else _OPEN for labels in file.labels], int)

    def marks(self, file: _LabelFile) -> np.ndarray:
        marks = np.zeros((len(file.labels), len(self.names)), bool)
        for row, labels in enumerate(file.labels):
            marks[row, [self._index_of_spelling[label] for label in labels]] = True
        return marks

    def found_in(self, file: _LabelFile) -> set[int]:
        return {self._index_of_spelling[label] for label in file.all_labels}


def evaluate(
    runs: Sequence[Path],
    gold: str,
    options: ReadOptions,
    against: Sequence[Path] = (),
    changes: Path | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Return the report that ``--json`` prints. Its top-level figures are those of the median run.

    ``runs`` are the files of one method's predictions. If ``against`` has those of another method, the median runs of
    the two are compared by McNemar's test, and the documents on which they differ are listed in the file ``changes``.
    """
    if changes:
        _check_changes_file(changes, [*runs, *against, Path(gold)], bool(against), overwrite)
    scored = _score_files([*runs, *against], gold, options, keep_texts=bool(changes))
    these = [scored.runs[path] for path in runs]
    report = _method_report(these, scored)
    if against:
        others = [scored.runs[path] for path in against]
        report["against"] = _method_report(others, scored)
        this, other = _median(these), _median(others)
        only_this_right, only_against_right, p_value = mcnemar(this.is_right, other.is_right)
        report["only_this_right"] = only_this_right
        report["only_against_right"] = only_against_right
        report["mcnemar_p"] = p_value
        report["changed"] = len(_changed_rows(this, other))
        report["class_changes"] = _class_changes(this, other, scored)
        if changes:
            with new_file(changes, overwrite) as path:
                write_table(path, _CHANGES_COLUMNS, _changes(this, other, scored))
    return report


def _check_changes_file(changes: Path, inputs: Sequence[Path], has_against: bool, overwrite: bool) -> None:
    if not has_against:
        raise NbmlmError("--changes lists where two runs differ. Give the earlier one with --against.")
    if changes.resolve() in [path.resolve() for path in inputs]:
        raise NbmlmError(f"{changes} is being scored, so --changes cannot replace it. Choose another name.")
    check_destination(changes, overwrite)


class _Scored(NamedTuple):
    runs: dict[Path, _Run]
    classes: list[str]
    gold: _LabelFile
    truth: np.ndarray  # the gold labels, in the form of a run's answers

    def count_by_class(self, is_counted: np.ndarray) -> list[int]:
        """Count some of the gold documents by their gold labels."""
        return class_sizes(self.truth[is_counted], len(self.classes)).tolist()


def _score_files(paths: Sequence[Path], gold_source: str, options: ReadOptions, keep_texts: bool) -> _Scored:
    cells = {path: read_predictions(path, options.multi_label) for path in paths}
    gold, skipped_ids, id_columns = _read_gold(gold_source, options, keep_texts)
    cells = {path: (id_columns.as_gold_ids(ids), labels) for path, (ids, labels) in cells.items()}
    files = {path: _predicted_labels(str(path), *cells[path], gold, options.multi_label) for path in paths}
    if skipped_ids:  # the predictions may cover those rows too
        files = {path: file.without(skipped_ids) for path, file in files.items()}
    classes = _ClassIndex(gold, list(files.values()))
    if not options.multi_label:
        warn_of_lists(classes.names, gold.name)
    ids_are_row_numbers = not options.id_column and gold.ids[0] == "1"

    truth = classes.marks(gold) if options.multi_label else classes.indices(gold)
    runs = {}
    for path, file in files.items():
        gold_order = align(file.ids, file.name, gold.ids, gold.name)
        if ids_are_row_numbers and file.ids != gold.ids:
            log.warning("%s is not in row order. If it was made with --id-column, pass that here too", file.name)
        if not any(file.labels) and not options.multi_label:
            raise NbmlmError(
                f"{file.name} leaves every document open. Predict with a lower --min-confidence, or on texts that are "
                "in the model's scope."
            )
        _check_same_classes(file, gold, classes)
        if options.multi_label:
            predicted = classes.marks(file)[gold_order]
            runs[path] = _Run(
                file.name, MultiLabelScores(truth, predicted), predicted, (predicted == truth).all(axis=1)
            )
        else:
            predicted = classes.indices(file)[gold_order]
            is_answered = predicted != _OPEN
            scores = Scores.of(truth[is_answered], predicted[is_answered], len(classes.names))
            runs[path] = _Run(file.name, scores, predicted, predicted == truth)
    return _Scored(runs, classes.names, gold, truth)


def _predicted_labels(name: str, ids: list[str], cells: list[str], gold: _LabelFile, multi_label: bool) -> _LabelFile:
    """Split each cell at bars. A piece that is no gold label may be another tool's list, such as ``a;b``."""
    if not multi_label:
        return _LabelFile(name, ids, [(cell,) if cell else () for cell in cells])
    gold_keys = {label_key(label) for label in set(gold.all_labels)}
    rows = []
    for id_, cell in zip(ids, cells, strict=True):
        labels = []
        for piece in map(clean_label, cell.split(JOINER)):
            labels += [piece] if label_key(piece) in gold_keys else split_cell(piece, f"{name}, id {quoted(id_)}")
        rows.append(tuple(labels))
    return _LabelFile(name, ids, rows)


def _read_gold(source: str, options: ReadOptions, keep_texts: bool) -> tuple[_LabelFile, set[str], _IdColumns]:
    """Return the gold labels, the ids of the rows that ``--skip-unlabeled`` left out, and the columns of ids."""
    texts: list[str] = []
    gold = _LabelFile(source, ids=[], labels=[], texts=texts)
    skipped_ids: set[str] = set()
    id_columns = _IdColumns()

    def skip(row: Document) -> None:
        skipped_ids.add(row.id)
        id_columns.add(row)

    needs_cells = not options.id_column
    for document in read(source, options, labelled=True, labels_only=True, keep_cells=needs_cells, on_skip=skip):
        id_columns.add(document)
        gold.ids.append(document.id)
        gold.labels.append(document.all_labels)
        if keep_texts:
            texts.append(document.text)
    return gold, skipped_ids, id_columns


def _check_same_classes(file: _LabelFile, gold: _LabelFile, classes: _ClassIndex) -> None:
    """Refuse predictions that share no class with the gold labels, and warn if one class seems to have two names."""
    gold_classes = classes.found_in(gold)
    predicted_classes = classes.found_in(file)
    if len(gold_classes) > 1 and predicted_classes and gold_classes.isdisjoint(predicted_classes):
        example, gold_example = quoted(file.all_labels[0]), quoted(gold.all_labels[0])
        raise NbmlmError(
            f"{file.name} has labels such as {example}, and {gold.name} has {gold_example}: "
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
    metric = "accuracy" if isinstance(runs[0].scores, Scores) else "macro-f1"
    return runs[median_run([run.scores for run in runs], metric)]


def _method_report(runs: Sequence[_Run], scored: _Scored) -> dict[str, Any]:
    """Return all figures of a method's median run, and the headline figures of each of its runs."""
    median = _median(runs)
    headline = _headline(median.scores)
    report: dict[str, Any] = {
        "n": median.scores.n,
        "answered": median.answered,
        **headline,
        "accuracy_interval": median.scores.accuracy_interval(),
        "classes": _by_class(median.scores, scored.classes),
        "median_run": median.name,
        "runs": [{"file": run.name, **_headline(run.scores), "answered": run.answered} for run in runs],
    }
    if isinstance(median.scores, Scores):
        report["confusion"] = median.scores.confusion.tolist()
    if median.answered < 1:
        report["left_open"] = dict(zip(scored.classes, scored.count_by_class(median.answers == _OPEN), strict=True))
    if len(runs) > 1:
        report["mean"] = {}
        report["deviation"] = {}
        for figure in headline:
            mean, deviation = mean_and_deviation([run[figure] for run in report["runs"]])
            report["mean"][figure] = mean
            report["deviation"][figure] = deviation
    return report


def _headline(scores: Figures) -> dict[str, float]:
    headline = {"accuracy": scores.accuracy, "error": 1 - scores.accuracy, "macro_f1": scores.macro_f1}
    if isinstance(scores, MultiLabelScores):
        headline["micro_f1"] = scores.micro_f1
    return headline


def _by_class(scores: Figures, classes: list[str]) -> dict[str, dict[str, float]]:
    rows = zip(classes, scores.precision, scores.recall, scores.f1, scores.support, strict=True)
    return {
        name: {"precision": float(precision), "recall": float(recall), "f1": float(f1), "support": int(support)}
        for name, precision, recall, f1, support in rows
    }


def _changed_rows(this: _Run, other: _Run) -> np.ndarray:
    differs = this.answers != other.answers
    return np.flatnonzero(differs.reshape(len(differs), -1).any(axis=1))


def _class_changes(this: _Run, other: _Run, scored: _Scored) -> dict[str, dict[str, float]]:
    """Return what each class gains over the other run, and how many of its documents only one of the two gets right."""
    fixed = scored.count_by_class(this.is_right & ~other.is_right)
    broken = scored.count_by_class(other.is_right & ~this.is_right)
    gains = {name: getattr(this.scores, name) - getattr(other.scores, name) for name in ("precision", "recall", "f1")}
    return {
        name: {figure: float(gain[index]) for figure, gain in gains.items()}
        | {"fixed": fixed[index], "broken": broken[index]}
        for index, name in enumerate(scored.classes)
    }


def _changes(this: _Run, other: _Run, scored: _Scored) -> Iterator[list[str]]:
    """Yield a row of ``_CHANGES_COLUMNS`` for each document whose answer differs, in the order of the gold labels."""
    rows = _changed_rows(this, other)
    names = [*scored.classes, ""]  # _OPEN indexes the last
    labels = [spelled_labels(answers[rows], names) for answers in (scored.truth, other.answers, this.answers)]
    for row, gold, before, after in zip(rows, *labels, strict=True):
        change = "still wrong"
        if this.is_right[row]:
            change = "fixed"
        elif other.is_right[row]:
            change = "broken"
        yield [scored.gold.ids[row], gold, before, after, change, scored.gold.texts[row]]
