"""Labelled texts to a classifier. ``nbmlm fit`` and ``TextClassifier`` both come here."""

from __future__ import annotations

import logging
import time
from dataclasses import asdict, dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.classifiers.bag import BagPart
from nbmlm_fairseq.classifiers.blocks import Part
from nbmlm_fairseq.classifiers.ensemble import Tuner
from nbmlm_fairseq.classifiers.examples import Examples
from nbmlm_fairseq.classifiers.joint import MOST_CLASSES, Joint
from nbmlm_fairseq.classifiers.saved import SCORERS, Classifier
from nbmlm_fairseq.classifiers.transformer import TransformerPart
from nbmlm_fairseq.classifiers.vectors import VectorPart
from nbmlm_fairseq.corpus.documents import quoted
from nbmlm_fairseq.errors import NbmlmError, check_whole_number
from nbmlm_fairseq.evaluation.metrics import METRICS, Scores
from nbmlm_fairseq.vectors.settings import VectorSettings
from nbmlm_fairseq.workflows.finetune import DEFAULT_ENCODER, Finetuning
from nbmlm_fairseq.workflows.launch import require_fairseq

log = logging.getLogger(__name__)

_VECTOR_SHARE = 0.3  # of a budget that the transformer wants too


@dataclass(frozen=True)
class FitSettings:
    method: str = "dv+bon"
    encoder: str | None = None
    metric: str = "accuracy"
    class_weights: str = "auto"
    minutes: float | None = None
    threads: int = 0
    seed: int = 1
    epochs: int = 0  # of the vectors; 0 follows the corpus
    subsampling: str = VectorSettings.subsampling

    def __post_init__(self) -> None:
        if not set(self.parts) <= set(SCORERS):
            raise NbmlmError(f"There is no method {self.method!r}. Give bon, dv or nb-mlm, or several joined by +.")
        for name, choices in (("metric", METRICS), ("class_weights", ("auto", "none", "balanced"))):
            if getattr(self, name) not in choices:
                raise NbmlmError(f"{name} cannot be {getattr(self, name)!r}. Choose from {', '.join(choices)}.")
        if self.minutes is not None and not (isinstance(self.minutes, Real) and 0 < float(self.minutes) < np.inf):
            raise NbmlmError(f"The budget must be above zero minutes, not {self.minutes!r}.")
        VectorSettings(subsampling=self.subsampling)
        for name in ("threads", "seed", "epochs"):
            check_whole_number(name, getattr(self, name), 0)
        if "nb-mlm" in self.parts:
            require_fairseq()
        elif self.encoder:
            raise NbmlmError(
                f"An encoder is for the method nb-mlm, not {self.method}. Add it, or leave the encoder out."
            )

    @property
    def parts(self) -> list[str]:
        return list(dict.fromkeys(name.strip() for name in str(self.method).lower().split("+")))

    @property
    def balanced(self) -> bool:
        return self.class_weights == "balanced" or (self.class_weights == "auto" and self.metric == "macro-f1")


def fit(examples: Examples, settings: FitSettings, stages: Path, started: float) -> Classifier:
    """``stages`` is a folder for finished stages, which are not run again. The budget counts from ``started``."""
    sizes = np.bincount(examples.labels[: len(examples.labels) - examples.given_dev])
    if alone := [quoted(name) for name, size in zip(examples.classes, sizes, strict=True) if size == 1]:
        log.warning(
            "One example only, which stays in train, so it is hardly learned and not tuned on: %s",
            ", ".join(alone[:12]),
        )
    folds = examples.folds(settings.seed, needs_dev="nb-mlm" in settings.parts)
    held = sum(len(fold.held) for fold in folds)
    tuning = f"{len(folds)}-fold cross-validation" if len(folds) > 1 else "the dev split"
    log.info("Tuning on %s, with %s documents", tuning, f"{held:,}")
    in_dev = set(examples.labels[np.concatenate([fold.held for fold in folds])].tolist())
    if absent := [quoted(name) for i, name in enumerate(examples.classes) if i not in in_dev and sizes[i] > 1]:
        log.warning("None of those is of the class %s, so the dev scores say nothing of it", " or ".join(absent[:12]))
    weights = examples.balanced_weights() if settings.balanced else np.ones(len(examples.labels))
    budget = settings.minutes and 60 * settings.minutes

    parts: dict[str, Part] = {}
    if "nb-mlm" in settings.parts:
        deadline = budget and started + budget * (1 - _VECTOR_SHARE * ("dv" in settings.parts))
        encoder = str(settings.encoder or DEFAULT_ENCODER)
        finetuning = Finetuning(examples, folds[0], encoder, settings.metric, settings.balanced, settings.seed, stages)
        parts["nb-mlm"] = TransformerPart(examples, finetuning.run(deadline, settings.threads, len(settings.parts) > 1))
    if "bon" in settings.parts:
        log.info("Counting n-grams")
        parts["bon"] = BagPart(examples, weights, settings.seed)
    if "dv" in settings.parts:
        vectors = VectorSettings(subsampling=settings.subsampling, seed=int(settings.seed))
        stage, deadline = stages / "vectors", budget and started + budget
        parts["dv"] = VectorPart(examples, folds, weights, vectors, settings.threads, stage, deadline, settings.epochs)

    parts = {name: parts[name] for name in settings.parts}
    log.info("Choosing C and the blocks' scales")
    joint = None
    if len(parts) > 1 and len(examples.classes) <= MOST_CLASSES:
        joint = Joint(examples, parts, weights, settings.seed)
    tuned = Tuner(examples, folds, weights, settings.metric).tune(parts, joint)
    log.info("Fitting on all %s labels", f"{len(examples.labels):,}")
    more, bias = {}, tuned.bias
    if joint and tuned.joint_scale:
        by_part, joint_bias = joint.fit(tuned.joint_cs, examples.everything)
        more, bias = {name: tuned.joint_scale * w for name, w in by_part.items()}, bias + tuned.joint_scale * joint_bias
    scorers = {name: part.finish(tuned.choices[name], more.get(name)) for name, part in parts.items()}
    about = {
        "settings": asdict(settings),
        "tuned_on": tuning,
        "test_texts_seen": "test" in examples.adapt_on and settings.parts != ["bon"],
        "scales": {block: choice.scale for choices in tuned.choices.values() for block, choice in choices.items()},
        "joint": {"scale": tuned.joint_scale, "C": tuned.joint_cs},
        "dev": {name: summary(scores) for name, scores in tuned.scores.items()},
    }
    if budget and (spent := time.monotonic() - started) > 1.2 * budget:
        log.warning("That took %.1f minutes: start-up, reading and tuning cannot be cut to the budget", spent / 60)
    return Classifier(examples.classes, scorers, bias, about=about)


def summary(scores: Scores) -> dict[str, Any]:
    recall = [value if support else None for value, support in zip(scores.recall.tolist(), scores.support, strict=True)]
    return {"n": scores.n, "accuracy": scores.accuracy, "macro_f1": scores.macro_f1, "recall": recall}
