"""Argilla. Annotators' responses are the answers, and a model's suggestions and predictions never are."""

from __future__ import annotations

from itertools import chain, zip_longest

from nbmlm_fairseq.corpus.label_sets import parsed_cell
from nbmlm_fairseq.corpus.records import Record, as_cell, keys_of, objects_in, paths_below
from nbmlm_fairseq.corpus.tools.base import Answer, Export, as_answer

_FLAT = ".responses"  # ends the column of a question in version 2's tables
_EARLY_FLAT = "-suggestion-metadata"  # in version 1's, it ends one that stands beside the question's
_BOOKKEEPING = ("id", "_server_id", "status", "external_id", "metadata", "vectors", "inserted_at", "updated_at")


class Argilla(Export):
    """Records with fields and questions, as version 2 and the FeedbackDataset of version 1 have them."""

    tool = "Argilla"

    @staticmethod
    def wrote(record: Record) -> bool:
        is_nested = isinstance(record.get("fields"), dict) and "responses" in record
        is_flat = "_server_id" in record or any(key.endswith((f"{_FLAT}.users", _EARLY_FLAT)) for key in record)
        return is_nested or is_flat

    def text_fields(self) -> list[str]:
        if "fields" in self.keys:
            return list(paths_below("fields", self.records[0].get("fields")))
        others = (*_BOOKKEEPING, *self.questions())
        return [key for key in self.keys if key not in others and _FLAT not in key and "suggestion" not in key]

    def questions(self) -> list[str]:
        return keys_of(map(_responses, self.records))

    def answers(self, record: Record, questions: list[str]) -> list[Answer]:
        responses = _responses(record)
        by_user: dict[str, Answer] = {}
        for question in questions:
            for number, response in enumerate(responses.get(question, ())):
                if response.get("status") in (None, "submitted"):
                    user = str(response.get("user_id") or number)
                    by_user.setdefault(user, []).extend(as_answer(response.get("value")))
        return list(by_user.values())

    def is_set_aside(self, record: Record, questions: list[str]) -> bool:
        responses = chain.from_iterable(_responses(record).values())
        return {as_cell(response.get("status")) for response in responses} == {"discarded"}


def _responses(record: Record) -> dict[str, list[Record]]:
    """Return each question's responses, as records with a ``value``, a ``user_id`` and a ``status``."""
    nested = record.get("responses")
    if isinstance(nested, dict):
        return {question: objects_in(responses) for question, responses in nested.items()}
    by_question: dict[str, list[Record]] = {}
    for response in objects_in(nested):  # version 1 has one for each annotator
        for question, answer in response["values"].items() if isinstance(response.get("values"), dict) else ():
            by_question.setdefault(question, []).extend(response | one for one in objects_in([answer]))
    for key in record:
        if key.endswith(_EARLY_FLAT):
            question = key.removesuffix(_EARLY_FLAT)
            by_question[question] = objects_in(parsed_cell(record.get(question)))
        elif key.endswith(_FLAT):
            lists = [parsed_cell(record.get(key + end)) for end in ("", ".users", ".status")]
            rows = zip_longest(*(one if isinstance(one, list) else [] for one in lists))
            responses = [{"value": value, "user_id": user, "status": status} for value, user, status in rows]
            by_question[key.removesuffix(_FLAT)] = responses
    return by_question


class EarlyArgilla(Export):
    """Version 1's TextClassificationRecord."""

    tool = "Argilla"

    @staticmethod
    def wrote(record: Record) -> bool:
        return {"annotation", "annotation_agent"} <= record.keys()

    def text_fields(self) -> list[str]:
        first = self.records[0]
        return ["text"] if first.get("text") else list(paths_below("inputs", first.get("inputs")))

    def questions(self) -> list[str]:
        return ["annotation"]

    def answers(self, record: Record, questions: list[str]) -> list[Answer]:
        annotation = record.get("annotation")
        is_annotated = as_cell(annotation) not in ("", "[]") or record.get("status") == "Validated"
        return [as_answer(parsed_cell(annotation))] if is_annotated else []

    def is_set_aside(self, record: Record, questions: list[str]) -> bool:
        return record.get("status") == "Discarded"
