"""What a user chooses about a fit: the flags of ``nbmlm fit``, which are also the arguments of ``TextClassifier``."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from numbers import Real

from nbmlm_fairseq.classifiers.registry import PARTS, PartEntry
from nbmlm_fairseq.errors import NbmlmError, check_whole_number, worded
from nbmlm_fairseq.evaluation.metrics import METRICS
from nbmlm_fairseq.vectors.settings import VectorSettings

AUTO = "auto"
WITHOUT_ENCODER = "dv+bon"  # what auto falls back on
WITH_ENCODER = "dv+bon+sentence"
CLASS_WEIGHTS = ("auto", "none", "balanced")


@dataclass(frozen=True)
class FitSettings:
    method: str = AUTO
    encoder: str | None = None
    metric: str = "accuracy"
    class_weights: str = "auto"
    minutes: float | None = None
    threads: int = 0  # 0 uses every core
    seed: int = 1
    epochs: int = 0  # of the document vectors; 0 follows the size of the corpus
    subsampling: str = VectorSettings.subsampling
    sentence_encoder: str | None = None  # None chooses one by the language

    def __post_init__(self) -> None:
        if not set(self.parts) <= set(PARTS):
            raise NbmlmError(
                f"There is no method {self.method!r}. Give {AUTO}, or one of {', '.join(sorted(PARTS))}, or several "
                "of those joined by +."
            )
        for name, choices in (("metric", METRICS), ("class_weights", CLASS_WEIGHTS)):
            if getattr(self, name) not in choices:
                raise NbmlmError(f"{name} cannot be {getattr(self, name)!r}. Choose from {', '.join(choices)}.")
        if self.minutes is not None and not (isinstance(self.minutes, Real) and 0 < float(self.minutes) < math.inf):
            raise NbmlmError(f"The budget must be above zero minutes, not {self.minutes!r}.")
        VectorSettings(subsampling=self.subsampling)  # refuses an unknown kind of sub-sampling
        for name in ("threads", "seed", "epochs"):
            check_whole_number(name, getattr(self, name), 0)
        if self.encoder and not any(entry.takes_encoder for entry in self.entries):
            takers = " or ".join(name for name, entry in PARTS.items() if entry.takes_encoder)
            raise NbmlmError(
                f"An encoder is for the method {takers}, not {self.method}. Add that, or leave the encoder out."
            )
        if self.sentence_encoder and "sentence" not in self.parts:
            raise NbmlmError(
                f"A sentence encoder is for the methods {AUTO} and sentence, not {self.method}. Add +sentence, or "
                "leave the sentence encoder out."
            )

    def for_several_labels(self) -> FitSettings:
        """Return the settings of a multi-label fit. It is tuned for macro-F1, by thresholds and not by weights."""
        if self.class_weights == "balanced":
            raise NbmlmError(
                "With several labels on a text, each label gets a threshold that does the work of class weights. "
                f"Leave out {worded('--class-weights', 'class_weights')}."
            )
        return replace(self, metric="macro-f1", class_weights="none")

    @property
    def is_auto(self) -> bool:
        return str(self.method).strip().lower() == AUTO

    @property
    def parts(self) -> list[str]:
        """The names of the method's parts, in the order in which the user gave them. For auto, all that it may use."""
        method = WITH_ENCODER if self.is_auto else str(self.method)
        return list(dict.fromkeys(name.strip() for name in method.lower().split("+")))

    @property
    def entries(self) -> list[PartEntry]:
        return [PARTS[name] for name in self.parts]

    @property
    def uses_unlabeled(self) -> bool:
        return any(entry.uses_unlabeled for entry in self.entries)

    @property
    def balanced(self) -> bool:
        """Whether every class weighs the same in the loss."""
        if self.class_weights == "auto":
            return self.metric == "macro-f1"
        return self.class_weights == "balanced"
