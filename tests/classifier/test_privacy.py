"""A saved model holds nothing readable that only one text had."""

import pickle
from collections import defaultdict

import numpy as np
import pytest
from helpers import topics
from hypothesis import given, settings
from hypothesis import strategies as st

from nbmlm_fairseq import DocumentVectorizer, TextClassifier
from nbmlm_fairseq.parts import bag
from nbmlm_fairseq.tokens.ngrams import RESERVED, NgramVocabulary
from nbmlm_fairseq.tokens.privacy import without_private_ngrams
from nbmlm_fairseq.tokens.words import WordIndexer, split_words

# It is said twice, and sent twice, so that no count of occurrences or of rows keeps it out.
SECRET = "my name is zebulon quarrington and the film took my card 4532 7781 9054 3316 . " * 2
SECRET_WORDS = ("zebulon", "quarrington", "4532", "3316")


def ngrams_of(text):
    words = split_words(text)
    return {" ".join(words[start : start + n]) for n in (1, 2, 3) for start in range(len(words) - n + 1)}


def in_several(texts):
    holders = defaultdict(set)
    for text in texts:
        for ngram in ngrams_of(text):
            holders[ngram].add(text)
    return {ngram for ngram, own in holders.items() if len(own) > 1}


def readable(vocabulary):
    return {one for one in vocabulary.spellings()[RESERVED:] if not (one.startswith("(") and one[1:2].isalnum())}


def test_no_model_or_pickle_gives_back_a_text(texts, labels, tmp_path):
    data = ([*texts, SECRET, f"RE: {SECRET}"], [*labels, labels[0], labels[0]])
    classifier = TextClassifier("dv+bon", epochs=1).fit(*data, unlabeled=[SECRET.upper()])
    vectorizer = DocumentVectorizer(8, epochs=1, min_count=1).fit(*data)
    classifier.save(tmp_path / "model")
    stored = [path.read_bytes() for path in (tmp_path / "model").rglob("*.*")]
    for content in (*stored, pickle.dumps(classifier), pickle.dumps(vectorizer)):
        assert not any(f" {word}".encode() in content for word in SECRET_WORDS)

    allowed = in_several([*texts, SECRET])
    saved = [NgramVocabulary.load(tmp_path / "model" / part / "ngrams.npz") for part in ("dv", "bon")]
    for vocabulary in (*saved, vectorizer._model.vocabulary):
        assert "the film" in readable(vocabulary) and readable(vocabulary) <= allowed


def test_centroids_hold_no_private_ngram_either(monkeypatch):
    monkeypatch.setattr(bag, "_MOST_WEIGHTS", 1000)
    texts = [f"kind{row % 30} sort{row % 30} {text}" for row, text in enumerate(topics(90, 0)[0])]
    part = TextClassifier("bon").fit(texts, np.arange(90) % 30)._classifier.parts["bon"]
    assert isinstance(part, bag.Centroids) and readable(part.vocabulary) == in_several(texts)


def test_a_word_of_one_text_still_counts_and_is_named_in_an_explanation(tmp_path):
    texts = ["a superb film", "a lovely film", "a splendid film", "a dreadful film", "a boring film", "a tedious film"]
    TextClassifier("bon").fit(texts, [1, 1, 1, 0, 0, 0]).save(tmp_path / "model")
    classifier = TextClassifier.load(tmp_path / "model")
    assert classifier.predict(["so splendid", "so tedious"]).tolist() == [1, 0]
    assert classifier.explain(["so tedious"], 1)[0][0][0] == "tedious"


def test_a_code_that_recurs_is_learned():
    codes = np.arange(1000, 1030)
    texts = [f"Error {code}" for code in codes]
    assert TextClassifier("bon").fit(texts * 20, np.tile(codes % 3, 20)).score(texts, codes % 3) > 0.9


def private_vocabulary(texts):
    indexer = WordIndexer()
    words = indexer.encode(texts)
    vocabulary = NgramVocabulary.build(words, indexer.words, 3, 1)
    return without_private_ngrams(vocabulary, words, np.arange(len(texts))), words


def test_a_hash_fits_many_words_and_a_number_leaves_none():
    vocabulary, _ = private_vocabulary([f"name{row} {1000 + row}" for row in range(500)])
    strangers = [f"other{row}" for row in range(20_000)]
    assert np.mean([vocabulary.id_of_word(word) > 0 for word in strangers]) == pytest.approx(0.025, abs=0.012)
    assert len(vocabulary.words) <= 500 and vocabulary.words == sorted(vocabulary.words)


@settings(max_examples=50)
@given(
    st.lists(
        st.lists(st.sampled_from([*"abcdefgh", "12"]), min_size=1, max_size=8).map(" ".join), min_size=1, unique=True
    )
)
def test_just_the_shared_ngrams_stay_and_are_found_again(texts):
    texts = [*texts, "z"]
    vocabulary, words = private_vocabulary(texts)
    assert readable(vocabulary) == in_several(texts)
    spellings = vocabulary.spellings()
    for text, encoded, transformed in zip(texts, vocabulary.encode(texts), vocabulary.transform(words), strict=True):
        assert {spellings[id_] for id_ in encoded} >= ngrams_of(text) & in_several(texts)
        assert set(transformed) <= set(encoded)
