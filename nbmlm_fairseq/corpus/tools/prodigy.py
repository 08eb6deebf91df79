"""Prodigy. An annotator either picks among options, or accepts or rejects one proposed label."""

from __future__ import annotations

from collections import Counter
from functools import cached_property

from nbmlm_fairseq.corpus.documents import Gap, ReadOptions
from nbmlm_fairseq.corpus.label_sets import parsed_cell
from nbmlm_fairseq.corpus.records import Record, as_cell
from nbmlm_fairseq.corpus.tools.base import Answer, Export, Verdict, as_answer, by_ayes_and_noes, or_its_opposite

_YES_OR_NO = ["label"]


class Prodigy(Export):
    tool = "Prodigy"

    @classmethod
    def recognises(cls, records: list[Record]) -> bool:
        answers = {as_cell(record.get("answer")) for record in records if "label" in record or "accept" in record}
        return any(answers) and answers <= {"accept", "reject", "ignore", ""}

    def questions(self) -> list[str]:
        """Beside options, a ``label`` came in with the task."""
        return ["accept" if "accept" in self.keys or "options" in self.keys else "label", "answer"]

    def likely_questions(self, options: ReadOptions) -> list[list[str]]:
        return [self.questions()[:1]]

    def task(self, record: Record) -> str | None:
        may_come_again = "_input_hash" in record or "accept" not in record
        return (as_cell(record.get("text") or record.get("_input_hash")) or None) if may_come_again else None

    def is_set_aside(self, record: Record, questions: list[str]) -> bool:
        rejection_is_an_answer = questions in (_YES_OR_NO, ["answer"])
        return record.get("answer") == "ignore" or (record.get("answer") == "reject" and not rejection_is_an_answer)

    def answers(self, record: Record, questions: list[str]) -> list[Answer]:
        value = record.get(questions[0])
        return [as_answer(parsed_cell(value))] if record.get("answer") and value is not None else []

    def verdict(self, records: list[Record], questions: list[str], options: ReadOptions) -> Verdict:
        if questions != _YES_OR_NO:
            return super().verdict(records, questions, options)
        votes = Counter((label, record["answer"]) for record in records for label in self._proposed(record))
        if not votes:
            return Gap.UNANNOTATED
        verdict = by_ayes_and_noes({label: (votes[label, "accept"], votes[label, "reject"]) for label, _ in votes})
        verdict = or_its_opposite(verdict, self._labels)
        return Gap.SET_ASIDE if verdict == () and not options.multi_label else verdict  # its class is still unknown

    def notes(self, questions: list[str]) -> list[str]:
        if questions != _YES_OR_NO:
            return super().notes(questions)
        return ["a text has the labels that were accepted for it"]

    def _proposed(self, record: Record) -> Answer:
        return as_answer(record.get("label")) if record.get("answer") in ("accept", "reject") else []

    @cached_property
    def _labels(self) -> list[str]:
        return list({label for record in self.records for label in self._proposed(record)})
