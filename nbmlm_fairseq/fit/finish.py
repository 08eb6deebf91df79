"""Fits the tuned parts on all labels, and settles how the classifier turns their logits into answers."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from nbmlm_fairseq.classifier.rows import DocumentRows
from nbmlm_fairseq.classifier.saved import Classifier, Referral
from nbmlm_fairseq.corpus.documents import quoted
from nbmlm_fairseq.errors import worded
from nbmlm_fairseq.evaluation.metrics import Figures
from nbmlm_fairseq.fit.held_out import HeldOut
from nbmlm_fairseq.fit.mix import Alone, Mixed
from nbmlm_fairseq.linear.columns import widened
from nbmlm_fairseq.parts.base import FitContext, Part
from nbmlm_fairseq.parts.examples import Fold, TestSplit, held_rows
from nbmlm_fairseq.parts.settings import AUTO

log = logging.getLogger(__name__)

_TOLERATED_LOSS = 0.001  # of accuracy, from the texts that are not referred to a slow part
_ENOUGH_TO_SHOW_THAT = 100  # held-out documents; with fewer, the slow part may change no answer by chance
_SURE = 0.9  # the lowest threshold then

# For rare classes.
_RARE_BELOW = 0.5  # of the largest class's size
_ENOUGH_RECALL = 0.6
_MOST_SPOILED = 0.02  # the share of the held-out documents whose right answer may become wrong
_STEPS = 100


class Tested(NamedTuple):
    split: TestSplit
    probabilities: np.ndarray


@dataclass(frozen=True, eq=False)
class Fitted:
    """A classifier, and what its fit has left that a report can use. It grows round by round."""

    classifier: Classifier
    context: FitContext
    held: HeldOut  # the documents that the whole was scored on
    logits: DocumentRows | None = None  # of those, from models that had not seen their labels
    scores: dict[str, Figures] = field(default_factory=dict)  # a baseline, each part, and last the whole
    parts: dict[str, Part] = field(default_factory=dict)
    test: Tested | None = None  # once the classifier is final

    @classmethod
    def with_no_part(cls, context: FitContext) -> Fitted:
        examples = context.examples
        held = HeldOut(examples, held_rows(context.folds), context.weights, context.settings.tuned_for)
        always_the_commonest = np.zeros((len(held.rows), len(examples.classes)))
        always_the_commonest[:, examples.class_sizes.argmax()] = 1
        scores: dict[str, Figures] = {"majority class": examples.kind.scores(held.labels, always_the_commonest)}
        return cls(Classifier(examples.classes, {}, np.zeros(len(examples.classes))), context, held, scores=scores)

    @property
    def held_logits(self) -> np.ndarray:
        assert self.logits
        return self.logits.values

    def without_lessons(self) -> Fitted:
        """Return it as if no teacher had labelled a text, for a report, which speaks of the true labels alone."""
        context, taught = self.context, self.context.examples.taught
        examples, weights = context.examples.without_lessons(), context.weights[taught:]
        folds = [Fold(context.examples.true_rows(fold.fit) - taught, fold.held - taught) for fold in context.folds]
        held = HeldOut(examples, self.held.rows - taught, weights, context.settings.tuned_for)
        return replace(self, context=replace(context, examples=examples, folds=folds, weights=weights), held=held)


def finish(fitted: Fitted, mixed: Mixed) -> Fitted:
    """Fit a round's parts on all labels, and add them to the classifier."""
    round_, joint, joint_trial = mixed.tuned.round, mixed.tuned.joint, mixed.tuned.joint_trial
    examples, classifier = fitted.context.examples, fitted.classifier
    log.info("Fitting %s on all %s documents", "+".join(round_.parts), f"{len(examples.labels):,}")
    about: dict[str, Any] = {"scales": dict(classifier.about.get("scales", {}))}
    if len(fitted.context.settings.parts) > 1:
        alone = {name: _record_of(own, round_.held, fitted.context) for name, own in mixed.alone.items()}
        about["alone"] = classifier.about.get("alone", {}) | alone
    joint_weights, bias = {}, mixed.bias
    if joint and joint_trial:  # each part takes over its own share of it
        about["joint"] = {"scale": mixed.joint_scale, "C": joint_trial.setting}
        if mixed.joint_scale:
            by_part, joint_bias = joint.fit(joint_trial.setting, examples.everything)
            joint_weights = {name: widened(mixed.joint_scale * weights) for name, weights in by_part.items()}
            bias = bias + mixed.joint_scale * joint_bias
    parts = dict(classifier.parts)
    for name, part in round_.parts.items():
        parts[name] = part.finish(mixed.choices[name], joint_weights.get(name))
        about["scales"] |= {block: choice.scale for block, choice in mixed.choices[name].items()}
        if part.facts:
            about[name] = part.facts
    parts = {name: parts[name] for name in fitted.context.settings.parts if name in parts}
    classifier = replace(classifier, parts=parts, about=classifier.about | about)

    if round_.earlier is None:
        classifier, logits = replace(classifier, bias=bias), mixed.logits
    else:
        referral, logits = _referral(mixed, round_.earlier.only(round_.held.ids).values)
        classifier = replace(classifier, referral=referral)
    method = "+".join(parts)
    scores = {**fitted.scores, **mixed.scores, method: round_.held.scores(logits)}
    rows = DocumentRows(method, round_.held.ids, logits)
    return Fitted(classifier, fitted.context, round_.held, rows, scores, {**fitted.parts, **round_.parts})


