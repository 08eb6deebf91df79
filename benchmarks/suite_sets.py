"""The data sets of the suite, each as a train side and a test side of rows (text, label)."""

from typing import NamedTuple

import numpy as np
from common import dataset
from sklearn.model_selection import train_test_split

from nbmlm_fairseq.corpus.documents import ReadOptions
from nbmlm_fairseq.corpus.reader import read


class DataSet(NamedTuple):
    train: np.ndarray
    test: np.ndarray
    metric: str = "accuracy"  # the one in which its results are usually published
    english: bool = True


def _rows(name):
    documents = read(dataset(name), ReadOptions(), labelled=True)
    return np.array([(document.text, document.label) for document in documents], object)


def _with_a_fifth_for_test(name):
    rows = _rows(name)
    return DataSet(*train_test_split(rows, test_size=0.2, stratify=rows[:, 1], random_state=0))


def _lines(name, encoding="utf-8"):
    return dataset(name).read_text(encoding).rstrip("\n").split("\n")


def _trec(name):
    """Keep the 6 coarse classes. The whole first word goes, as its second half is the fine class."""
    tags_and_questions = (line.split(" ", 1) for line in _lines(name, "latin-1"))
    return np.array([(question, tag.split(":")[0]) for tag, question in tags_and_questions], object)


def _tweets(folder, english):
    def side(name):
        pairs = zip(_lines(f"{folder}/{name}_text.txt"), _lines(f"{folder}/{name}_labels.txt"), strict=True)
        return np.array(list(pairs), object)

    return DataSet(side("train"), side("test"), "macro-f1", english)


SETS = {
    "rt-polarity": lambda: _with_a_fifth_for_test("rt-polarity"),
    "uci": lambda: _with_a_fifth_for_test("uci_sentences/imdb_labelled.txt"),
    "ag-news": lambda: _with_a_fifth_for_test("ag_news/test.csv"),
    "chemprot": lambda: DataSet(_rows("chemprot/train.txt"), _rows("chemprot/test.txt")),
    "banking77": lambda: DataSet(_rows("banking77/train.csv"), _rows("banking77/test.csv")),
    "trec": lambda: DataSet(_trec("trec/TREC.train"), _trec("trec/TREC.test")),
    "emotion": lambda: _tweets("tweeteval_emotion", english=True),
    "german": lambda: _tweets("tweets_german", english=False),
}


def few_labels(labels, a_class, seed):
    """Return the row numbers of a draw of ``a_class`` labels from each class, or all that a smaller class has."""
    generator = np.random.default_rng(seed)
    drawn = [generator.permutation(np.flatnonzero(labels == label))[:a_class] for label in np.unique(labels)]
    return np.sort(np.concatenate(drawn))
