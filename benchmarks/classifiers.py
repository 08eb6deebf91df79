"""Saved classifiers against scikit-learn in the same run. Usage: classifiers.py [RUN...], by default all.

Every figure is from `nbmlm predict` on the saved model, scored by `nbmlm evaluate`.
"""

import csv
import json
import sys
import time

import numpy as np
from common import CACHE, dataset, hardware, imdb, measure
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline

from nbmlm_fairseq.corpus.documents import ReadOptions
from nbmlm_fairseq.corpus.reader import read

ALL_TEXTS = ["--adapt-on", "train,valid,test,unlabeled"]
IMDB_RUNS = {
    "bon": ["--method", "bon"],
    "dv+bon": ALL_TEXTS,
    "dv+bon-unseen": [],
}
SMALL_SETS = {"ag-news": "ag_news/test.csv", "rt-polarity": "rt-polarity", "uci": "uci_sentences/imdb_labelled.txt"}
# One fit, with no tuning.
PLAIN_SCRIPT = """
import sys, numpy as np
from sklearn.datasets import load_files
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
train, test = (load_files(f"{sys.argv[1]}/{s}", categories=["neg", "pos"], encoding="utf-8") for s in ("train", "test"))
vectorizer = CountVectorizer(ngram_range=(1, 3), binary=True, min_df=2, token_pattern=r"[\\w']+|[^\\w\\s]")
x, y = vectorizer.fit_transform(train.data), train.target
p, q = (np.asarray(x[y == label].sum(axis=0))[0] + 1 for label in (1, 0))
ratios = np.log(p / p.sum() / (q / q.sum()))
model = LogisticRegression(solver="liblinear").fit(x.multiply(ratios), y)
print(f"{100 * model.score(vectorizer.transform(test.data).multiply(ratios), test.target):.2f}")
"""


def ours(name, test, *options):
    fitting = measure("nbmlm", "fit", "--out", "model", "--overwrite", *options)
    predicting = measure("nbmlm", "predict", "model", test, "--out", "predictions.csv", "--overwrite")
    output = measure("nbmlm", "evaluate", "predictions.csv", "--gold", test, "--json").output
    report, about = (
        json.loads(output[output.index("{") :]),
        json.loads((CACHE / "model/model.json").read_text())["about"],
    )
    (CACHE / f"fit-{name}.log").write_text(fitting.output)
    dev = ", ".join(f"{part} {100 * row['accuracy']:.2f}" for part, row in about["dev"].items())
    print(f"{name}: accuracy {100 * report['accuracy']:.2f}, macro-F1 {100 * report['macro_f1']:.2f}")
    print(f"  fit {fitting}; predict {predicting}; dev accuracy: {dev}", flush=True)
    return fitting.seconds + predicting.seconds


def tfidf(train, test, balanced=False):
    pipeline = make_pipeline(
        TfidfVectorizer(sublinear_tf=True),
        LogisticRegression(max_iter=1000, class_weight="balanced" if balanced else None),
    )
    grid = {"tfidfvectorizer__ngram_range": [(1, 1), (1, 2)], "logisticregression__C": [1, 10, 100]}
    search, start = GridSearchCV(pipeline, grid, scoring="f1_macro" if balanced else "accuracy"), time.perf_counter()
    gold, predicted = test[:, 1], search.fit(train[:, 0], train[:, 1]).predict(test[:, 0])
    accuracy, f1 = 100 * accuracy_score(gold, predicted), 100 * f1_score(gold, predicted, average="macro")
    print(
        f"  tuned TF-IDF: accuracy {accuracy:.2f}, macro-F1 {f1:.2f}, {time.perf_counter() - start:.0f} s", flush=True
    )


def split(name):
    rows = np.array([(d.text, d.label) for d in read(dataset(name), ReadOptions(), labelled=True)], object)
    return train_test_split(rows, test_size=0.2, stratify=rows[:, 1], random_state=0)


def written(name, rows):
    with open(CACHE / f"{name}.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return f"{name}.csv"


print(hardware())
for name in sys.argv[1:] or [*SMALL_SETS, "skewed", *IMDB_RUNS]:
    if name in SMALL_SETS:
        train, test = split(SMALL_SETS[name])
        ours(name, written("test", test), "--train", written("train", train))
        tfidf(train, test)
    elif name == "skewed":
        rows, test = split(SMALL_SETS["ag-news"])
        sizes = zip("1234", (700, 200, 70, 30), strict=True)
        chosen = np.sort(np.concatenate([np.flatnonzero(rows[:, 1] == label)[:size] for label, size in sizes]))
        options = ["--train", written("train", rows[chosen]), "--metric", "macro-f1"]
        ours(name, written("test", test), *options)
        ours("skewed-unlabeled", "test.csv", *options, "--unlabeled", written("rest", np.delete(rows, chosen, axis=0)))
        tfidf(rows[chosen], test, balanced=True)
    else:
        options = ["--train", imdb() / "train", *IMDB_RUNS[name]]
        options += ["--unlabeled", imdb() / "train/unsup"] * (name != "bon") + ["--test", imdb() / "test"] * (
            name == "dv+bon"
        )
        seconds = ours(name, imdb() / "test", *options)
        if name == "bon":
            script = measure(sys.executable, "-c", PLAIN_SCRIPT, imdb())
            print(
                f"  plain script: accuracy {script.output.strip()}, {script}; time ratio {seconds / script.seconds:.2f}"
            )
