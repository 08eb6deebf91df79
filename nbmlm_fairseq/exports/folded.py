"""Reduces a fitted classifier to one encoder and one linear head, which is all that an export can hold."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.classifier.saved import Classifier
from nbmlm_fairseq.classifier.sentence import Sentences
from nbmlm_fairseq.classifier.transformer import Transformer
from nbmlm_fairseq.encoders.folder import StoredHead
from nbmlm_fairseq.encoders.running import Runner
from nbmlm_fairseq.errors import NbmlmError


@dataclass(frozen=True, eq=False)
class Folded:
    """The head has the tuned scale and bias in it."""

    classifier: Classifier  # of that one part
    encoder: Runner
    head: StoredHead

    @classmethod
    def of(cls, classifier: Classifier, only: str | None, model: Path) -> Folded:
        """Fold a classifier of one part, or ``only`` that part of it. Messages call it ``model``."""
        encoders = [name for name, part in classifier.parts.items() if isinstance(part, Sentences | Transformer)]
        method = "+".join(classifier.parts)
        if not encoders:
            raise NbmlmError(
                f"{model} is a {method} model, and only an encoder can be exported. Serve it with TextClassifier.load, "
                "which needs no torch."
            )
        if only and only not in encoders:
            raise NbmlmError(f"Of {model}, only {' or '.join(encoders)} can be exported, and not {only!r}.")
        if len(classifier.parts) > 1:
            if not only:
                raise NbmlmError(_refusal_of_the_whole(classifier, encoders, model))
            classifier = _alone(classifier, only, model)

        part: Any = next(iter(classifier.parts.values()))
        head, scale = part.head, part.scale
        bias = classifier.bias if classifier.shift is None else classifier.bias + classifier.shift
        neutral = None if head.neutral is None else scale * head.neutral + bias
        folded = StoredHead(classifier.classes, scale * head.weights, scale * head.bias + bias, neutral)
        return cls(classifier, part.encoder, folded)


def _alone(classifier: Classifier, name: str, model: Path) -> Classifier:
    """Return one part, as the fit has tuned it to answer by itself."""
    if name not in classifier.about.get("alone", {}):
        raise NbmlmError(f"{model} is from an earlier release, which did not tune {name} alone. Fit it again.")
    if classifier.scope and classifier.scope.part != name:
        raise NbmlmError(f"{model} abstains by its part {classifier.scope.part}. Export that, or fit {name} alone.")
    tuned = classifier.about["alone"][name]
    part: Any = classifier.parts[name]
    if isinstance(part, Transformer):
        part = replace(part, weights=None)
    thresholds, shift = (None if tuned[key] is None else np.array(tuned[key]) for key in ("thresholds", "shift"))
    about = {key: value for key, value in classifier.about.items() if key != "test"} | {"dev": {name: tuned["dev"]}}
    return Classifier(
        classifier.classes,
        {name: replace(part, scale=tuned["scale"])},
        np.array(tuned["bias"]),
        classifier.cleaning,
        about,
        thresholds=thresholds,
        shift=shift,
        scope=classifier.scope,
    )


def _refusal_of_the_whole(classifier: Classifier, encoders: list[str], model: Path) -> str:
    method = "+".join(classifier.parts)
    scores = classifier.about.get("dev", {}) | {
        name: tuned["dev"] for name, tuned in classifier.about.get("alone", {}).items() if tuned["dev"]
    }
    titles = {method: "the whole"} | {name: f"{name} alone" for name in encoders}
    compared = [
        f"{title} has accuracy {100 * scores[name]['accuracy']:.1f} and macro-F1 {100 * scores[name]['macro_f1']:.1f}"
        for name, title in titles.items()
        if name in scores
    ]
    evidence = f" On the held-out documents, {', and '.join(compared)}." if compared else ""
    choices = " or ".join(f"--only {name}" for name in encoders)
    return (
        f"{model} is a {method} model, and an export can hold only one encoder.{evidence} Pass {choices} to export "
        "that part, or serve the whole with TextClassifier.load, which needs no torch."
    )
