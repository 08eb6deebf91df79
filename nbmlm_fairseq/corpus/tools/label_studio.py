"""Label Studio. Its JSON has a record for each task, and its JSON-MIN and CSV have one for each annotation."""

from __future__ import annotations

from typing import Any

from nbmlm_fairseq.corpus.cells import fold
from nbmlm_fairseq.corpus.documents import ReadOptions
from nbmlm_fairseq.corpus.label_sets import parsed_cell
from nbmlm_fairseq.corpus.records import Record, as_cell, keys_of, objects_in
from nbmlm_fairseq.corpus.tools.base import Answer, Export, as_answer

_CONTROLS = ("choices", "taxonomy", "rating")  # those that label a whole text
_BOOKKEEPING = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement", "history"}
_RENAMED = "_data_"  # in CSV, begins the name of an imported column that a question has too


def _chosen(value: Any) -> Answer:
    """Return the labels in a result's value. A path through a taxonomy is one label, spelled as the tool shows it."""
    if isinstance(value, list):
        return [label for item in value for label in _chosen(item)]
    if not isinstance(value, dict):
        return as_answer(value)
    picks = next((value[control] for control in _CONTROLS if control in value), None)
    if picks is None or "start" in value:  # the choice is about a span
        return []
    return [" / ".join(as_answer(pick)) for pick in (picks if isinstance(picks, list) else [picks])]


class LabelStudio(Export):
    """A model's ``predictions`` and an annotator's ``drafts`` are no answers."""

    tool = "Label Studio"

    @staticmethod
    def wrote(record: Record) -> bool:
        return isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list)

    def text_fields(self) -> list[str]:
        return [f"data.{key}" for key in keys_of(objects_in([record.get("data") for record in self.records]))]

    def questions(self) -> list[str]:
        return keys_of(answers for record in self.records for answers in self._annotations(record))

    def likely_questions(self, options: ReadOptions) -> list[list[str]]:
        questions = self.questions()
        return [questions] if options.multi_label and questions else [[question] for question in questions]

    def answers(self, record: Record, questions: list[str]) -> list[Answer]:
        return [[label for one in questions for label in chosen.get(one, ())] for chosen in self._annotations(record)]

    def is_set_aside(self, record: Record, questions: list[str]) -> bool:
        was_skipped = objects_in(record.get("annotations")) or as_cell(record.get("cancelled_annotations")).strip("0")
        return bool(was_skipped) and not self._annotations(record)

    @staticmethod
    def _annotations(record: Record) -> list[dict[str, Answer]]:
        """Return what was chosen for each question, in each annotation that was not cancelled."""
        annotations = []
        for annotation in objects_in(record.get("annotations")):
            chosen: dict[str, Answer] = {}
            for result in objects_in(annotation.get("result")):
                if labels := _chosen(result.get("value")):
                    chosen.setdefault(as_cell(result.get("from_name", "annotations")), []).extend(labels)
            if not (annotation.get("was_cancelled") or annotation.get("skipped")):
                annotations.append(chosen)
        return annotations


class ShortLabelStudio(Export):
    """The answers stand among the task's own columns, with nothing to mark them. Cancelled annotations are absent."""

    tool = "Label Studio"

    @staticmethod
    def wrote(record: Record) -> bool:
        return {"annotation_id", "annotator", "id"} <= record.keys()

    def text_fields(self) -> list[str]:
        return [key for key in self.questions() if _RENAMED + key not in self.keys]

    def questions(self) -> list[str]:
        return [key for key in self.keys if key not in _BOOKKEEPING]

    def task(self, record: Record) -> str | None:
        return as_cell(record.get("id")) or None

    def answers(self, record: Record, questions: list[str]) -> list[Answer]:
        if not as_cell(record.get("annotation_id")):
            return []
        return [_chosen([parsed_cell(record.get(question)) for question in questions])]

    def likely_questions(self, options: ReadOptions) -> list[list[str]]:
        """Narrow the columns down by each sign of an answer, as far as any column shows it."""
        texts = {"text", *map(fold, options.text_columns)}
        likely = [key for (key,) in super().likely_questions(options) if fold(key) not in texts]
        likely = [key for key in likely if any(any(self.answers(record, [key])) for record in self.records)]
        for sign in (self._follows_the_id, self._is_absent_until_annotated, self._differs_within_a_task, self._repeats):
            likely = [key for key in likely if sign(key) or _RENAMED + key in self.keys] or likely
        return [[key] for key in likely]

    def _follows_the_id(self, key: str) -> bool:
        """JSON-MIN has the task's data, then its id, then the answers, and then the annotator."""
        order = list(next(record for record in self.records if key in record and self.wrote(record)))
        return order.index("id") < order.index(key) < order.index("annotator")

    def _is_absent_until_annotated(self, key: str) -> bool:
        return not any(as_cell(record.get(key)) for record in self.records if not self.answers(record, []))

    def _differs_within_a_task(self, key: str) -> bool:
        return len(self._values_by_task(key)) > len(set(map(self.task, self.records)))

    def _repeats(self, key: str) -> bool:
        """An imported id or address is another for each task."""
        return len({value for _, value in self._values_by_task(key)}) < len(self._values_by_task(key))

    def _values_by_task(self, key: str) -> set[tuple[str | None, str]]:
        return {(self.task(record), as_cell(record.get(key))) for record in self.records}
