"""The shapes in which labelling tools export their records.

doccano's present shape, ``{"text": "...", "label": ["pos"]}``, needs no entry, as a list of one stands for its item.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nbmlm_fairseq.corpus.formats.nesting import Record, found_at, value_at


class Export(NamedTuple):
    tool: str
    matches: Callable[[Record], bool]
    label_field: str
    labels: Callable[[Any], list[Any]]  # takes the value of that field
    answers: Callable[[Any], list[list[Any]]]  # for --multi-label: the labels of each annotator, if there is any
    is_left_out: Callable[[Record, str], bool] = lambda record, label_column: False
    text_field: str | None = None  # the object that holds the text, if that is not the record itself


def find_export(records: Sequence[Record]) -> Export | None:
    """Return the shape that the first records of a file have, if it is a known one."""
    for export in _EXPORTS:
        if sum(map(export.matches, records)) > len(records) / 2:
            return export
    return None


def _objects(value: Any) -> list[Record]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _is_task(record: Record) -> bool:
    return isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list)


def _choices(annotations: Any) -> list[Any]:
    """Return what was chosen in Label Studio's annotations. Annotators who agree count once."""
    chosen = []
    for annotation in _objects(annotations):
        if annotation.get("was_cancelled"):
            continue
        for result in _objects(annotation.get("result")):
            choice = value_at(result, "value.choices")
            if choice is not None and choice not in chosen:
                chosen.append(choice)
            if len(chosen) > 1:  # which is refused already
                return chosen
    return chosen


def _choices_by_annotator(annotations: Any) -> list[list[Any]]:
    answers = []
    for annotation in _objects(annotations):
        if not annotation.get("was_cancelled"):
            ticked = [found_at(result, "value.choices") for result in _objects(annotation.get("result"))]
            answers.append([choice for choices in ticked if isinstance(choices, list) for choice in choices])
    return answers


def _is_cancelled(task: Record, label_column: str) -> bool:
    annotations = _objects(task.get("annotations"))
    if annotations:
        return all(annotation.get("was_cancelled") for annotation in annotations)
    return str(task.get("cancelled_annotations") or 0) != "0"


def _is_answered(record: Record) -> bool:
    has_label = "label" in record or "accept" in record
    return has_label and record.get("answer") in ("accept", "reject", "ignore")


def _is_not_accepted(record: Record, label_column: str) -> bool:
    """Tell a row that was rejected or skipped in Prodigy. Where the answer itself is the label, a rejection counts."""
    answer = record.get("answer")
    return answer == "ignore" or (answer == "reject" and label_column != "answer")


def _true_categories(cats: Any) -> list[Any]:
    return [name for name, score in cats.items() if _is_true(score)] if isinstance(cats, dict) else []


def _is_true(score: Any) -> bool:
    try:
        return float(score) > 0.5
    except (TypeError, ValueError):
        return False


def _doccano_labels(annotations: Any) -> list[Any]:
    return [annotation.get("label") for annotation in _objects(annotations)]


_EXPORTS = (
    Export(
        "Label Studio",
        matches=_is_task,
        label_field="annotations",
        labels=_choices,
        answers=_choices_by_annotator,
        is_left_out=_is_cancelled,
        text_field="data",
    ),
    Export(
        "Prodigy",
        matches=_is_answered,
        label_field="accept",
        labels=lambda accepted: [accepted],
        answers=lambda accepted: [accepted] if isinstance(accepted, list) else [],
        is_left_out=_is_not_accepted,
    ),
    Export(
        "spaCy",
        matches=lambda record: isinstance(record.get("cats"), dict),
        label_field="cats",
        labels=_true_categories,
        answers=lambda cats: [_true_categories(cats)] if cats else [],
    ),
    Export(
        "doccano",  # up to its version 1.2
        matches=lambda record: "annotation_approver" in record and "annotations" in record,
        label_field="annotations",
        labels=_doccano_labels,
        answers=lambda annotations: [_doccano_labels(annotations)] if annotations else [],
    ),
)
