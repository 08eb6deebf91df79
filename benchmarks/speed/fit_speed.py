"""How long ``nbmlm fit`` takes with many classes. speed.py imports this.

A time is that of whole commands, from the files to the predictions.
"""

import sys
from typing import NamedTuple

import numpy as np
from common import (
    CACHE,
    evaluate,
    markdown,
    measure,
    megabytes_in,
    note,
    write_csv,
)
from suite_sets import SETS

_READING = """
import csv, sys
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

def read(path):
    return zip(*list(csv.reader(open(path, encoding="utf-8", newline="")))[1:])

(texts, labels), (test_texts, gold) = map(read, sys.argv[1:])
"""
GRID_SEARCH = f"""{_READING}
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

pipeline = make_pipeline(TfidfVectorizer(sublinear_tf=True), LogisticRegression(max_iter=300))
grid = {{"tfidfvectorizer__ngram_range": [(1, 1), (1, 2)], "logisticregression__C": [1, 10, 100]}}
print(100 * GridSearchCV(pipeline, grid, cv=3, n_jobs=-1).fit(texts, labels).score(test_texts, gold))
"""
CENTROIDS = f"""{_READING}
from sklearn.preprocessing import LabelBinarizer, normalize

vectorizer, binarizer = TfidfVectorizer(), LabelBinarizer(sparse_output=True)
centroids = normalize(binarizer.fit_transform(labels).T @ vectorizer.fit_transform(texts))
rows = vectorizer.transform(test_texts)
nearest = [(rows[at : at + 1000] @ centroids.T).toarray().argmax(axis=1) for at in range(0, len(gold), 1000)]
print(100 * np.mean(binarizer.classes_[np.concatenate(nearest)] == np.array(gold)))
"""


class Outcome(NamedTuple):
    accuracy: float
    seconds: float
    gigabytes: float
    megabytes: float  # of the saved model


def fit_and_predict(test, *options):
    """Fit with ``options`` and predict ``test``."""
    model = "speed-model"
    fitting = measure("nbmlm", "fit", "--out", model, "--overwrite", *options)
    predicting = measure("nbmlm", "predict", model, test, "--out", "speed.csv", "--overwrite")
    outcome = Outcome(
        accuracy=100 * evaluate("speed.csv", test)["accuracy"],
        seconds=fitting.seconds + predicting.seconds,
        gigabytes=max(fitting.gigabytes, predicting.gigabytes),
        megabytes=megabytes_in(CACHE / model),
    )
    note(f"{outcome}; fit {fitting}; predict {predicting}")
    return outcome


def many_classes():
    """Return the section of docs/speed.md."""
    sets = {"Banking77": (SETS["banking77"]()[:2], GRID_SEARCH)}
    for classes, texts_a_class, peer in [(15, 30, GRID_SEARCH), (150, 30, GRID_SEARCH), (500, 5, CENTROIDS)]:
        sets[f"{classes} classes of {texts_a_class}"] = (_generated_sides(classes, texts_a_class), peer)
    sets["5,000 classes of 5"] = (_generated_sides(5000, 5), CENTROIDS)
    _compile_kernels()
    rows = []
    for name, ((train, test), script) in sets.items():
        files = write_csv("train.csv", train), write_csv("test.csv", test)
        ours = fit_and_predict(files[1], "--train", files[0], "--method", "bon")
        peer = measure(sys.executable, "-W", "ignore", "-c", script, *files)
        own_cells = f"{ours.accuracy:.2f}", f"{ours.seconds:.0f} s, {ours.gigabytes:.2f} GB", f"{ours.megabytes:.1f}"
        peer_name = "grid search" if script == GRID_SEARCH else "centroids"
        peer_cells = peer_name, f"{float(peer.last_line):.2f}", f"{ours.seconds / peer.seconds:.2f}"
        rows.append((name, *own_cells, *peer_cells))
    header = ("data set", "`bon`'s accuracy", "its cost", "MB saved", "peer", "its accuracy", "times the peer's time")
    return markdown(header, rows)


def _compile_kernels():
    train, test = _generated_sides(5, 10)
    options = ["--train", write_csv("tiny.csv", train), "--method", "dv+bon", "--epochs", 1]
    fit_and_predict(write_csv("tiny-test.csv", test), *options)


def _generated_sides(classes, texts_a_class):
    """Return train and test rows of eight common words. Half of them also have one of their class's two own words."""
    generator = np.random.default_rng(0)

    def row(label):
        words = [f"common{number}" for number in generator.integers(200, size=8)]
        words += [f"own{label}{generator.choice(['a', 'b'])}"] * generator.integers(2)
        return " ".join(generator.permutation(words)), f"class{label}"

    labels = np.repeat(np.arange(classes), texts_a_class)
    return [row(label) for label in labels], [row(label) for label in labels]
