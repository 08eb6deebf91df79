"""Several labels on a text: GoEmotions' test split, whose texts no contender sees.

auto, bon   nbmlm fit --multi-label with that method
tfidf       TF-IDF under a logistic regression for each label, with C and each label's threshold chosen on dev
"""

import json
import time

import numpy as np
from common import CACHE, chosen_names, dataset, hardware, measure
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, precision_recall_curve
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer

LABELS = [str(number) for number in range(28)]


def path_of(split):
    return dataset(f"goemotions/{split}.tsv")


def run_ours(method):
    data = ["--train", path_of("train"), "--valid", path_of("dev"), "--multi-label"]
    fitting = measure("nbmlm", "fit", *data, "--method", method, "--out", "model", "--overwrite")
    (CACHE / f"fit-goemotions-{method}.log").write_text(fitting.output)
    predicting = measure("nbmlm", "predict", "model", path_of("test"), "--out", "predictions.csv", "--overwrite")
    output = measure(
        "nbmlm", "evaluate", "predictions.csv", "--gold", path_of("test"), "--multi-label", "--json"
    ).output
    report = json.loads(output[output.index("{") :])
    show(method, report["macro_f1"], report["micro_f1"], f"fit {fitting}; predict {predicting}")


def texts_and_marks(split):
    rows = [line.split("\t") for line in path_of(split).read_text("utf-8").rstrip("\n").split("\n")]
    return [row[0] for row in rows], MultiLabelBinarizer(classes=LABELS).fit_transform(
        row[1].split(",") for row in rows
    )


def best_threshold(gold, probabilities):
    precision, recall, thresholds = precision_recall_curve(gold, probabilities)
    f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
    return thresholds[f1[:-1].argmax()]


def run_tfidf():
    started = time.perf_counter()
    (train, train_marks), (dev, dev_marks), (test, gold) = map(texts_and_marks, ["train", "dev", "test"])
    trials = []
    for ngrams in (1, 2):
        vectorizer = TfidfVectorizer(sublinear_tf=True, ngram_range=(1, ngrams))
        rows = vectorizer.fit_transform(train)
        for c in (1, 3, 10, 30):
            model = OneVsRestClassifier(LogisticRegression(C=c, solver="liblinear")).fit(rows, train_marks)
            on_dev = model.predict_proba(vectorizer.transform(dev))
            thresholds = list(map(best_threshold, dev_marks.T, on_dev.T))
            dev_score = f1_score(dev_marks, on_dev >= thresholds, average="macro")
            trials.append((dev_score, model.predict_proba(vectorizer.transform(test)) >= thresholds))
    _, predicted = max(trials, key=lambda trial: trial[0])
    macro, micro = (f1_score(gold, predicted, average=average) for average in ("macro", "micro"))
    show("tfidf", macro, micro, f"{time.perf_counter() - started:.0f} s")


def show(name, macro_f1, micro_f1, cost):
    print(f"{name}: macro-F1 {100 * macro_f1:.2f}, micro-F1 {100 * micro_f1:.2f}; {cost}", flush=True)


def main():
    runs = ["auto", "bon", "tfidf"]
    print(hardware())
    for name in chosen_names(runs, __doc__) or runs:
        if name == "tfidf":
            run_tfidf()
        else:
            run_ours(name)


if __name__ == "__main__":
    main()
