"""Fits a classifier to examples: builds its parts, tunes them on held-out documents, then fits them on all labels."""

from __future__ import annotations

import hashlib
import json
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from nbmlm_fairseq.classifiers.examples import Examples, Fold, held_rows
from nbmlm_fairseq.classifiers.joint import MOST_CLASSES, JointFit
from nbmlm_fairseq.classifiers.linear import widened
from nbmlm_fairseq.classifiers.mixing import HeldOut
from nbmlm_fairseq.classifiers.part import FitContext, FittedPart, Part, Stages
from nbmlm_fairseq.classifiers.planning import make_plan
from nbmlm_fairseq.classifiers.rare_classes import shift_toward_rare_classes
from nbmlm_fairseq.classifiers.registry import PARTS
from nbmlm_fairseq.classifiers.saved import Classifier
from nbmlm_fairseq.classifiers.sentence.fitting import fit_sentence_part
from nbmlm_fairseq.classifiers.sentence.reading import Reading
from nbmlm_fairseq.classifiers.settings import AUTO, FitSettings
from nbmlm_fairseq.classifiers.tuning import Tuned, Tuner
from nbmlm_fairseq.corpus.documents import quoted
from nbmlm_fairseq.corpus.labels import as_marks, class_sizes
from nbmlm_fairseq.encoders.identity import encoder_identity
from nbmlm_fairseq.errors import worded
from nbmlm_fairseq.evaluation.metrics import Figures, MultiLabelScores, Scores

log = logging.getLogger(__name__)

_CLASSES_NAMED = 12  # in one warning


@dataclass(frozen=True, eq=False)
class Fitted:
    """A classifier, and what its fit has left that a report can use."""

    classifier: Classifier
    context: FitContext
    held_rows: np.ndarray  # the labelled documents that the whole was scored on, while they were held out
    held_logits: np.ndarray
    frozen_reading: Reading | None = None  # of the sentence encoder as it came
    final_reading: Reading | None = None  # of the one in the classifier


def fit_classifier(examples: Examples, settings: FitSettings, stages: Stages, started: float) -> Fitted:
    """Fit a classifier. A budget counts from ``started``, on the clock of ``time.monotonic``."""
    folds = examples.folds(settings.seed, any(entry.needs_dev_split for entry in settings.entries))
    plan = make_plan(examples, settings, stages, started)
    tuned_on = f"{len(folds)}-fold cross-validation" if len(folds) > 1 else "the dev split"
    if examples.holds_out_copies(folds[0]):
        tuned_on += " over copies of the training texts, as no class has two distinct ones"
    log.info("Tuning on %s, with %s documents", tuned_on, f"{sum(len(fold.held) for fold in folds):,}")
    _warn_of_small_classes(examples, folds)
    weights = examples.balanced_weights() if settings.balanced else np.ones(len(examples.labels))
    context = FitContext(examples, folds, weights, plan.settings, stages, plan.deadline)

    about: dict[str, Any] = {"settings": settings.as_recorded(), "tuned_on": tuned_on}
    classifier = Classifier(examples.classes, {}, np.zeros(len(examples.classes)), about=about)
    scores = {"majority class": _majority_scores(examples, folds)}
    quick_logits = None
    if parts := _build_quick_parts(replace(context, deadline=plan.quick_deadline), started):
        classifier, tuned = _with_quick_parts(classifier, parts, context)
        scores |= tuned.scores
        quick_logits = tuned.held_out_logits
        result = Fitted(classifier, context, held_rows(folds), quick_logits.values)
    if plan.reading:
        last = fit_sentence_part(context, plan.reading, quick_logits, plan.finetunes)
        fitted = {**classifier.parts, "sentence": last.part}
        in_users_order = {name: fitted[name] for name in plan.settings.parts}
        classifier = replace(classifier, parts=in_users_order, referral=last.referral)
        scores["sentence"] = last.own_scores
        scores["+".join(classifier.parts)] = last.held.scores(last.whole_logits)
        result = Fitted(classifier, context, last.held.rows, last.whole_logits, plan.reading, last.reading)
        classifier.about["sentence"] = last.about
    thresholds = HeldOut(examples, result.held_rows, weights, settings.tuned_for).thresholds(result.held_logits)
    classifier.about["dev"] = {name: score_summary(own) for name, own in scores.items()}
    classifier.about["tuned_for"] = settings.tuned_for
    result = replace(result, classifier=replace(classifier, thresholds=thresholds))
    if settings.metric == AUTO:
        result = _with_rare_classes_kept(result)
    aims_at_accuracy = settings.tuned_for == "accuracy" and result.classifier.shift is None
    _warn_of_poor_result(scores, aims_at_accuracy, settings, started)
    return result


def _with_rare_classes_kept(fitted: Fitted) -> Fitted:
    """Shift the answers toward rare classes if those need it, and record the scores of what will be saved."""
    examples, about = fitted.context.examples, fitted.classifier.about
    labels = examples.labels[fitted.held_rows]
    shift = shift_toward_rare_classes(fitted.held_logits, labels, examples.class_sizes)
    if shift is None:
        return fitted
    logits = fitted.held_logits + shift
    before, after = (Scores.of(labels, own.argmax(axis=1), len(shift)) for own in (fitted.held_logits, logits))
    helped = (after.recall - before.recall).argmax()
    about["dev"][list(about["dev"])[-1]] = score_summary(after)
    about["tuned_for"] = (
        f"accuracy, then shifted toward rare classes, which takes the recall of {quoted(examples.classes[helped])} "
        f"from {before.recall[helped]:.0%} to {after.recall[helped]:.0%}, and the accuracy from {before.accuracy:.1%} "
        f"to {after.accuracy:.1%}"
    )
    log.info("Tuned for %s. %s turns that off", about["tuned_for"], worded("--metric accuracy", "metric='accuracy'"))
    return replace(fitted, classifier=replace(fitted.classifier, shift=shift), held_logits=logits)