def _record_of(alone: Alone, held: HeldOut, context: FitContext) -> dict[str, Any]:
    """Return what an export of that part alone needs. Its answers are settled as those of the whole will be."""
    thresholds, shift = _thresholds_and_shift(alone.logits, held, context)
    scores = held.scores(alone.logits if shift is None else alone.logits + shift)
    return {
        "scale": alone.scale,
        "bias": alone.bias.tolist(),
        "thresholds": None if thresholds is None else thresholds.tolist(),
        "shift": None if shift is None else shift.tolist(),
        "dev": None if context.examples.dev_is_guessed else scores.summary(),
    }


def _referral(mixed: Mixed, quick_logits: np.ndarray) -> tuple[Referral, np.ndarray]:
    """Decide which texts go on to the slow parts. Also return the held-out logits that follow from that."""
    round_ = mixed.tuned.round
    referral = Referral(list(round_.parts), below=None, quick_scale=mixed.earlier_scale, bias=mixed.bias.tolist())
    is_worth_sparing = any(part.is_worth_sparing for part in round_.parts.values())
    if not (is_worth_sparing and round_.context.examples.kind.exclusive):  # of many labels, one is always in doubt
        return referral, mixed.logits
    if round_.context.settings.abstain:
        log.info("The encoder will read every text, as the other parts can be sure of a stranger")
        return referral, mixed.logits
    referral = replace(referral, below=lowest_threshold(quick_logits, mixed.logits))
    is_referred = referral.takes(quick_logits)
    share = f"{is_referred.mean():.0%}"
    log.info("The encoder will read only the texts that the other parts are least sure of: about %s", share)
    return referral, np.where(is_referred[:, None], mixed.logits, quick_logits)


def lowest_threshold(quick_logits: np.ndarray, mixed_logits: np.ndarray) -> float | None:
    """Return the confidence from which referring a text is no longer worth it, or None if it always is.

    The logits are those of held-out documents, without the slow part and with it. The cost of not referring one is
    reckoned from the probabilities, as the few documents whose answer changes would be too noisy to count.
    """
    probabilities = softmax(mixed_logits, axis=1)
    of_quick_answer = probabilities[np.arange(len(probabilities)), quick_logits.argmax(axis=1)]
    costs = probabilities.max(axis=1) - of_quick_answer
    confidences = softmax(quick_logits, axis=1).max(axis=1)
    surest_first = np.argsort(-confidences, kind="stable")
    spared = np.searchsorted(np.cumsum(costs[surest_first]), _TOLERATED_LOSS * len(costs), side="right")
    if not spared:
        return None
    threshold = float(confidences[surest_first[spared - 1]])
    return threshold if len(costs) >= _ENOUGH_TO_SHOW_THAT else max(threshold, _SURE)


def settle_answers(fitted: Fitted) -> Fitted:
    """Choose any thresholds and, unless the user has named a metric, see that no rare class is given up."""
    examples, settings, held = fitted.context.examples, fitted.context.settings, fitted.held
    thresholds, shift = _thresholds_and_shift(fitted.held_logits, held, fitted.context)
    classifier = replace(fitted.classifier, thresholds=thresholds)
    classifier.about["tuned_for"] = settings.tuned_for
    if shift is None:
        return replace(fitted, classifier=classifier)

    method = "+".join(classifier.parts)
    logits = DocumentRows(method, held.ids, fitted.held_logits + shift)
    before, after = fitted.scores[method], held.scores(logits.values)
    helped = (after.recall - before.recall).argmax()
    classifier.about["tuned_for"] = tuned_for = (
        f"accuracy, then shifted toward rare classes, which takes the recall of {quoted(examples.classes[helped])} "
        f"from {before.recall[helped]:.0%} to {after.recall[helped]:.0%}, and the accuracy from {before.accuracy:.1%} "
        f"to {after.accuracy:.1%}"
    )
    log.info("Tuned for %s. %s turns that off", tuned_for, worded("--metric accuracy", "metric='accuracy'"))
    scores = fitted.scores | {method: after}
    return replace(fitted, classifier=replace(classifier, shift=shift), logits=logits, scores=scores)


def _thresholds_and_shift(
    logits: np.ndarray, held: HeldOut, context: FitContext
) -> tuple[np.ndarray | None, np.ndarray | None]:
    examples = context.examples
    thresholds = examples.kind.tuned(logits, held.labels).thresholds
    if context.settings.metric != AUTO or examples.dev_is_guessed:  # guesses lean toward rare classes already
        return thresholds, None
    return thresholds, shift_toward_rare_classes(logits, held.labels, examples.class_sizes)


def shift_toward_rare_classes(logits: np.ndarray, labels: np.ndarray, class_sizes: np.ndarray) -> np.ndarray | None:
    """Return what to add to each class's logit, or None, given the logits and the labels of held-out documents.

    Rarer classes are favoured step by step, until each has enough recall or the price is too high. The last step would
    make all classes equally likely beforehand.
    """
    held_sizes = np.bincount(labels, minlength=len(class_sizes))
    is_rare = (class_sizes < _RARE_BELOW * class_sizes.max()) & (held_sizes > 0)

    def rare_recall(is_right: np.ndarray) -> float:
        recalls = np.bincount(labels, is_right, len(class_sizes))[is_rare] / held_sizes[is_rare]
        return float(np.minimum(recalls / _ENOUGH_RECALL, 1).sum())

    was_right = logits.argmax(axis=1) == labels
    first_recall = recall = rare_recall(was_right)
    best = None
    for shift in np.linspace(0, np.log(class_sizes.max() / class_sizes), _STEPS + 1)[1:]:
        if recall == is_rare.sum():  # each has enough
            break
        is_right = (logits + shift).argmax(axis=1) == labels
        if np.mean(was_right & ~is_right) > _MOST_SPOILED:
            break
        recall = rare_recall(is_right)
        if recall > first_recall:  # the last such step is taken, as a rare class has too few documents to pick by
            best = shift
    return best
