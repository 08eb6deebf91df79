import copy

import numpy as np
import pytest
from helpers import topics
from scipy.special import softmax
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from nbmlm_fairseq import DocumentVectorizer, NbmlmError
from nbmlm_fairseq.linear.dense import fit_head


@pytest.fixture(scope="module")
def fitted(texts, labels):
    return DocumentVectorizer(50).fit(texts, labels)


def test_in_a_pipeline_with_defaults():
    pipeline = make_pipeline(DocumentVectorizer(), LogisticRegression(C=10))
    assert cross_val_score(pipeline, *topics(600, 0), cv=2).min() > 0.97


@pytest.mark.parametrize("options", [{}, {"similarity": "dot"}, {"subsampling": "none", "threads": 2}])
def test_rows_sorted_by_label_do_as_well_as_shuffled_ones(options):
    (texts, labels), (new, new_labels) = topics(600, 0), topics(600, 1)
    scores = []
    for order in (np.arange(600), np.random.default_rng(0).permutation(600)):
        model = make_pipeline(DocumentVectorizer(64, **options), LogisticRegression(C=10, max_iter=500))
        scores.append(model.fit(np.array(texts)[order], labels[order]).score(new, new_labels))
    assert min(scores) > 0.88 and abs(scores[0] - scores[1]) < 0.04


def test_a_text_gets_the_same_vector_alone_in_any_batch_and_in_training(fitted, texts, labels):
    vectors = fitted.transform(texts)
    assert vectors.shape == (320, 50) and vectors.dtype == np.float32
    np.testing.assert_array_equal(fitted.transform(texts[::-1])[::-1], vectors)
    np.testing.assert_array_equal(fitted.transform([texts[7]])[0], vectors[7])
    np.testing.assert_array_equal(copy.deepcopy(fitted).transform(texts), vectors)
    np.testing.assert_array_equal(clone(fitted).fit_transform(texts, labels), vectors)
    assert not np.allclose(clone(fitted).set_params(random_state=2).fit_transform(texts, labels), vectors)


def test_empty_and_unknown_texts_get_zeros(fitted, texts):
    assert not fitted.transform(["", "zzzz qqqq"]).any() and fitted.transform([]).shape == (0, 50)
    assert np.isfinite(DocumentVectorizer(16).fit_transform(["", *texts[:3], ""])).all()


def test_all_of_a_very_long_document_counts(texts):
    start = "the film " * 50_000
    vectorizer = DocumentVectorizer(16, epochs=2).fit([start + "zebra " * 5000, *texts])
    once, with_end = vectorizer.transform([start, start + "zebra " * 5000])
    assert vectorizer.transform(["zebra"]).any() and not np.allclose(once, with_end, atol=1e-3)


def test_unlabelled_texts_are_trained_on(texts, labels):
    vectorizer = DocumentVectorizer(16, epochs=2).fit(texts, labels, unlabeled=["zebra crossing"] * 4)
    assert vectorizer.transform(["zebra"]).any()


@pytest.mark.parametrize(
    ("options", "x", "y", "message"),
    [
        ({}, "one text", None, "list of texts"),
        ({}, ["a", float("nan")], None, "row 1"),
        ({}, ["a", "b"], [1], "one label for each"),
        ({}, ["a", "b"], [1, None], "row 1: no label"),
        ({}, ["a", "b"], [1, 1], "one class"),
        ({}, ["", " "], None, "empty"),
        ({"dimensions": 0}, ["a"], None, "dimensions"),
        ({"epochs": 0}, ["a"], None, "epochs"),
        ({"similarity": "l2"}, ["a"], None, "cosine or dot"),
        ({"dimensions": 10**13}, ["a"], None, "this machine has"),
    ],
)
def test_bad_input(options, x, y, message):
    with pytest.raises(NbmlmError, match=message):
        DocumentVectorizer(**options).fit(x, y)


def test_it_must_be_fitted_first():
    with pytest.raises(NotFittedError):
        DocumentVectorizer().transform(["a"])


@pytest.mark.parametrize("classes", [2, 3])
def test_the_head_is_scikit_learns_logistic_regression(classes):
    generator = np.random.default_rng(0)
    labels = generator.integers(classes, size=600)
    features = 3 + generator.normal(size=(600, 8)) + np.eye(8)[labels]
    head = fit_head(features[:400], labels[:400], features[400:], labels[400:])
    c = head.c / features[:400].var(axis=0).sum()  # the head scales its features to a mean length of 1
    expected = LogisticRegression(C=c, tol=1e-8).fit(features[:400], labels[:400]).predict_proba(features)
    np.testing.assert_allclose(softmax(head.logits(features), axis=1), expected, atol=2e-3)
