"""Fits a classifier to examples: builds its parts, tunes them on held-out documents, then fits them on all labels."""

from __future__ import annotations

import hashlib
import json
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import chain
from typing import Any

import numpy as np

from nbmlm_fairseq.classifiers.examples import Examples, Fold
from nbmlm_fairseq.classifiers.joint import MOST_CLASSES, JointFit
from nbmlm_fairseq.classifiers.linear import widened
from nbmlm_fairseq.classifiers.part import FitContext, FittedPart, Part, Stages
from nbmlm_fairseq.classifiers.registry import PARTS
from nbmlm_fairseq.classifiers.saved import Classifier
from nbmlm_fairseq.classifiers.settings import FitSettings
from nbmlm_fairseq.classifiers.tuning import Tuned, Tuner
from nbmlm_fairseq.corpus.documents import quoted
from nbmlm_fairseq.encoders.identity import encoder_identity
from nbmlm_fairseq.evaluation.metrics import Scores

log = logging.getLogger(__name__)

_CLASSES_NAMED = 12  # in one warning


def fit_classifier(examples: Examples, settings: FitSettings, stages: Stages, started: float) -> Classifier:
    """Return the fitted classifier. A budget counts from ``started``, on the clock of ``time.monotonic``."""
    folds = examples.folds(settings.seed, any(entry.needs_dev_split for entry in settings.entries))
    tuned_on = f"{len(folds)}-fold cross-validation" if len(folds) > 1 else "the dev split"
    log.info("Tuning on %s, with %s documents", tuned_on, f"{sum(len(fold.held) for fold in folds):,}")
    _warn_of_small_classes(examples, folds)
    weights = examples.balanced_weights() if settings.balanced else np.ones(len(examples.labels))
    parts = _build_parts(FitContext(examples, folds, weights, settings, stages), started)

    log.info("Choosing C and the blocks' scales")
    joint = None
    if len(parts) > 1 and len(examples.classes) <= MOST_CLASSES:
        joint = JointFit(examples, parts, weights, settings.seed)
    tuned = Tuner(examples, folds, weights, settings.metric).tune(parts, joint)

    log.info("Fitting on all %s labels", f"{len(examples.labels):,}")
    fitted, bias = _finish_parts(parts, joint, tuned, examples.everything)
    about = {
        "settings": asdict(settings),
        "tuned_on": tuned_on,
        "test_texts_seen": "test" in examples.adapt_on and settings.uses_unlabeled,
        "scales": {block: choice.scale for choices in tuned.choices.values() for block, choice in choices.items()},
        "joint": {"scale": tuned.joint_scale, "C": tuned.joint_cs},
        "dev": {name: score_summary(scores) for name, scores in tuned.scores.items()},
    }
    minutes = (time.monotonic() - started) / 60
    if settings.minutes and minutes > 1.2 * settings.minutes:
        log.warning(
            "The fit took %.1f minutes, which is over the budget. Only training is shortened to meet a budget; "
            "starting, reading and tuning take the time that they need",
            minutes,
        )
    return Classifier(examples.classes, fitted, bias, about=about)


def score_summary(scores: Scores) -> dict[str, Any]:
    """Return scores as a saved model records them. A class with no documents has no recall."""
    recall = [value if support else None for value, support in zip(scores.recall.tolist(), scores.support, strict=True)]
    return {"n": scores.n, "accuracy": scores.accuracy, "macro_f1": scores.macro_f1, "recall": recall}


def fingerprint(examples: Examples, settings: FitSettings, more: object) -> str:
    """Return a digest of all that a fit's unfinished work depends on, so that only the same fit goes on from it."""
    facts = [
        asdict(replace(settings, threads=0)),
        more,
        examples.classes,
        examples.given_dev,
        examples.adapt_on,
        examples.labels.tolist(),
        encoder_identity(settings.encoder) if settings.encoder else None,
    ]
    digest = hashlib.blake2b(json.dumps(facts).encode(), digest_size=16)
    for text in chain(examples.labelled.texts, examples.texts_without_labels):
        digest.update(text.encode() + b"\0")
    return digest.hexdigest()


def _build_parts(context: FitContext, started: float) -> dict[str, Part]:
    """Build the parts in the registry's order, and return them in the user's."""
    settings = context.settings
    order = [name for name in PARTS if name in settings.parts]
    parts = {}
    for place, name in enumerate(order):
        deadline = None
        if settings.minutes:
            left_for_later = sum(PARTS[later].budget_share for later in order[place + 1 :])
            deadline = started + 60 * settings.minutes * (1 - left_for_later)
        parts[name] = PARTS[name].build(replace(context, deadline=deadline))
    block_names = [block for part in parts.values() for block in part.blocks]
    if len(set(block_names)) < len(block_names):
        raise ValueError(f"Two parts have a block of the same name: {', '.join(block_names)}. Rename one.")
    return {name: parts[name] for name in settings.parts}


def _finish_parts(
    parts: Mapping[str, Part], joint: JointFit | None, tuned: Tuned, everything: Fold
) -> tuple[dict[str, FittedPart], np.ndarray]:
    """Fit on all labels. Each part takes over its own share of the joint fit, whose bias joins the classifier's."""
    joint_weights = {}
    bias = tuned.bias
    if joint and tuned.joint_scale:
        by_part, joint_bias = joint.fit(tuned.joint_cs, everything)
        joint_weights = {name: widened(tuned.joint_scale * weights) for name, weights in by_part.items()}
        bias = bias + tuned.joint_scale * joint_bias
    return {name: part.finish(tuned.choices[name], joint_weights.get(name)) for name, part in parts.items()}, bias


def _warn_of_small_classes(examples: Examples, folds: Sequence[Fold]) -> None:
    train_sizes = np.bincount(examples.labels[: len(examples.labels) - examples.given_dev])
    held_labels = set(examples.labels[np.concatenate([fold.held for fold in folds])].tolist())
    single, not_held = [], []
    for label, name in enumerate(examples.classes):
        if train_sizes[label] == 1:
            single.append(quoted(name))
        elif label not in held_labels:
            not_held.append(quoted(name))
    if single:
        log.warning(
            "There is only one example of %s. A single example cannot be held out, so such a class is hardly learned "
            "and is missing from the dev scores",
            _classes_in_words(single),
        )
    if not_held:
        log.warning("The dev scores say nothing of %s: no such document was held out", _classes_in_words(not_held))


def _classes_in_words(names: Sequence[str]) -> str:
    if len(names) == 1:
        return f"the class {names[0]}"
    listed = ", ".join(names[:_CLASSES_NAMED])
    if len(names) > _CLASSES_NAMED:
        listed += f" and {len(names) - _CLASSES_NAMED:,} more"
    return f"each of the classes {listed}"
