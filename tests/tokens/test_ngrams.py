"""Words and n-grams, against scikit-learn's."""

import sys
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB

from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.tokens import ngrams
from nbmlm_fairseq.tokens.key_table import KeyTable
from nbmlm_fairseq.tokens.ngrams import RESERVED, NgramVocabulary
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.words import WordIndexer, split_words


def counter(order):
    return CountVectorizer(tokenizer=split_words, token_pattern=None, lowercase=False, ngram_range=(1, order))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('It\'s "GOOD",<br />really\x85(so-so)!', 'it\'s " good " , really ( so-so ) !'),
        ("don’t\xa0go", "don't go"),
        ("这部电影很好。OK", "这 部 电 影 很 好 。 ok"),
        ("Очень хорошо! बहुत अच्छा।", "очень хорошо ! बहुत अच्छा ।"),
    ],
)
def test_words(text, words):
    assert split_words(text) == words.split()


EVERY_SPACE = "".join(filter(str.isspace, map(chr, range(sys.maxunicode + 1))))
PIECES = [*EVERY_SPACE, *'aAb.",!é好İ\0\ud800', "<br />", "ab"]


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=40).map("".join), max_size=8))
def test_words_are_numbered_as_they_come(texts):
    texts = [*texts, "x".join(EVERY_SPACE)]
    indexer = WordIndexer()
    rows = [*indexer.encode(texts[:1]), *indexer.encode([]), *indexer.encode(iter(texts[1:]))]
    expected = [split_words(text) for text in texts]
    assert [[indexer.words[i] for i in row] for row in rows] == expected
    assert indexer.words == list(dict.fromkeys(word for words in expected for word in words))


@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(st.lists(st.text("ab c.好", max_size=30), min_size=1, max_size=8), st.integers(1, 4), st.integers(1, 3))
def test_counts_and_documents_equal_scikit_learns(texts, order, min_count):
    texts = [*texts, "a a a"]
    analyze = counter(order).build_analyzer()
    all_counts = Counter(gram for text in texts for gram in analyze(text))
    counts = {gram: count for gram, count in all_counts.items() if count >= min_count}
    indexer = WordIndexer()
    words = indexer.encode(texts)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ngrams, "_COUNTED_AT_ONCE", 7)  # so that tallies are merged
        vocabulary = NgramVocabulary.build(words, indexer.words, order, min_count)
    spelled = vocabulary.spellings()
    assert dict(zip(spelled[RESERVED:], vocabulary.counts[RESERVED:], strict=True)) == counts
    assert vocabulary.orders()[RESERVED:].tolist() == [len(gram.split()) for gram in spelled[RESERVED:]]
    for items in (vocabulary.transform(words), vocabulary.encode(texts)):
        for text, item in zip(texts, items, strict=True):
            assert sorted(spelled[i] for i in item) == sorted(gram for gram in analyze(text) if gram in counts)


@pytest.mark.parametrize("size", [0, 1, 2, 5, 21, 5000])
def test_the_table_of_keys_answers_as_a_dictionary_does(size):
    for seed in range(20):
        asked = np.random.default_rng(seed).choice(2**62, 2 * size + 10, replace=False)
        ids = {key: id_ for id_, key in enumerate(asked[:size].tolist(), 7)}
        assert KeyTable(asked[:size], 7).ids_of(asked).tolist() == [ids.get(key, 0) for key in asked.tolist()]


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(st.lists(st.lists(st.sampled_from([0, 1, 2, 2**31 - 1]), max_size=6), max_size=5))
def test_ragged_rows_are_filtered_counted_and_summed_as_lists_are(rows):
    ragged = Ragged.from_rows(rows)
    assert [row.tolist() for row in ragged.only(ragged.ids != 1)] == [[id_ for id_ in row if id_ != 1] for row in rows]
    distinct, repeats = ragged.distinct()
    assert [row.tolist() for row in distinct] == [sorted(set(row)) for row in rows]
    assert distinct.sums(distinct.ids * repeats).tolist() == [sum(row) for row in rows]


def test_the_directory_holds_the_ngrams_and_scores_of_the_train_split_alone(ngram_data, texts):
    from fairseq.data import Dictionary

    data = DataDirectory(ngram_data)
    records = list(data.documents("train"))
    train = [texts[int(record["id"]) - 1] for record in records]
    vectorizer = counter(3)
    counts = vectorizer.fit_transform(train)
    kept = np.asarray(counts.sum(axis=0)).ravel() >= 2
    expected = MultinomialNB(alpha=1).fit(counts[:, kept], [record["label"] for record in records]).feature_log_prob_
    dictionary = Dictionary.load(str(ngram_data / "dict.txt"))
    ids = [dictionary.index(gram) for gram in vectorizer.get_feature_names_out()[kept]]
    assert sorted(ids) == list(range(RESERVED, len(dictionary)))
    np.testing.assert_allclose(data.scores()[ids], abs(expected[1] - expected[0]), atol=1e-7)
    saved = NgramVocabulary.load(ngram_data / "tokenizer/ngrams.npz")
    np.testing.assert_array_equal(saved.encode(train).ids, data.items("train").ids)
