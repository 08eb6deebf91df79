"""Naive Bayes scores, and the table that stores them."""

import shutil

import numpy as np
import pytest
from helpers import nbmlm, refusal
from sklearn.naive_bayes import MultinomialNB

from nbmlm_fairseq import NbmlmError
from nbmlm_fairseq.datadir.binarized import ItemWriter
from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.masking.masker import Masker, MaskRates
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.vocabulary import Specials, Vocabulary
from nbmlm_fairseq.weights.scores import SUBSAMPLING, Importance, NaiveBayes, importance
from nbmlm_fairseq.weights.table import read_table, write_table

SIZE = 3000
SKEWED = np.repeat(np.arange(12), [1100, 700, 400, 250, 180, 130, 90, 60, 40, 25, 15, 10])


def zipf_documents(count, seed=0):
    generator = np.random.default_rng(seed)
    chances = 1 / np.arange(1, SIZE - 4)
    ids = 5 + generator.choice(SIZE - 5, (count, 60), p=chances / chances.sum())
    return ids, Ragged.from_rows(ids)


@pytest.mark.parametrize("settings", [NaiveBayes(min_df=5), SUBSAMPLING, NaiveBayes(min_df=5, binary=False)])
def test_two_class_scores_equal_scikit_learn(settings):
    ids, items = zipf_documents(400)
    labels = (ids == 20).any(axis=1).astype(int)
    counts = np.stack([np.bincount(row, minlength=SIZE) for row in ids])
    kept = (counts > 0).sum(axis=0) >= settings.min_df
    features = counts[:, kept] > 0 if settings.binary else counts[:, kept]
    log_probabilities = MultinomialNB(alpha=settings.alpha).fit(features, labels).feature_log_prob_
    scores = importance(items, labels, SIZE, settings).scores
    np.testing.assert_allclose(scores[kept], abs(log_probabilities[1] - log_probabilities[0]), atol=1e-10)
    assert not scores[~kept].any()


def distance_from_uniform_masks(ids, scores):
    """Total variation between the tokens masked and the tokens present, over ten bands of frequency."""
    masker = Masker(Vocabulary(list(map(str, range(SIZE))), Specials(mask=4), "test"), MaskRates())
    generator = np.random.default_rng(0)
    masked = []
    for row in ids:
        _, targets = masker(row, scores[row] / 0.4, generator)
        masked.extend(row[targets])
    bands = np.geomspace(5, SIZE, 11)
    masked_counts, _ = np.histogram(masked, bands)
    present_counts, _ = np.histogram(ids, bands)
    return abs(masked_counts / len(masked) - present_counts / ids.size).sum() / 2


def test_shuffled_labels_on_skewed_classes_give_nearly_uniform_masks():
    ids, items = zipf_documents(len(SKEWED))
    shrunk = importance(items, SKEWED, SIZE, NaiveBayes(shrink=True)).scores
    raw = importance(items, SKEWED, SIZE, NaiveBayes(shrink=False)).scores
    assert distance_from_uniform_masks(ids, shrunk) < 0.02
    assert shrunk.max() < 0.2
    assert distance_from_uniform_masks(ids, raw) > 0.3  # the authors' rule


def test_shrinking_keeps_real_signal_of_a_small_class():
    ids, _ = zipf_documents(len(SKEWED))
    ids[SKEWED == 8, 0] = SIZE - 1
    scores = importance(Ragged.from_rows(ids), SKEWED, SIZE, NaiveBayes()).scores
    assert scores.argmax() == SIZE - 1 and scores.max() > 3


