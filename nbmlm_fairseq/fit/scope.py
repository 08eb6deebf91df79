"""Gives a classifier its score ``in_scope``, with a threshold that keeps most of the held-out documents."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nbmlm_fairseq.classifier.rows import Texts
from nbmlm_fairseq.classifier.scope import Evidence, Geometry, Lexicon, Scope
from nbmlm_fairseq.corpus.draws import families_of
from nbmlm_fairseq.fit.familiarity import geometry_of, lexicon_of
from nbmlm_fairseq.fit.finish import Fitted
from nbmlm_fairseq.parts.examples import FOLDS, Examples, Fold, all_rows, held_rows
from nbmlm_fairseq.parts.frozen.part import FrozenPart
from nbmlm_fairseq.parts.frozen.reading import in_stratified_order
from nbmlm_fairseq.progress import progress
from nbmlm_fairseq.tokens.copies import originals

log = logging.getLogger(__name__)

KEPT = 0.95  # the share of the held-out documents that get a label
_ENOUGH_HELD_OUT = 60  # documents; the threshold from fewer may be off by more than five points
_MOST_TEXTS = 10_000  # to summarise, and to hold out; more change nothing
_ENCODERS = ("sentence", "nb-mlm", "cloze")  # the parts that can measure texts, the best first

# The weights of measures that have a deviation of 1. They were chosen on the train sides of four sets.
_CLASSES_FOR_HALF_WEIGHT = 6  # with few classes, their axes are few, and miss most of what makes a text strange
_UNUSUAL_WEIGHT = 0.8
_LOGIT_WEIGHT = 0.25
_EARLIER_LAYER_EMPHASIS = 0.5

_STRANGERS_WEIGHTS = (0.0, 0.25, 0.5, 0.7, 1.0, 1.4, 2.0, 3.0, 4.0, 6.0, 8.0)
_TOLERATED_AUROC = 0.005  # a smaller weight is preferred, as the next stranger may be unlike those that were given
_MOST_WIDENING = 1.3  # of the way from the median score down to the threshold, which any other stranger must go too
_LEAST_DEVIATION = 0.05  # where every held-out word is known, an unknown one must still count, and not without bound
_ROUNDING = 1e-6  # must not turn away the documents that tie at the threshold


@dataclass(frozen=True, eq=False)
class _Method:
    """A way to measure texts. They are numbered as the labelled documents are, and the strangers follow those."""

    part: str | None
    folds: Sequence[Fold]
    weights: Sequence[float]  # of all measures but the last, which is that against the strangers
    summarise: Callable[[np.ndarray, np.ndarray], Geometry | Lexicon]  # from some labelled rows and some strangers'
    evidence: Callable[[np.ndarray], Evidence]


def with_scope(fitted: Fitted) -> Fitted:
    """Each document is measured against a summary of the others, so the threshold holds for texts that are new."""
    examples = fitted.context.examples
    has_encoder = not set(_ENCODERS).isdisjoint(fitted.classifier.parts)
    method = _by_features(fitted) if has_encoder else _by_words(fitted)
    strangers = len(examples.labels) + _distinct_strangers(examples)

    def summary(rows: np.ndarray, other_rows: np.ndarray) -> Geometry | Lexicon:
        _, firsts = np.unique(examples.originals[rows], return_index=True)  # near-copies count as one text
        return method.summarise(rows[firsts], other_rows)

    # With one dev split, the strangers still take turns. Otherwise most would be held out, or few would be scored.
    turns = len(method.folds) if len(method.folds) > 1 or not len(strangers) else FOLDS
    of_own, of_strangers = [], []
    with progress("Measuring what is in scope", "folds", turns) as bar:
        for turn in range(turns):
            fold = method.folds[turn % len(method.folds)]
            held_strangers = strangers[turn::turns]
            familiar = summary(fold.fit, np.setdiff1d(strangers, held_strangers))
            if turn < len(method.folds):
                of_own.append(familiar.measures(method.evidence(fold.held)))
            of_strangers.append(familiar.measures(method.evidence(held_strangers)))
            bar.update()
    own, strange = np.vstack(of_own).astype(float), np.vstack(of_strangers).astype(float)

    weights = _weights(method.weights, own, strange)
    lowest_kept = lowest_to_keep(own @ weights)
    # A dev split stays out of the summary. An encoder that was fine-tuned sees those texts as it sees no others.
    rows = method.folds[0].fit if len(method.folds) == 1 else all_rows(method.folds)
    scope = Scope(method.part, summary(rows, strangers), weights, -lowest_kept)
    about = {"held_out": len(own), "kept": float(np.mean(own @ weights >= lowest_kept))}
    if len(strange):
        about |= {"strangers": len(strange), "turned_away": float(np.mean(strange @ weights < lowest_kept))}
    if len(own) < _ENOUGH_HELD_OUT:
        log.warning("From only %d held-out documents, the threshold of in_scope is rough. Add more", len(own))
    classifier = fitted.classifier
    return replace(fitted, classifier=replace(classifier, scope=scope, about=classifier.about | {"scope": about}))


def lowest_to_keep(scores: np.ndarray) -> float:
    """Return the threshold that a new document reaches with the chance ``KEPT``, given some held-out ones' scores.

    Weibull's quantile counts the new one among them, as it is equally likely to take any rank.
    """
    return float(np.quantile(scores, 1 - KEPT, method="weibull")) - _ROUNDING


def auroc(own: np.ndarray, strange: np.ndarray) -> float:
    """Return the chance that one of the model's own texts scores above a stranger."""
    ordered = np.sort(strange)
    below, not_above = np.searchsorted(ordered, own, "left"), np.searchsorted(ordered, own, "right")
    return float((below + not_above).mean() / 2 / len(strange))


