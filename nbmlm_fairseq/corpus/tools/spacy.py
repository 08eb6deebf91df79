"""spaCy, whose ``cats`` give each label a score. A label with no score was not annotated."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property

from nbmlm_fairseq.corpus.documents import ReadOptions
from nbmlm_fairseq.corpus.label_sets import parsed_cell
from nbmlm_fairseq.corpus.records import Record, keys_of
from nbmlm_fairseq.corpus.tools.base import Answer, Export, Verdict, or_its_opposite


class Spacy(Export):
    tool = "spaCy"

    @staticmethod
    def wrote(record: Record) -> bool:
        return isinstance(parsed_cell(record.get("cats")), dict)

    def questions(self) -> list[str]:
        return ["cats"]

    def answers(self, record: Record, questions: list[str]) -> list[Answer]:
        scores = self._scores(record)
        return [[label for label, score in scores.items() if score > 0.5]] if scores else []

    def verdict(self, records: list[Record], questions: list[str], options: ReadOptions) -> Verdict:
        return or_its_opposite(super().verdict(records, questions, options), self._labels)

    @cached_property
    def _labels(self) -> list[str]:
        return keys_of(map(self._scores, self.records))

    def _scores(self, record: Record) -> dict[str, float]:
        scores = {}
        for label, score in parsed_cell(record["cats"]).items() if self.wrote(record) else ():
            with suppress(TypeError, ValueError):
                scores[label] = float(score)
        return scores
