"""``nbmlm fit --method auto`` with a budget, and its speed on a small set.

emotion, banking77, imdb   fit with --minutes 20, then predict the test texts, which it has not seen
short-fit                  2,000 short texts, against a script with a frozen encoder and logistic regression
"""

import sys

from classifiers import ours
from common import CACHE, chosen_names, hardware, imdb, measure, write_csv
from suite_peers import E5, PROMPTS
from suite_sets import SETS

FROZEN_SCRIPT = f"""
import csv, sys
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegressionCV

texts, labels = zip(*list(csv.reader(open(sys.argv[1], encoding="utf-8", newline="")))[1:])
vectors = SentenceTransformer({E5!r}).encode(list(texts), prompt={PROMPTS[E5]!r})
LogisticRegressionCV(Cs=[1, 10, 100], max_iter=1000).fit(vectors - vectors.mean(axis=0), labels)
"""


def run_with_budget(name):
    if name == "imdb":
        options = ["--train", imdb() / "train", "--unlabeled", imdb() / "train/unsup"]
        test = imdb() / "test"
    else:
        data = SETS[name]()
        options = ["--train", write_csv("train.csv", data.train), "--metric", data.metric]
        test = write_csv("test.csv", data.test)
    ours(f"{name}-20-minutes", test, *options, "--minutes", 20)


def run_short_fit():
    train = write_csv("train.csv", SETS["rt-polarity"]().train[:2000])
    measure(
        "nbmlm", "fit", "--train", train, "--method", "dv", "--epochs", 1, "--out", "model", "--overwrite"
    )  # compiles
    script = measure(sys.executable, "-c", FROZEN_SCRIPT, train)
    fitting = measure("nbmlm", "fit", "--train", train, "--out", "model", "--overwrite")
    (CACHE / "fit-short.log").write_text(fitting.output)
    print(f"2,000 short texts: ours {fitting}; the script {script}; ratio {fitting.seconds / script.seconds:.2f}")


def main():
    runs = ["emotion", "banking77", "imdb", "short-fit"]
    print(hardware())
    for name in chosen_names(runs, __doc__) or runs:
        if name == "short-fit":
            run_short_fit()
        else:
            run_with_budget(name)


if __name__ == "__main__":
    main()