def _weights(usual: Sequence[float], own: np.ndarray, strange: np.ndarray) -> np.ndarray:
    """Return the measures' weights, given their values on held-out documents and on held-out strangers."""
    weights = np.append(usual, 0) / np.maximum(own.std(axis=0), _LEAST_DEVIATION)
    weights /= max((own @ weights).std(), _LEAST_DEVIATION)
    if not len(strange):
        return weights

    def way_to_threshold(candidate: np.ndarray) -> float:
        return float(np.median(own @ candidate)) - lowest_to_keep(own @ candidate)

    candidates = [np.append(weights[:-1], weight) for weight in _STRANGERS_WEIGHTS]
    candidates = [one for one in candidates if way_to_threshold(one) <= _MOST_WIDENING * way_to_threshold(weights)]
    values = np.array([auroc(own @ candidate, strange @ candidate) for candidate in candidates])
    return candidates[np.argmax(values >= values.max() - _TOLERATED_AUROC)]


def _distinct_strangers(examples: Examples) -> np.ndarray:
    if not examples.strangers:
        return np.empty(0, int)
    return np.unique(originals(examples.indexer.encode(examples.strangers), examples.indexer.words))


def _share_of_classes(examples: Examples) -> float:
    """Return, from 0 to 1, how far being unlike each class tells that a text is strange."""
    axes = len(examples.classes) - 1
    return axes / (axes + _CLASSES_FOR_HALF_WEIGHT)


def _by_features(fitted: Fitted) -> _Method:
    examples = fitted.context.examples
    name = next(name for name in _ENCODERS if name in fitted.parts)
    part = fitted.parts[name]
    labels = examples.kind.strata(examples.labels)
    folds = _narrowed(part.folds, labels, fitted.context.settings.seed)
    all_texts = [*examples.labelled.texts, *examples.strangers]
    read = np.concatenate([all_rows(folds), np.arange(len(labels), len(all_texts))])
    texts = [all_texts[row] for row in read]
    if isinstance(part, FrozenPart):
        features = part.reading.mean_features(texts)
    else:
        features = np.asarray(fitted.classifier.parts[name](Texts.numbered(texts)).features)
    emphasis = np.ones(features.shape[1])
    if name == "sentence":
        emphasis[: len(emphasis) // 2] = _EARLIER_LAYER_EMPHASIS

    def features_of(rows: np.ndarray) -> np.ndarray:
        return features[np.searchsorted(read, rows)]

    of_classes = _share_of_classes(examples)
    return _Method(
        name,
        _halved(folds, examples) if len(folds) == FOLDS else folds,
        (of_classes, _UNUSUAL_WEIGHT * (1 - of_classes), _LOGIT_WEIGHT),
        lambda rows, strangers: geometry_of(features_of(rows), labels[rows], features_of(strangers), emphasis),
        lambda rows: Evidence(features=features_of(rows)),
    )


def _narrowed(folds: Sequence[Fold], labels: np.ndarray, seed: int) -> Sequence[Fold]:
    """Cut a large dev split, and the documents beside it, to as many as are of use."""
    if len(folds) > 1:
        return folds
    generator = np.random.default_rng(seed)
    fit = in_stratified_order(folds[0].fit, labels, generator)[: max(_MOST_TEXTS, 8 * labels.max())]
    return [Fold(np.sort(fit), np.sort(generator.permutation(folds[0].held)[:_MOST_TEXTS]))]


def _halved(folds: Sequence[Fold], examples: Examples) -> list[Fold]:
    """Hold out half as many at a time. Of few labels, four fifths give a much poorer summary than all will."""
    families = families_of(examples.originals, examples.groups)
    halves = []
    for fold in folds:
        is_odd = np.unique(families[fold.held], return_inverse=True)[1] % 2 == 1
        for is_held in (is_odd, ~is_odd):
            if is_held.any():
                halves.append(Fold(np.union1d(fold.fit, fold.held[~is_held]), fold.held[is_held]))
    return halves


def _by_words(fitted: Fitted) -> _Method:
    examples, folds = fitted.context.examples, fitted.context.folds
    texts = [*examples.labelled.texts, *examples.strangers]
    scored = np.concatenate([held_rows(folds), np.arange(len(examples.labels), len(texts))])
    logits = np.vstack([fitted.held_logits, fitted.classifier.logits(examples.strangers)])

    def texts_of(rows: np.ndarray) -> list[str]:
        return [texts[row] for row in rows]

    return _Method(
        None,
        folds,
        (1 - _share_of_classes(examples) / 2, 1),
        lambda rows, strangers: lexicon_of(texts_of(rows), texts_of(strangers)),
        lambda rows: Evidence(texts_of(rows), logits[np.searchsorted(scored, rows)]),
    )
