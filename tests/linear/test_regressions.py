"""The solvers of the linear heads, against scikit-learn, and the rounding of a large bag's weights."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from nbmlm_fairseq import TextClassifier
from nbmlm_fairseq.evaluation.kinds import OneLabel
from nbmlm_fairseq.linear.dense import DenseRegression
from nbmlm_fairseq.linear.sparse import Regressions, by_column
from nbmlm_fairseq.parts import bag

DOCUMENTS, FEATURES = 300, 80


def problem(columns):
    """Return sparse rows, dense rows, each column's factors and members, and the documents' weights."""
    generator = np.random.default_rng(columns)
    x = sparse.csr_matrix(generator.random((DOCUMENTS, FEATURES)) < 0.1, dtype=np.float32)
    dense = generator.normal(size=(DOCUMENTS, 4)) / 2
    factors = generator.normal(size=(FEATURES, columns)).astype(np.float32) / 3
    members = x @ factors + dense[:, :1] + generator.normal(size=(DOCUMENTS, columns)) / 2 > 0.5
    return x, dense, factors, members, generator.uniform(0.5, 2, DOCUMENTS)


@pytest.mark.parametrize("columns", [1, 3, 4, 19])  # alone, unpadded, padded, and in more than one group
def test_each_column_is_scikit_learns_regression_along_a_path_of_cs(columns):
    x, dense, factors, members, document_weights = problem(columns)
    regressions = Regressions(members, document_weights, seed=1)
    for c in (0.5, 10, 2):
        weights, bias = regressions.fit(x, by_column(factors), c, [dense])
        found = x @ weights[:FEATURES] + dense @ weights[FEATURES:] + bias
        for column in {0, columns - 1}:
            rows = np.hstack([x.toarray() * factors[:, column], dense, np.ones((DOCUMENTS, 1))])
            reference = LogisticRegression(C=c, fit_intercept=False, tol=1e-8, max_iter=1000)
            expected = reference.fit(rows, members[:, column], document_weights).decision_function(rows)
            assert np.abs(found[:, column] - expected).mean() < 0.03 * expected.std()


@pytest.mark.parametrize(("documents", "classes"), [(300, 2), (300, 5), (30, 3)])
def test_the_dense_regression_is_scikit_learns_where_the_features_spread_unevenly(documents, classes):
    generator = np.random.default_rng(documents + classes)
    labels = np.arange(documents) % classes
    spreads = 1 / np.arange(1, 51)
    features = (generator.normal(size=(documents, 50)) + np.eye(50)[3 * labels]) * spreads @ generator.random((50, 50))
    features -= features.mean(axis=0)
    document_weights = generator.uniform(0.5, 2, documents)
    regression = DenseRegression(features, OneLabel(classes))
    for c in (0.1, 10, 300):
        head = regression.fit(np.eye(classes)[labels], document_weights, c)
        reference = LogisticRegression(C=c, solver="newton-cg", tol=1e-9).fit(features, labels, document_weights)
        found = softmax(head.logits(features), axis=1)
        np.testing.assert_allclose(found, reference.predict_proba(features), atol=0.01)


def test_soft_targets_are_a_text_that_is_shared_out_among_the_classes():
    generator = np.random.default_rng(0)
    features = generator.normal(size=(100, 5))
    targets = softmax(features[:, :3] + generator.normal(size=(100, 3)), axis=1)
    head = DenseRegression(features, OneLabel(3)).fit(targets, np.ones(100), 2.0)
    reference = LogisticRegression(C=2, tol=1e-9).fit(features.repeat(3, axis=0), [0, 1, 2] * 100, targets.ravel())
    np.testing.assert_allclose(softmax(head.logits(features), axis=1), reference.predict_proba(features), atol=0.003)


def test_threads_do_not_change_the_weights():
    x, dense, factors, members, document_weights = problem(40)
    alone, shared = (
        Regressions(members, document_weights, 1, threads).fit(x, by_column(factors), 5, [dense]) for threads in (1, 3)
    )
    np.testing.assert_array_equal(alone[0], shared[0])


def test_rounding_makes_a_model_of_many_classes_small_and_hardly_moves_its_answers(tmp_path, monkeypatch):
    generator = np.random.default_rng(0)
    labels = np.arange(900) % 30
    texts = [f"c{label + generator.integers(2)} w{' w'.join(map(str, generator.zipf(1.3, 8)))}" for label in labels]

    def fitted(name):
        TextClassifier("bon").fit(texts[:600], labels[:600]).save(tmp_path / name)
        size = next((tmp_path / name).rglob("weights.npz")).stat().st_size
        return size, TextClassifier.load(tmp_path / name).predict_proba(texts[600:])

    small_size, rounded = fitted("rounded")
    monkeypatch.setattr(bag, "MANY_CLASSES", 1000)
    large_size, exact = fitted("exact")
    assert small_size < large_size / 4
    assert 0 < np.abs(rounded - exact).max() < 0.03
