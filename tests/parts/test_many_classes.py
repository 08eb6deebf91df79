"""bon where a weight for each n-gram and class would be too many. The limit is lowered, to keep the sets small."""

import pickle

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from nbmlm_fairseq import TextClassifier
from nbmlm_fairseq.parts import bag


def own_words(classes, texts_a_class, seed):
    """Return texts of common words. Half of them also have one of their class's two own words."""
    generator = np.random.default_rng(seed)
    labels = np.repeat(np.arange(classes), texts_a_class)
    texts = []
    for label in labels:
        words = [f"common{number}" for number in generator.integers(200, size=8)]
        words += [f"own{label}{generator.choice(['a', 'b'])}"] * generator.integers(2)
        texts.append(" ".join(generator.permutation(words)))
    return texts, labels


def test_small_classes_keep_their_own_words(monkeypatch):
    monkeypatch.setattr(bag, "_MOST_WEIGHTS", 50_000)
    texts, labels = own_words(150, 5, seed=0)
    new_texts, new_labels = own_words(150, 5, seed=1)
    model = TextClassifier("bon").fit(texts, labels)

    vectorizer = TfidfVectorizer().fit(texts)
    centroids = normalize(np.eye(150)[labels].T @ vectorizer.transform(texts))
    of_peer = ((vectorizer.transform(new_texts) @ centroids.T).argmax(axis=1) == new_labels).mean()
    assert model.score(new_texts, new_labels) >= of_peer - 0.01 > 0.15
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(texts), model.predict_proba(texts))


def test_many_classes_get_an_estimate_before_the_tuning(caplog):
    with caplog.at_level("INFO", "nbmlm_fairseq"):
        TextClassifier("bon").fit(*own_words(50, 3, seed=0))
    assert caplog.text.index("With 50 classes, bon takes about") < caplog.text.index("Choosing C")


def test_leaving_out_rare_ngrams_is_said(monkeypatch, caplog):
    monkeypatch.setattr(bag, "_MOST_WEIGHTS", 900)
    TextClassifier("bon").fit(*own_words(4, 50, seed=0))
    assert "room only for the n-grams that occur 4 times or more" in caplog.text
