"""The shapes in which labelling tools export their records.

doccano's present shape, ``{"text": "...", "label": ["pos"]}``, needs no entry, as a list of one stands for its item.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nbmlm_fairseq.corpus.formats.nesting import Record, value_at


class Export(NamedTuple):
    tool: str
    matches: Callable[[Record], bool]
    label_field: str
    labels: Callable[[Any], list[Any]]  # takes the value of that field
    is_left_out: Callable[[Record, str], bool] = lambda record, label_column: False
    text_field: str | None = None  # the object that holds the text, if that is not the record itself
    has_answers: bool = False  # ``labels`` gives each annotator's answer, which may be a list itself

    def labels_by_answer(self, value: Any) -> list[list[Any]]:
        """Return the labels of each distinct answer. There is always one answer, which may be empty."""
        found = self.labels(value)
        if not self.has_answers:
            return [found]
        return [answer if isinstance(answer, list) else [answer] for answer in found] or [[]]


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
            if isinstance(choice, list):  # in whichever order they were ticked
                choice = sorted(choice, key=str)
            if choice is not None and choice not in chosen:
                chosen.append(choice)
            if len(chosen) > 1:  # which is refused already
                return chosen
    return chosen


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


_EXPORTS = (
    Export("Label Studio", _is_task, "annotations", _choices, _is_cancelled, text_field="data", has_answers=True),
    Export("Prodigy", _is_answered, "accept", lambda accepted: [accepted], _is_not_accepted, has_answers=True),
    Export("spaCy", lambda record: isinstance(record.get("cats"), dict), "cats", _true_categories),
    Export(
        "doccano",  # up to its version 1.2
        lambda record: "annotation_approver" in record and "annotations" in record,
        "annotations",
        lambda annotations: [annotation.get("label") for annotation in _objects(annotations)],
    ),
)
