"""doccano. It writes an empty list both for a text that nobody has seen and for one to which no label applies."""

from __future__ import annotations

import re

from nbmlm_fairseq.corpus.documents import Gap, ReadOptions
from nbmlm_fairseq.corpus.records import Record, objects_in
from nbmlm_fairseq.corpus.tools.base import Answer, Export, Verdict, as_answer

_QUESTION = re.compile(r"(label|cats)(_\d+)?")  # a column's number is added where its name has come before
_JOINER = re.compile("(?<=.)#(?=[^#])")  # in CSV; "C#" is one label


class Doccano(Export):
    tool = "doccano"

    @staticmethod
    def wrote(record: Record) -> bool:
        is_earliest = {"annotations", "annotation_approver"} <= record.keys()  # up to version 1.2
        is_early = list(record)[:2] == ["id", "data"] and isinstance(record["data"], str) and "label" in record
        is_present = {"id", "text", "Comments"} <= record.keys() and ("label" in record or "cats" in record)
        return is_earliest or is_early or is_present

    def text_fields(self) -> list[str]:
        return ["text" if "text" in self.keys else "data"]

    def questions(self) -> list[str]:
        """The answer comes after the columns that were imported with the texts."""
        return ["annotations"] if "annotation_approver" in self.keys else [*filter(_QUESTION.fullmatch, self.keys)][-1:]

    def task(self, record: Record) -> str | None:
        """A text comes once in each annotator's file. ``folders.py`` joins those, and adds the ``annotator``."""
        return f"{record.get('id')} {record.get(self.text_fields()[0])}" if "annotator" in record else None

    def answers(self, record: Record, questions: list[str]) -> list[Answer]:
        value = record.get(questions[0])
        if isinstance(value, str):
            value = _JOINER.split(value)
        by_user: dict[str, Answer] = {}
        for annotation in objects_in(value):
            by_user.setdefault(str(annotation.get("user")), []).extend(as_answer(annotation.get("label")))
        return list(filter(None, by_user.values() or [as_answer(value)]))

    def verdict(self, records: list[Record], questions: list[str], options: ReadOptions) -> Verdict:
        verdict = super().verdict(records, questions, options)
        if verdict is Gap.UNANNOTATED and options.multi_label:
            return () if options.empty_means_none else Gap.UNCLEAR
        return verdict
