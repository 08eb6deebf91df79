"""The default classifier against its peers on eight data sets, with 16 labels a class and with all labels.

Name contenders to run only those, or "table" to run none. Results are kept in .cache/suite/, so a run goes on where it
stopped, and several processes can share the work. Delete a contender's files there to run it again. No contender sees
a test text before it predicts.
"""

import json
import time
import warnings
from functools import cache
from itertools import product

import numpy as np
import suite_peers as peers
from common import CACHE, chosen_names, hardware, markdown, note
from filelock import FileLock, Timeout
from kept_features import features_kept
from sklearn.metrics import accuracy_score, f1_score
from suite_sets import SETS, few_labels

from nbmlm_fairseq import TextClassifier

RESULTS = CACHE / "suite"
A_CLASS = 16
SIZES = {f"{A_CLASS} labels a class": ["draw0", "draw1", "draw2"], "all labels": ["all"]}
PEERS = ["tfidf", "fasttext", "minilm", "e5", "multilingual", "setfit"]
ENCODERS = {"minilm": peers.MINILM, "e5": peers.E5, "multilingual": peers.MULTILINGUAL}


@cache
def load(name):
    return SETS[name]()


def takes_part(contender, name, run):
    if contender in ENCODERS:
        return load(name).english != (contender == "multilingual")
    return contender != "setfit" or run != "all"


def predictions(contender, name, run):
    """Return a contender's labels for a set's test texts."""
    data = load(name)
    rows = np.arange(len(data.train))
    if run != "all":
        rows = few_labels(data.train[:, 1], A_CLASS, seed=int(run.removeprefix("draw")))
    train, test_texts = data.train[rows], data.test[:, 0]
    if contender == "ours":
        unlabeled = np.delete(data.train[:, 0], rows)
        return TextClassifier(metric=data.metric).fit(*train.T, unlabeled=unlabeled).predict(test_texts)
    if contender == "setfit":
        return peers.setfit(peers.MINILM if data.english else peers.MULTILINGUAL, train, test_texts)
    if contender in ENCODERS:
        vectors = peers.encoded(ENCODERS[contender], name, [*data.train[:, 0], *test_texts])
        return peers.frozen(vectors[rows], train[:, 1], vectors[len(data.train) :], data.metric)
    return getattr(peers, contender)(train, test_texts, data.metric)


def result_file(contender, name, run):
    return RESULTS / f"{contender}.{name}.{run}.json"


def run_once(contender, name, run):
    """Score a contender, unless that has been done, or another process is at work on this set for it."""
    path = result_file(contender, name, run)
    try:
        with FileLock(RESULTS / f"{contender}.{name}.lock", timeout=0):
            if path.exists() or not takes_part(contender, name, run):
                return
            started = time.perf_counter()
            predicted, gold = predictions(contender, name, run), load(name).test[:, 1]
            scores = {
                "accuracy": accuracy_score(gold, predicted),
                "macro-f1": f1_score(gold, predicted, average="macro"),
            }
            result = {"score": 100 * scores[load(name).metric], "seconds": time.perf_counter() - started}
            path.write_text(json.dumps(result))
            note(f"{contender}, {name}, {run}: {result['score']:.1f} in {result['seconds']:.0f} s")
    except Timeout:
        pass


def scores_of(contender, name, runs):
    paths = [result_file(contender, name, run) for run in runs]
    return [json.loads(path.read_text())["score"] for path in paths if path.exists()]


def print_table(title, runs):
    """Print each contender's mean score. One that has not finished all runs is marked with the number that it has."""
    rows, leads = [], []
    for name in SETS:
        scores = {contender: scores_of(contender, name, runs) for contender in ["ours", *PEERS]}
        means = {contender: np.mean(own) for contender, own in scores.items() if own}
        cells = {contender: f"{mean:.1f}" for contender, mean in means.items()}
        for contender in means:
            if len(scores[contender]) < len(runs):
                cells[contender] += f" ({len(scores[contender])} of {len(runs)})"
        if len(scores["ours"]) > 1:
            cells["ours"] += f" ({', '.join(f'{score:.1f}' for score in scores['ours'])})"
        lead = means.pop("ours", np.nan) - max(means.values(), default=np.nan)
        leads.append(lead)
        rows.append([name, load(name).metric, *(cells.get(contender, "") for contender in scores), f"{lead:+.1f}"])
    print(f"\n{title}\n")
    print(markdown(["data set", "metric", "ours", *PEERS, "lead over the best peer"], rows))
    print(f"\nThe mean lead is {np.mean(leads):+.1f}, and the least is {np.min(leads):+.1f}.")


def main():
    names = chosen_names(["ours", *PEERS, "table"], __doc__) or ["ours", *PEERS]
    warnings.simplefilter("ignore")  # scikit-learn's, about classes that are too small for its folds
    RESULTS.mkdir(parents=True, exist_ok=True)
    contenders = [name for name in names if name != "table"]
    all_runs = [run for runs in SIZES.values() for run in runs]
    with features_kept():
        for contender, run, name in product(contenders, all_runs, SETS):
            run_once(contender, name, run)
    print(hardware())
    for title, runs in SIZES.items():
        print_table(title, runs)


if __name__ == "__main__":
    main()
