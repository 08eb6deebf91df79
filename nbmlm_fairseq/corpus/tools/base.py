"""What an adapter must say, and how several annotators' answers become one.

A *task* is one text as it was put before annotators, and a *question* is one thing that they were asked about it. An
*answer* is all the labels that one of them chose, which may be none.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from nbmlm_fairseq.corpus.cells import fold, is_running_text
from nbmlm_fairseq.corpus.documents import Gap, ReadOptions, ReadRequest, listed
from nbmlm_fairseq.corpus.records import Record, as_cell, keys_of
from nbmlm_fairseq.errors import NbmlmError

Answer = list[str]
Verdict = tuple[str, ...] | Gap


class Export:
    """The records of one export."""

    tool: str

    def __init__(self, records: list[Record]) -> None:
        self.records = records
        self.keys = keys_of(records)

    @staticmethod
    def wrote(record: Record) -> bool:
        raise NotImplementedError

    @classmethod
    def recognises(cls, records: list[Record]) -> bool:
        """One record is enough, as those that nobody has annotated may lack the tool's fields."""
        return any(map(cls.wrote, records))

    def questions(self) -> list[str]:
        """Return the names by which --label-column can ask for the annotators' answers."""
        raise NotImplementedError

    def answers(self, record: Record, questions: list[str]) -> list[Answer]:
        """Return an answer for each annotator of the record. There is none if nobody has annotated it."""
        raise NotImplementedError

    def text_fields(self) -> list[str]:
        """Return the keys or paths that may hold the text."""
        return [key for key in self.keys if key not in self.questions()]

    def task(self, record: Record) -> str | None:
        """Return what the records of one task share, if a task may have several."""
        return None

    def is_set_aside(self, record: Record, questions: list[str]) -> bool:
        """Tell whether the record is marked as rejected, skipped or cancelled."""
        return False

    def likely_questions(self, options: ReadOptions) -> list[list[str]]:
        """Return each way to read the labels without a flag. A question that is answered in free text is none."""
        questions = self.questions()
        return [[one] for one in [one for one in questions if not self._is_free_text(one)] or questions]

    def _is_free_text(self, question: str) -> bool:
        answers = [answer for record in self.records for answer in self.answers(record, [question])]
        return is_running_text([label for answer in answers for label in answer])

    def choose_questions(self, name: str, request: ReadRequest) -> list[str]:
        """Return the questions whose answers are the labels, or none if a flag names some other column."""
        options = request.options
        known = {fold(question): question for question in self.questions()}
        known |= {str(number): key for number, key in enumerate(self.keys, 1) if key in known.values()}
        if options.label_column or options.mark_columns:
            flagged = [fold(wanted) for wanted in options.mark_columns or [options.label_column or ""]]
            return [known[wanted] for wanted in flagged] if set(flagged) <= set(known) else []
        likely = self.likely_questions(options)
        if [request.train_columns.label] in likely:
            return [str(request.train_columns.label)]
        if not likely:
            raise NbmlmError(f"{name}: nobody has chosen a label in this export of {self.tool}. Annotate it first.")
        if len(likely) > 1:
            raise NbmlmError(
                f"{name}: cannot tell which answers in this export of {self.tool} are the labels. Pass "
                f"--label-column, with one of {listed(questions[0] for questions in likely)}."
            )
        return likely[0]

    def verdict(self, records: list[Record], questions: list[str], options: ReadOptions) -> Verdict:
        """Return the labels of the task that has these records."""
        answers = [answer for record in records for answer in self.answers(record, questions)]
        return majority(answers, options.multi_label) if answers else Gap.UNANNOTATED

    def notes(self, questions: list[str]) -> list[str]:
        """Tell the user how the labels are read."""
        return [f"labels from the answers to {listed(questions)}"] if questions else []


def majority(answers: list[Answer], multi_label: bool) -> Verdict:
    """Of one label, return the commonest answer. Of several, return each that over half of the annotators chose."""
    votes = Counter(label for answer in answers for label in dict.fromkeys(answer))
    if multi_label:
        return by_ayes_and_noes({label: (ayes, len(answers) - ayes) for label, ayes in votes.items()})
    if several := next((answer for answer in answers if len(set(answer)) > 1), None):
        return tuple(several)  # this is refused, with advice
    commonest = tuple(label for label, count in votes.items() if count == max(votes.values()))
    return Gap.TIED if len(commonest) > 1 else commonest


def by_ayes_and_noes(votes: dict[str, tuple[int, int]]) -> Verdict:
    if any(ayes == noes for ayes, noes in votes.values()):
        return Gap.TIED
    return tuple(label for label, (ayes, noes) in votes.items() if ayes > noes)


def or_its_opposite(verdict: Verdict, asked: Sequence[str]) -> Verdict:
    """Where a whole export asks about one label only, a no is the second class."""
    return (f"not {asked[0]}",) if verdict == () and len(asked) == 1 else verdict


def as_answer(value: Any) -> Answer:
    """Return the labels of a value that is one label or a list of them. Spans and the like are no labels."""
    items = value if isinstance(value, list) else [value]
    return [as_cell(item) for item in items if not isinstance(item, list | dict) and as_cell(item).strip()]
