"""The join, the tuning and the bag of n-grams."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import topics
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

from nbmlm_fairseq import NbmlmError, TextClassifier
from nbmlm_fairseq.classifier.rows import DocumentRows, Texts, stack_logits
from nbmlm_fairseq.corpus.draws import draw_folds
from nbmlm_fairseq.fit.joint import JointFit
from nbmlm_fairseq.fit.mix import mix
from nbmlm_fairseq.fit.tune import tune
from nbmlm_fairseq.linear.bags import SMOOTHING
from nbmlm_fairseq.linear.columns import widened
from nbmlm_fairseq.parts.bag import GRIDS, BagPart, vocabulary_of
from nbmlm_fairseq.parts.base import Choice, FitContext
from nbmlm_fairseq.parts.examples import Examples
from nbmlm_fairseq.parts.settings import FitSettings
from nbmlm_fairseq.parts.vectors import VectorPart
from nbmlm_fairseq.tokens import privacy
from nbmlm_fairseq.tokens.words import split_words
from nbmlm_fairseq.vectors.settings import VectorSettings


def examples_of(texts, labels):
    names, indices = np.unique(labels, return_inverse=True)
    return Examples(Texts([f"d{i}" for i in range(len(texts))], list(texts)), indices, list(map(str, names)))


def context_of(examples):
    weights = np.ones(len(examples.labels))
    return FitContext(examples, examples.folds(1, True), weights, FitSettings(threads=1), stages=None)


def test_the_fault_behind_97_42_cannot_be_written():
    """Two blocks list the documents of each class in different orders. Side by side, their errors would cancel."""
    generator = np.random.default_rng(0)
    labels = np.repeat([0, 1], 1000)
    logits = np.eye(2)[labels] * 1.8 + generator.normal(size=(2000, 2))
    ids = np.array([f"d{i}" for i in range(2000)])
    order = np.r_[generator.permutation(1000), 1000 + generator.permutation(1000)]
    first, second = DocumentRows("dv", ids, logits), DocumentRows("bon", ids[order], logits[order])

    def accuracy(logits):
        return np.mean(logits.argmax(axis=1) == labels)

    assert accuracy(first.values + second.values) > accuracy(logits) + 0.05
    assert accuracy(stack_logits([first, second], ids).sum(axis=0)) == accuracy(logits)
    np.testing.assert_array_equal(second.in_order_of(ids).values, logits)
    with pytest.raises(TypeError):
        stack_logits([first, second.values], ids)
    for bad_ids, message in ((ids[1:], "lacks 1 ids"), (np.r_[ids[:-1], ids[:1]], "repeated")):
        with pytest.raises(NbmlmError, match=message):
            stack_logits([first, DocumentRows("bon", bad_ids, logits[: len(bad_ids)])], ids)


@pytest.mark.parametrize("metric", ["accuracy", "macro-f1"])
def test_an_ensemble_is_never_worse_on_dev_than_its_best_part(metric):
    gains = []
    for seed in range(25):
        generator = np.random.default_rng(seed)
        labels = generator.choice(3, 120, p=[0.6, 0.3, 0.1])
        examples = examples_of(list(map(str, range(120))), labels)
        folds = examples.folds(1, False)

        def part(name, signal, generator=generator, labels=labels, folds=folds):
            logits = np.eye(3)[labels] * signal + generator.normal(size=(120, 3))
            return SimpleNamespace(blocks={name: lambda fold: iter([logits[fold.held]])}, folds=folds, joint_c=None)

        parts = {"dv": part("a", 1.5), "bon": part("b", generator.uniform(0, 1.5))}
        context = FitContext(examples, folds, examples.balanced_weights(), FitSettings(metric=metric), stages=None)
        mixed = mix(tune(context, parts))
        gains.append(mixed.tuned.round.held.value(mixed.logits) - max(own.by(metric) for own in mixed.scores.values()))
    assert min(gains) >= 0 and np.mean(gains) > 0.01


def test_the_nb_block_is_logistic_regression_on_log_ratios(texts, labels, monkeypatch):
    monkeypatch.setattr(privacy, "_SPARE_BITS", 20)  # so that no two words share a hash
    examples = examples_of(texts[:240], labels[:240])
    bag = BagPart(context_of(examples), vocabulary_of(examples, 1)).finish({"nb": Choice(1, 1.0)})
    vectorizer = CountVectorizer(tokenizer=split_words, token_pattern=None, ngram_range=(1, 3), binary=True)
    holders = vectorizer.fit_transform(texts[:240]).getnnz(axis=0)
    ngrams = vectorizer.get_feature_names_out()
    is_word = np.array([" " not in ngram and not re.fullmatch(r"[\d\W]*\d[\d\W]*", ngram) for ngram in ngrams])
    kept = ngrams[(holders > 1) | is_word]  # of one text, only words stay, and no numbers
    x, y = vectorizer.set_params(vocabulary=kept).fit_transform(texts[:240]), examples.labels
    p, q = (np.asarray(x[y == label].sum(axis=0))[0] + SMOOTHING for label in (1, 0))
    ratios = np.log(p / p.sum() / (q / q.sum()))
    ratios /= np.sqrt(np.mean(x @ ratios**2))
    model = LogisticRegression(C=GRIDS["nb"][1], solver="liblinear").fit(x.multiply(ratios), y)
    expected = model.decision_function(vectorizer.transform(texts[240:]).multiply(ratios))
    found = bag(Texts(texts[240:], texts[240:])).values
    np.testing.assert_allclose(found[:, 1] - found[:, 0], expected, atol=0.06)
    assert expected.std() > 0.4


def test_random_labels_score_at_chance_so_no_fold_sees_its_own():
    texts, _ = topics(500, 0)
    scores = TextClassifier("dv+bon").fit(texts, np.random.default_rng(1).integers(2, size=500)).dev_scores_
    assert list(scores) == ["majority class", "dv", "bon", "dv+bon"]
    assert all(row["n"] == 500 and row["accuracy"] < 0.58 for row in scores.values())


@pytest.mark.parametrize("seed", range(20))
def test_folds_are_stratified_keep_copies_together_and_every_class_in_train(seed):
    generator = np.random.default_rng(seed)
    labels = np.r_[generator.integers(3, size=100), 3, 4, 4, 5, 5]
    digests = np.r_[generator.integers(400, size=100), 900, 901, 901, 902, 903]
    fold = draw_folds(labels, digests, 5, seed)
    assert fold[100:103].tolist() == [-1] * 3
    for number in range(5):
        assert set(labels[fold != number]) == set(range(6))
        assert not set(digests[fold == number]) & set(digests[fold != number])
        assert np.bincount(labels[fold == number])[:3].min() >= 3


@pytest.mark.parametrize(("labels", "held_by_fold"), [(1000, [200] * 5), (3000, [1000] * 3), (10_000, [2000])])
def test_more_labels_take_fewer_folds(labels, held_by_fold):
    examples = examples_of(list(map(str, range(labels))), np.arange(labels) % 2)
    assert [len(fold.held) for fold in examples.folds(1, False)] == held_by_fold


def test_a_class_that_dev_lacks_is_still_predicted(caplog):
    (texts, labels), (new, new_labels) = topics(600, 0), topics(900, 1)
    new, dev = np.array(new), new_labels < 2
    classifier = TextClassifier("bon").fit(texts, labels, valid=(new[dev], new_labels[dev]))
    assert np.mean(classifier.predict(new[~dev]) == 2) > 0.8 and "class '2'" in caplog.text


@pytest.mark.parametrize("classes", [2, 3])
def test_the_fitted_parts_add_up_to_a_regression_on_the_concatenated_blocks(classes):
    texts, labels = topics(300, 0)
    examples = examples_of(texts, labels % classes)
    context = context_of(examples)
    parts = {"bon": BagPart(context, vocabulary_of(examples, 1)), "dv": VectorPart(context, VectorSettings(32))}
    by_part, found = JointFit(context, parts).fit({"bon": 8, "dv": 2}, examples.everything)
    for name, part in parts.items():
        scorer = part.finish(dict.fromkeys(part.blocks, Choice(0, 0.0)), widened(by_part[name]))
        found = found + scorer(examples.labelled).values

    bon, dv = (part.features(examples.everything) for part in parts.values())
    ratios_of_class_1 = bon.scaling[:, 0 if classes == 2 else 1]
    x = np.hstack([bon.raw.values.toarray() * ratios_of_class_1, 0.5 * (dv.raw.values - dv.centre) * dv.scaling.T])
    expected = LogisticRegression(C=8, solver="liblinear").fit(x, examples.labels == 1).decision_function(x)
    np.testing.assert_allclose(found[:, 1] * (2 if classes == 2 else 1), expected, atol=0.15)
    assert expected.std() > 1