def test_a_table_survives_any_token_and_users_edits(tmp_path):
    symbols = ["<s>", "<pad>", "</s>", "<unk>", "a\tb", "c\nd", "e\\", "#", "\x85", '"']
    vocabulary = Vocabulary(symbols, Specials(), "test")
    path = tmp_path / "table.tsv"
    scores = np.arange(10) / 4
    write_table(path, vocabulary, Importance(scores, np.ones(10, int), 1))
    assert len(path.read_text().splitlines()) == 3 + 1 + 10
    np.testing.assert_array_equal(read_table(path, vocabulary), scores)
    with pytest.raises(NbmlmError, match=r"table\.tsv was made for another dictionary.*than other"):
        read_table(path, Vocabulary([*symbols[:-1], "z"], Specials(), "other"))
    path.write_text(path.read_text().replace("\t2.25\t", "\tnan\t"))
    with pytest.raises(NbmlmError, match="line 5"):
        read_table(path, vocabulary)


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ("1\tb", "a row needs"),
        ("-1\tb\t1", "a row needs"),
        ("one\tb\t1", "a row needs"),
        ("1\tb\tinf", "a row needs"),
        ("0\ta\t2", "the id 0 is repeated"),
    ],
)
def test_a_faulty_row_is_refused_by_its_line(row, complaint, tmp_path):
    path = tmp_path / "own.tsv"
    path.write_text(f"id\ttoken\tscore\tdocs\n0\ta\t1\t1\n{row}\n")
    with pytest.raises(NbmlmError, match=f"line 3: {complaint}"):
        read_table(path, Vocabulary(list("abcdef"), Specials(), "six"))


def test_a_table_without_a_hash_is_checked_by_size(tmp_path, caplog):
    path = tmp_path / "own.tsv"
    path.write_text("id\ttoken\tscore\tdocs\n" + "".join(f"{i}\tx\t{i}\t1\n" for i in range(6)))
    assert read_table(path, Vocabulary(list("abcdef"), Specials(), "six"))[5] == 5
    assert "only their sizes" in caplog.text
    with pytest.raises(NbmlmError, match="another dictionary"):
        read_table(path, Vocabulary(list("abcdefgh"), Specials(), "eight"))


def test_weights_again_equal_those_of_preprocess(roberta_data, tmp_path):
    assert nbmlm("weights", roberta_data, "--out", tmp_path / "t.tsv").status == 0
    assert (tmp_path / "t.tsv").read_bytes() == (roberta_data / "nb_weights.tsv").read_bytes()
    assert "--overwrite" in refusal("weights", roberta_data)
    assert "All Naive Bayes scores are zero" in refusal("weights", roberta_data, "--min-df", 999, "--overwrite")


def test_weights_of_a_stock_directory_from_either_kind_of_labels(stock_data, labels, tmp_path):
    listed = stock_data.parent / "labels.txt"
    assert nbmlm("weights", stock_data, "--labels", listed, "--out", tmp_path / "a.tsv").status == 0
    data = DataDirectory(stock_data)
    scores = data.scores(tmp_path / "a.tsv")
    assert scores[data.vocabulary.symbols.index("excellent")] > 2 > scores[data.vocabulary.symbols.index("the")]

    shutil.copytree(stock_data, tmp_path / "task/input0")
    with ItemWriter(tmp_path / "task/label/train") as writer:
        writer.add(Ragged.from_rows([[4 + (label == "positive"), 2] for label in labels[:280]]))
    (tmp_path / "task/label/dict.txt").write_text("negative 1\npositive 1\n")
    assert nbmlm("weights", tmp_path / "task").status == 0
    assert (tmp_path / "task/nb_weights.tsv").read_bytes() == (tmp_path / "a.tsv").read_bytes()

    (tmp_path / "short.txt").write_text("a\nb\na\n")
    message = refusal("weights", stock_data, "--labels", tmp_path / "short.txt", "--out", tmp_path / "b.tsv")
    assert "3 labels" in message and "280 items" in message
    assert not (tmp_path / "b.tsv").exists()


def test_a_table_that_ends_early_is_pointed_out(bert_data, tmp_path):
    (tmp_path / "t.tsv").write_text("".join((bert_data / "nb_weights.tsv").read_text().splitlines(True)[:54]))
    assert "has rows for 50 of" in nbmlm("inspect", bert_data, "--nb-weights", tmp_path / "t.tsv").err
