"""A small model that a teacher has taught, on IMDB with 200 labels.

`pilot` tries the rules by which a teacher's answers could become labels. It never reads a test side.
After an interruption, run it again to go on.
"""

import json
import time

import numpy as np
from common import CACHE, chosen_names, imdb, markdown, measure, megabytes_in, note
from few_labels import draw
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from nbmlm_fairseq import TextClassifier
from nbmlm_fairseq.classifiers.teaching import surest_of_each_class
from nbmlm_fairseq.evaluation.metrics import mean_interval

SEEDS = (1, 2, 3)
MINUTES = 12
# For each set: the teacher, the labels of each class, and the unlabelled texts. The classes of the last two are skewed.
PILOTS = {
    "imdb": ("dv", 80, 16_000),
    "ag-news": ("auto", 16, 2000),
    "trec": ("auto", 16, 2000),
    "emotion": ("auto", 16, 2000),
}


def teachers_answers(name, seed):
    """Return a pilot's draw, and the teacher's probabilities for its unlabelled texts and for those to score on."""
    method, a_class, most_unlabeled = PILOTS[name]
    data = draw(name, a_class, 0, seed, most_unlabeled, pilot=True)
    kept = CACHE / f"teacher-pilot-{name}-{seed}.npy"
    if not kept.exists():
        note(f"Fitting {method} on {name}, with seed {seed}")
        teacher = TextClassifier(method, random_state=seed).fit(*data.train.T, unlabeled=data.unlabeled[:, 0])
        np.save(kept, teacher.predict_proba([*data.unlabeled[:, 0], *data.test[:, 0]]))
    return data, *np.split(np.load(kept), [len(data.unlabeled)])


def with_shares(probabilities, shares):
    """Scale each class's probabilities until their mean is that class's share."""
    for _ in range(50):
        probabilities = probabilities * shares / probabilities.mean(axis=0)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities


def targets_by_rule(probabilities, true_shares):
    """Return, for each rule, the weight with which each text counts for each class."""

    def hard(probabilities, rows=slice(None)):
        targets = np.zeros_like(probabilities)
        targets[rows] = np.eye(len(true_shares))[probabilities[rows].argmax(axis=1)]
        return targets

    surest_first = np.argsort(-probabilities.max(axis=1))
    evened = with_shares(probabilities, true_shares)
    return {
        "none: the true labels alone": np.zeros_like(probabilities),
        "all its labels": hard(probabilities),
        "soft labels": probabilities,
        "the surest 80%, whatever their class": hard(probabilities, surest_first[: len(probabilities) * 4 // 5]),
        "the surest 80% of each class": hard(probabilities, surest_of_each_class(probabilities, 0.8)),
        "the surest 50% of each class": hard(probabilities, surest_of_each_class(probabilities, 0.5)),
        "held to the true labels' shares": hard(evened),
        "held to those shares, the surest 80%": hard(evened, surest_of_each_class(evened, 0.8)),
    }


def pilot_accuracies(name, seed):
    """Return each rule's accuracy. The student is scikit-learn's, as ours cannot take soft labels."""
    data, of_unlabeled, of_scored = teachers_answers(name, seed)
    classes, labels = np.unique(data.train[:, 1], return_inverse=True)
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    features = vectorizer.fit_transform([*data.train[:, 0], *data.unlabeled[:, 0]])
    scored = vectorizer.transform(data.test[:, 0])
    predictions = {"the teacher itself": of_scored.argmax(axis=1)}
    for rule, targets in targets_by_rule(of_unlabeled, np.bincount(labels) / len(labels)).items():
        targets = np.vstack([np.eye(len(classes))[labels], targets])
        rows, columns = np.nonzero(targets)
        student = LogisticRegression(C=30, max_iter=300).fit(features[rows], columns, targets[rows, columns])
        predictions[rule] = student.predict(scored)
    return {rule: np.mean(classes[predicted] == data.test[:, 1]) for rule, predicted in predictions.items()}


def pilot():
    runs = {name: [pilot_accuracies(name, seed) for seed in SEEDS] for name in PILOTS}
    rows = []
    for rule in runs["imdb"][0]:
        means = [np.mean([run[rule] for run in by_seed]) for by_seed in runs.values()]
        rows.append((rule, *(f"{100 * mean:.1f}" for mean in (*means, np.mean(means)))))
    print(markdown(("what the student learns from", *PILOTS, "mean"), rows))


def fitted(seed, name, *options):
    """Fit ``bon`` on a seed's 200 labels, unless that has been done. Return its model.json's facts, and its time."""
    out = CACHE / f"teacher-{name}-{seed}"
    timing = out.with_suffix(".seconds")
    if not timing.exists():
        note(f"Fitting bon {name}, with seed {seed}")
        files = draw("imdb", 100, 0, seed, most_unlabeled=0).write(f"teacher-{seed}")
        started = time.monotonic()
        data = ["--train", files["--train"], "--test", imdb() / "test"]
        measure("nbmlm", "fit", *data, "--method", "bon", "--seed", seed, *options, "--out", out, "--overwrite")
        timing.write_text(str(time.monotonic() - started))
    about = json.loads((out / "model.json").read_text())["about"]
    return about["test"]["accuracy"], float(timing.read_text()), megabytes_in(out)


def main():
    if chosen_names(["pilot"], __doc__):
        return pilot()
    unlabeled = ["--unlabeled", imdb() / "train/unsup"]
    contenders = {"alone": [], "taught": [*unlabeled, "--teacher", "auto", "--minutes", MINUTES]}
    rows = []
    for name, options in contenders.items():
        accuracies, seconds, megabytes = np.transpose([fitted(seed, name, *options) for seed in SEEDS])
        low, high = mean_interval(100 * accuracies)
        by_seed = ", ".join(f"{100 * accuracy:.2f}" for accuracy in accuracies)
        mean = f"{100 * accuracies.mean():.2f} ({low:.2f} to {high:.2f})"
        rows.append((name, mean, by_seed, f"{seconds.mean():.0f} s", f"{megabytes.mean():.0f} MB"))
    print(markdown(("`bon`", "test accuracy (95% interval)", "by seed", "time", "size"), rows))


if __name__ == "__main__":
    main()