def score_summary(scores: Figures) -> dict[str, Any]:
    """Return scores as a saved model records them. A class with no documents has no recall."""
    recall = [value if support else None for value, support in zip(scores.recall.tolist(), scores.support, strict=True)]
    summary = {"n": scores.n, "accuracy": scores.accuracy, "macro_f1": scores.macro_f1, "recall": recall}
    if isinstance(scores, MultiLabelScores):
        summary["micro_f1"] = scores.micro_f1
    return summary


def fingerprint(examples: Examples, settings: FitSettings, more: object) -> str:
    """Return a digest of all that a fit's unfinished work depends on, so that only the same fit goes on from it."""
    facts = [
        replace(settings, threads=0).as_recorded(),
        more,
        examples.classes,
        examples.given_dev,
        examples.adapt_on,
        examples.labels.tolist(),
        None if examples.groups is None else examples.groups.tolist(),
        [encoder_identity(encoder) for encoder in (settings.encoder, settings.sentence_encoder) if encoder],
    ]
    digest = hashlib.blake2b(json.dumps(facts).encode(), digest_size=16)
    for text in chain(examples.labelled.texts, examples.unlabeled, examples.test):
        digest.update(text.encode() + b"\0")
    return digest.hexdigest()


def _build_quick_parts(context: FitContext, started: float) -> dict[str, Part]:
    """Build the parts that are not asked last, in the registry's order, and return them in the user's."""
    settings = context.settings
    order = [name for name, entry in PARTS.items() if name in settings.parts and not entry.asked_last]
    parts = {}
    for place, name in enumerate(order):
        deadline = None
        if context.deadline is not None:
            left_for_later = sum(PARTS[later].budget_share for later in order[place + 1 :])
            deadline = started + (context.deadline - started) * (1 - left_for_later)
        parts[name] = PARTS[name].build(replace(context, deadline=deadline))
    block_names = [block for part in parts.values() for block in part.blocks]
    if len(set(block_names)) < len(block_names):
        raise ValueError(f"Two parts have a block of the same name: {', '.join(block_names)}. Rename one.")
    return {name: parts[name] for name in settings.parts if name in parts}


def _with_quick_parts(
    classifier: Classifier, parts: Mapping[str, Part], context: FitContext
) -> tuple[Classifier, Tuned]:
    """Tune the parts, and fit them on all labels."""
    examples, settings = context.examples, context.settings
    log.info("Choosing C and the blocks' scales")
    joint = None
    if len(parts) > 1 and len(examples.classes) <= MOST_CLASSES:
        joint = JointFit(context, parts)
    tuned = Tuner(examples, context.folds, context.weights, settings.tuned_for).tune(parts, joint)

    log.info("Fitting on all %s labels", f"{len(examples.labels):,}")
    fitted, bias = _finish_parts(parts, joint, tuned, examples.everything)
    about = {
        **classifier.about,
        "scales": {block: choice.scale for choices in tuned.choices.values() for block, choice in choices.items()},
        "joint": {"scale": tuned.joint_scale, "C": tuned.joint_cs},
    }
    return replace(classifier, parts=fitted, bias=bias, about=about), tuned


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


def _majority_scores(examples: Examples, folds: Sequence[Fold]) -> Figures:
    """Score the answer that is always the commonest class or label."""
    labels = examples.labels[held_rows(folds)]
    commonest = examples.class_sizes.argmax()
    if examples.multi_label:
        return MultiLabelScores(labels, as_marks(np.full(len(labels), commonest), len(examples.classes)))
    return Scores.of(labels, np.full_like(labels, commonest), len(examples.classes))


def _warn_of_poor_result(
    scores: Mapping[str, Figures], aims_at_accuracy: bool, settings: FitSettings, started: float
) -> None:
    majority, *_, whole = scores.values()
    lowest_plausible, _ = whole.accuracy_interval()
    if aims_at_accuracy and lowest_plausible <= majority.accuracy:
        log.warning(
            "On the held-out documents, the model is not clearly better than always answering with the commonest "
            "class. It may need more labels, more time or another method"
        )
    minutes = (time.monotonic() - started) / 60
    if settings.minutes and minutes > 1.2 * settings.minutes:
        log.warning(
            "The fit took %.1f minutes, which is over the budget. Only training is shortened to meet a budget; "
            "starting, reading and tuning take the time that they need",
            minutes,
        )


def _warn_of_small_classes(examples: Examples, folds: Sequence[Fold]) -> None:
    train_sizes = class_sizes(examples.labels[: len(examples.labels) - examples.given_dev], len(examples.classes))
    held_sizes = class_sizes(examples.labels[held_rows(folds)], len(examples.classes))
    single, not_held = [], []
    for label, name in enumerate(examples.classes):
        if train_sizes[label] == 1:
            single.append(quoted(name))
        elif not held_sizes[label]:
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
