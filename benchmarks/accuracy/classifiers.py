"""The methods that need no pretrained model, against scikit-learn, in the same run.

Each of our figures is from `nbmlm predict` on the saved model, scored by `nbmlm evaluate`.
"""

import json
import sys
import time

import numpy as np
from common import CACHE, chosen_names, dataset, evaluate, hardware, imdb, measure, on_all_imdb_texts, write_csv
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline

from nbmlm_fairseq.corpus.documents import ReadOptions
from nbmlm_fairseq.corpus.reader import read

SMALL_SETS = {"ag-news": "ag_news/test.csv", "rt-polarity": "rt-polarity", "uci": "uci_sentences/imdb_labelled.txt"}
SKEWED_CLASSES = {"1": 700, "2": 200, "3": 70, "4": 30}  # the texts that are kept of each class of AG News
WITHOUT_ENCODER = ["--method", "dv+bon"]
IMDB_RUNS = ["bon", "dv+bon", "dv+bon-unseen"]

# The bag of n-grams as a user of scikit-learn would write it: one fit, with no tuning.
PLAIN_SCRIPT = """
import sys
import numpy as np
from sklearn.datasets import load_files
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

train = load_files(f"{sys.argv[1]}/train", categories=["neg", "pos"], encoding="utf-8")
test = load_files(f"{sys.argv[1]}/test", categories=["neg", "pos"], encoding="utf-8")
vectorizer = CountVectorizer(ngram_range=(1, 3), binary=True, min_df=2, token_pattern=r"[\\w']+|[^\\w\\s]")
x = vectorizer.fit_transform(train.data)
positive = np.asarray(x[train.target == 1].sum(axis=0)).ravel() + 1
negative = np.asarray(x[train.target == 0].sum(axis=0)).ravel() + 1
ratios = np.log(positive / positive.sum() / (negative / negative.sum()))
model = LogisticRegression(solver="liblinear").fit(x.multiply(ratios), train.target)
print(f"{100 * model.score(vectorizer.transform(test.data).multiply(ratios), test.target):.2f}")
"""


def ours(name, test, *options):
    """Fit with ``options``, print the scores on ``test``, and return the seconds of fitting and predicting."""
    fitting = measure("nbmlm", "fit", "--out", "model", "--overwrite", *options)
    predicting = measure("nbmlm", "predict", "model", test, "--out", "predictions.csv", "--overwrite")
    report = evaluate("predictions.csv", test)
    (CACHE / f"fit-{name}.log").write_text(fitting.output)
    dev_scores = json.loads((CACHE / "model/model.json").read_text())["about"]["dev"]
    dev = ", ".join(f"{part} {100 * scores['accuracy']:.2f}" for part, scores in dev_scores.items())
    print(f"{name}: accuracy {100 * report['accuracy']:.2f}, macro-F1 {100 * report['macro_f1']:.2f}")
    print(f"  fit {fitting}; predict {predicting}; dev accuracy: {dev}", flush=True)
    return fitting.seconds + predicting.seconds


def tuned_tfidf(train, test, balanced=False):
    """Print the scores of TF-IDF and logistic regression, tuned by a grid search on the train rows."""
    train_texts, train_labels = train.T
    test_texts, gold = test.T
    pipeline = make_pipeline(
        TfidfVectorizer(sublinear_tf=True),
        LogisticRegression(max_iter=1000, class_weight="balanced" if balanced else None),
    )
    grid = {"tfidfvectorizer__ngram_range": [(1, 1), (1, 2)], "logisticregression__C": [1, 10, 100]}
    search = GridSearchCV(pipeline, grid, scoring="f1_macro" if balanced else "accuracy")
    start = time.perf_counter()
    predicted = search.fit(train_texts, train_labels).predict(test_texts)
    accuracy = 100 * accuracy_score(gold, predicted)
    macro_f1 = 100 * f1_score(gold, predicted, average="macro")
    seconds = time.perf_counter() - start
    print(f"  tuned TF-IDF: accuracy {accuracy:.2f}, macro-F1 {macro_f1:.2f}, {seconds:.0f} s", flush=True)


def split(name):
    """Return a small set's train and test sides, as arrays of rows (text, label). The test side is a seeded fifth."""
    documents = read(dataset(SMALL_SETS[name]), ReadOptions(), labelled=True)
    rows = np.array([(document.text, document.label) for document in documents], object)
    _, labels = rows.T
    return train_test_split(rows, test_size=0.2, stratify=labels, random_state=0)


def run_small_set(name):
    train, test = split(name)
    ours(name, write_csv("test.csv", test), *WITHOUT_ENCODER, "--train", write_csv("train.csv", train))
    tuned_tfidf(train, test)


def run_skewed():
    """Train on skewed classes of AG News: alone, and then with the other texts as unlabelled ones."""
    rows, test = split("ag-news")
    _, labels = rows.T
    first_of_each_class = [np.flatnonzero(labels == label)[:size] for label, size in SKEWED_CLASSES.items()]
    chosen = np.sort(np.concatenate(first_of_each_class))
    test_file = write_csv("test.csv", test)
    rest_file = write_csv("rest.csv", np.delete(rows, chosen, axis=0))
    options = [*WITHOUT_ENCODER, "--train", write_csv("train.csv", rows[chosen]), "--metric", "macro-f1"]
    ours("skewed", test_file, *options)
    ours("skewed-unlabeled", test_file, *options, "--unlabeled", rest_file)
    tuned_tfidf(rows[chosen], test, balanced=True)


def run_imdb(name):
    options = {
        "bon": ["--method", "bon"],
        "dv+bon": [*WITHOUT_ENCODER, *on_all_imdb_texts()],
        "dv+bon-unseen": [*WITHOUT_ENCODER, "--unlabeled", imdb() / "train/unsup"],
    }
    seconds = ours(name, imdb() / "test", "--train", imdb() / "train", *options[name])
    if name == "bon":
        script = measure(sys.executable, "-c", PLAIN_SCRIPT, imdb())
        print(f"  plain script: accuracy {script.output.strip()}, {script}")
        print(f"  ours takes {seconds / script.seconds:.2f} times the script's time")


def main():
    runs = [*SMALL_SETS, "skewed", *IMDB_RUNS]
    names = chosen_names(runs, __doc__) or runs
    print(hardware())
    for name in names:
        if name in SMALL_SETS:
            run_small_set(name)
        elif name == "skewed":
            run_skewed()
        else:
            run_imdb(name)


if __name__ == "__main__":
    main()
