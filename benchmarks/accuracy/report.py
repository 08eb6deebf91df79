"""How well ``fit --report`` works, and what a small table of vectors costs.

wrong-labels   600 labels of which 5% are changed at random: how many of those lead held_out.csv, beside cleanlab
next-labels    100 more labels from to_label.csv, against 100 at random
threshold      the threshold for 95% accuracy, on the test side
time           what the report adds to a fit
size           dv+bon on IMDB, with its table whole and made small

The first three use the default method. The same texts come in many fits, so the encoder's features are kept between
them. No test text is seen in training, except by size.
"""

import time
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from common import CACHE, chosen_names, hardware, imdb, measure, megabytes_in, write_csv
from kept_features import features_kept
from scipy.special import softmax
from suite_sets import SETS

from nbmlm_fairseq.classifier.rows import Texts
from nbmlm_fairseq.corpus.documents import ReadOptions
from nbmlm_fairseq.corpus.reader import read
from nbmlm_fairseq.fit.run import fit_classifier
from nbmlm_fairseq.parts.examples import Examples
from nbmlm_fairseq.parts.settings import FitSettings
from nbmlm_fairseq.reports.advice import texts_to_label
from nbmlm_fairseq.reports.one_label import coverage_curve, threshold_for
from nbmlm_fairseq.reports.wording import Wording
from nbmlm_fairseq.vectors.model import VectorModel

SEEDS = range(5)
POOL = 1500  # of a set's train side, from which each seed draws
TEST = 1000


@cache
def sides(name):
    data = SETS[name]()
    generator = np.random.default_rng(0)
    return generator.permutation(data.train)[:POOL], generator.permutation(data.test)[:TEST]


def drawn(name, seed):
    return np.random.default_rng(seed).permutation(sides(name)[0])


def fit(rows, unlabeled=(), method="auto"):
    classes, labels = np.unique(rows[:, 1], return_inverse=True)
    labelled = Texts([f"train:{row}" for row in range(len(rows))], list(rows[:, 0]))
    examples = Examples(labelled, labels, classes.tolist(), unlabeled=list(unlabeled))
    settings = FitSettings(method)
    with TemporaryDirectory() as folder:
        return fit_classifier(examples, settings, Path(folder), time.monotonic())


def on_test(fitted, name):
    """Return the probabilities of the test texts, and their classes' numbers, with -1 for a class that it lacks."""
    texts, labels = sides(name)[1].T
    classes = fitted.classifier.classes
    gold = np.array([classes.index(label) if label in classes else -1 for label in labels])
    return fitted.classifier.probabilities(list(texts))[0], gold


def listed(values):
    return f"{np.mean(values):.1f} ({', '.join(f'{value:.1f}' for value in values)})"


def wrong_labels():
    from cleanlab.rank import get_label_quality_scores

    for name in ("ag-news", "banking77"):
        found = {"ours": [], "cleanlab": []}
        for seed in range(3):
            rows, generator = drawn(name, seed)[:600], np.random.default_rng(seed)
            changed = generator.choice(600, 30, replace=False)
            for row in changed:
                rows[row, 1] = generator.choice(np.setdiff1d(rows[:, 1], rows[row, 1]))
            fitted = fit(rows)
            labels, probabilities = (
                fitted.context.examples.labels[fitted.held.rows],
                softmax(fitted.held_logits, axis=1),
            )
            orders = {
                "ours": np.argsort(fitted.classifier.kind.likelihoods(labels, probabilities), kind="stable"),
                "cleanlab": np.argsort(get_label_quality_scores(labels, probabilities)),
            }
            for who, order in orders.items():
                found[who].append(100 * np.isin(fitted.held.rows[order[:30]], changed).mean())
        print(
            f"{name}, % of the changed labels in the top 30:",
            {who: listed(own) for who, own in found.items()},
            flush=True,
        )


def next_labels():
    for name in ("ag-news", "rt-polarity", "trec"):
        accuracies = {"to_label.csv": [], "at random": []}
        for seed in SEEDS:
            first, rest = np.split(drawn(name, seed), [100])
            fitted = fit(first, rest[:, 0])
            choices = {
                "to_label.csv": texts_to_label(fitted, Wording(fitted.context.examples)).rows[:100],
                "at random": np.arange(100),
            }
            for how, chosen in choices.items():
                probabilities, gold = on_test(
                    fit(np.vstack([first, rest[chosen]]), np.delete(rest[:, 0], chosen)), name
                )
                accuracies[how].append(100 * (probabilities.argmax(axis=1) == gold).mean())
        print(
            f"{name}, accuracy with 100 more labels:", {how: listed(own) for how, own in accuracies.items()}, flush=True
        )


def threshold():
    for name in ("ag-news", "rt-polarity", "trec"):
        rows = []
        for seed in SEEDS:
            fitted = fit(drawn(name, seed)[:600])
            labels = fitted.context.examples.labels[fitted.held.rows]
            chosen = threshold_for(coverage_curve(softmax(fitted.held_logits, axis=1), labels), 0.95)
            probabilities, gold = on_test(fitted, name)
            answered = probabilities.max(axis=1) >= chosen.threshold
            best = threshold_for(coverage_curve(probabilities, gold), 0.95)
            rows.append([(probabilities.argmax(axis=1) == gold)[answered].mean(), answered.mean(), best.answered])
        accuracy, answered, best = map(listed, 100 * np.transpose(rows))
        print(f"{name}: accuracy {accuracy}; answered {answered}; the best threshold answers {best}", flush=True)


def report_time():
    rows = SETS["rt-polarity"]().train[:2000].copy()
    rows[300:, 1] = ""
    command = [
        "nbmlm",
        "fit",
        "--train",
        write_csv("train.csv", rows),
        "--partly-labeled",
        "--out",
        "model",
        "--overwrite",
    ]
    plain, reported = measure(*command), measure(*command, "--report", "report")
    print(f"2,000 texts, 300 with labels: {plain} without the report, {reported} with it")


def small_table():
    """One fit keeps its whole table, and another makes it small, as usual."""

    def reviews(folder):
        documents = list(read(imdb() / folder, ReadOptions(), labelled=folder != "train/unsup"))
        return [document.text for document in documents], np.array([document.label for document in documents])

    (texts, labels), (unlabeled, _), (test_texts, gold) = map(reviews, ["train", "train/unsup", "test"])
    for name, made_small in {"whole": lambda model: model, "small": VectorModel.made_small}.items():
        with patch.object(VectorModel, "made_small", made_small):
            classifier = fit(np.array([texts, labels], object).T, unlabeled + test_texts, "dv+bon").classifier
        predicted = np.array(classifier.classes)[classifier.probabilities(test_texts)[0].argmax(axis=1)]
        with TemporaryDirectory(dir=CACHE) as folder:
            classifier.save(Path(folder, "model"), overwrite=False)
            print(
                f"{name}: accuracy {100 * (predicted == gold).mean():.2f}, {megabytes_in(folder):,.0f} MB", flush=True
            )


def main():
    runs = {
        "wrong-labels": wrong_labels,
        "next-labels": next_labels,
        "threshold": threshold,
        "time": report_time,
        "size": small_table,
    }
    print(hardware())
    with features_kept():
        for name in chosen_names(runs, __doc__) or runs:
            runs[name]()


if __name__ == "__main__":
    main()
