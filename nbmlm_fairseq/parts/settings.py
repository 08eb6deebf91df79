"""What a user chooses about a fit: the flags of ``nbmlm fit``, which are also the arguments of ``TextClassifier``."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Real
from typing import Any

from nbmlm_fairseq.corpus.class_names import ClassNames, check_can_be_named, with_new_classes
from nbmlm_fairseq.corpus.corrections import Correction
from nbmlm_fairseq.corpus.lessons import FOR_WEIGHTS, teacher_uses
from nbmlm_fairseq.errors import NbmlmError, check_whole_number, worded
from nbmlm_fairseq.evaluation.metrics import METRICS
from nbmlm_fairseq.parts import PARTS, PartEntry
from nbmlm_fairseq.tokens.templates import Template
from nbmlm_fairseq.vectors.settings import VectorSettings

AUTO = "auto"
WITHOUT_ENCODER = "dv+bon"
WITH_ENCODER = "dv+bon+sentence"
USUAL_MINUTES = 10  # what auto keeps within, where no budget is given
CLASS_WEIGHTS = ("auto", "none", "balanced")

# The share of --minutes in which a teacher is fitted. It then has as long again to label the texts.
_TEACHERS_SHARE = 0.4
_TEACHERS_SHARE_BEFORE_A_TRANSFORMER = 0.15


@dataclass(frozen=True)
class FitSettings:
    method: str = AUTO
    encoder: str | None = None
    metric: str = AUTO
    class_weights: str = "auto"
    minutes: float | None = None
    threads: int = 0  # 0 uses every core
    seed: int = 1
    epochs: int = 0  # of the document vectors; 0 follows the size of the corpus
    subsampling: str = VectorSettings.subsampling
    sentence_encoder: str | None = None  # None chooses one by the language
    teacher: str | None = None  # a method
    teacher_for: str | None = None  # None is both uses
    classes: ClassNames | None = None  # None learns the classes from the labels alone
    abstain: bool = False  # give no label to a text that belongs to no class
    cache: str | None = None  # a folder for the encoder's features
    template: str | None = None  # None chooses among the built-in ones

    def __post_init__(self) -> None:
        for method in (self.method, self.teacher or self.method):
            if not set(parts_of(method)) <= set(PARTS):
                raise NbmlmError(
                    f"There is no method {method!r}. Give {AUTO}, or one of {', '.join(sorted(PARTS))}, or several "
                    "of those joined by +."
                )
        if self.teacher_uses == (FOR_WEIGHTS,) and not any(entry.uses_weights for entry in self.entries):
            users = ", ".join(sorted(name for name, entry in PARTS.items() if entry.uses_weights))
            raise NbmlmError(
                f"A teacher for the weights alone changes only the methods {users}, and not {self.method}. Leave out "
                f"{worded('--teacher-for', 'teacher_for')}, so that its labels are trained on."
            )
        for name, choices in (("metric", (AUTO, *METRICS)), ("class_weights", CLASS_WEIGHTS)):
            if getattr(self, name) not in choices:
                raise NbmlmError(f"{name} cannot be {getattr(self, name)!r}. Choose from {', '.join(choices)}.")
        if self.minutes is not None and not (isinstance(self.minutes, Real) and 0 < float(self.minutes) < math.inf):
            raise NbmlmError(f"The budget must be above zero minutes, not {self.minutes!r}.")
        VectorSettings(subsampling=self.subsampling)  # refuses an unknown kind of sub-sampling
        for name in ("threads", "seed", "epochs"):
            check_whole_number(name, getattr(self, name), 0)
        if self.encoder and not any(PARTS[name].takes_encoder for name in self.parts_with_teachers):
            takers = " or ".join(name for name, entry in PARTS.items() if entry.takes_encoder)
            raise NbmlmError(
                f"An encoder is for the method {takers}, not {self.method}. Add that, or leave the encoder out."
            )
        if self.template is not None:
            Template(self.template)  # refuses one without a text or a blank
            if "cloze" not in self.parts_with_teachers:
                raise NbmlmError(f"A template is for the method cloze, not {self.method}. Add that, or leave it out.")
        if self.classes:
            check_can_be_named(multi_label=False, has_teacher=bool(self.teacher))
        elif self.sentence_encoder and "sentence" not in self.parts_with_teachers:
            raise NbmlmError(
                f"A sentence encoder is for the methods {AUTO} and sentence, not {self.method}. Add +sentence, or "
                "leave the sentence encoder out."
            )

    def as_record(self) -> dict[str, Any]:
        """Return the settings that a model keeps. The cache is a path of this machine, and changes no result."""
        return {name: value for name, value in asdict(self).items() if name != "cache"}

    def for_several_labels(self) -> FitSettings:
        """Return the settings of a multi-label fit. It is tuned for macro-F1, by thresholds and not by weights."""
        if self.classes:
            check_can_be_named(multi_label=True, has_teacher=False)
        if self.class_weights == "balanced":
            raise NbmlmError(
                "With several labels on a text, each label gets a threshold that does the work of class weights. "
                f"Leave out {worded('--class-weights', 'class_weights')}."
            )
        return replace(self, metric="macro-f1", class_weights="none")

    def after_corrections(self, corrections: Sequence[Correction]) -> FitSettings:
        """Return the settings with any class added that only corrections name."""
        if not self.classes:
            return self
        latest = {correction.id: correction.label for correction in corrections}
        return replace(self, classes=with_new_classes(self.classes, latest.values()))

    def of_teacher(self) -> FitSettings:
        """Return the settings with which the teacher is fitted. It takes an encoder that it has a use for."""
        parts = parts_of(str(self.teacher))
        trains_a_transformer = any(entry.needs_fairseq for entry in self.entries)
        share = _TEACHERS_SHARE_BEFORE_A_TRANSFORMER if trains_a_transformer else _TEACHERS_SHARE
        return replace(
            self,
            method=str(self.teacher),
            encoder=self.encoder if any(PARTS[name].takes_encoder for name in parts) else None,
            sentence_encoder=self.sentence_encoder if "sentence" in parts else None,
            template=self.template if "cloze" in parts else None,
            minutes=share * self.minutes if self.minutes else None,
            teacher=None,
            teacher_for=None,
            abstain=False,
        )

    @property
    def labels_unlabeled(self) -> bool:
        """Whether a teacher, or guesses from the names, give labels to unlabelled texts."""
        return bool(self.teacher or self.classes)

    @property
    def teacher_uses(self) -> tuple[str, ...]:
        return teacher_uses(self.teacher, self.teacher_for)

    @property
    def is_auto(self) -> bool:
        return str(self.method).strip().lower() == AUTO

    @property
    def seconds(self) -> float | None:
        """The budget of time, if there is one."""
        minutes = self.minutes or (USUAL_MINUTES if self.is_auto else None)
        return None if minutes is None else 60 * minutes

    @property
    def parts(self) -> list[str]:
        return parts_of(self.method)

    @property
    def parts_with_teachers(self) -> list[str]:
        return [*self.parts, *parts_of(self.teacher)] if self.teacher else self.parts

    @property
    def entries(self) -> list[PartEntry]:
        return [PARTS[name] for name in self.parts]

    @property
    def uses_unlabeled(self) -> bool:
        return any(entry.uses_unlabeled for entry in self.entries)

    @property
    def tuned_for(self) -> str:
        """The metric of the tuning. Under auto, rare classes are looked after once that is done."""
        return "accuracy" if self.metric == AUTO else self.metric

    @property
    def balanced(self) -> bool:
        """Whether every class weighs the same in the loss."""
        if self.class_weights == "auto":
            return self.metric == "macro-f1"
        return self.class_weights == "balanced"


def parts_of(method: str) -> list[str]:
    """Return the names of a method's parts, in the order in which the user gave them. For auto, its usual ones."""
    method = str(method).strip().lower()
    if method == AUTO:
        method = WITH_ENCODER
    return list(dict.fromkeys(name.strip() for name in method.split("+")))
