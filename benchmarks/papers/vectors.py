"""IMDB accuracy of document vectors. By default it does every run, and then the plot.

Each run is train_scripts/dv.sh, whose probe gives the dev accuracy. The test accuracy comes from the last checkpoint,
with C chosen on dev. Results gather in .cache/vectors.json, and `vectors.py plot` draws them.
"""

import json
import re
import shutil
from typing import NamedTuple

import numpy as np
from common import CACHE, ROOT, chosen_names, hardware, imdb_directory, imdb_ngrams, measure
from matplotlib.figure import Figure

from nbmlm_fairseq.checkpoints.checkpoint import Checkpoint
from nbmlm_fairseq.checkpoints.vectors import read_vector_model
from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.linear.dense import fit_head, heads

NO_SUBSAMPLING = "task.subsampling=none"
RUNS = {  # each one's overrides
    **{f"nb-seed{seed}": [f"common.seed={seed}"] for seed in (1, 2, 3)},
    "none": [NO_SUBSAMPLING],
    "unseen-test": [],
    "unseen-dev-test": [],
    "dot": ["model.similarity=dot"],
    **{f"nb-{epochs}": [f"optimization.max_epoch={epochs}"] for epochs in (2, 5, 15)},
    **{f"none-{epochs}": [NO_SUBSAMPLING, f"optimization.max_epoch={epochs}"] for epochs in (1, 2, 6, 21)},
}
# These runs train on fewer splits. The others train on all texts.
ADAPT_ON = {"unseen-test": "train,valid,unlabeled", "unseen-dev-test": "train,unlabeled"}
SPLITS = ("train", "valid", "test")
RESULTS = CACHE / "vectors.json"
SAVE_DIR = CACHE / "checkpoints/dv"


class LabelledVectors(NamedTuple):
    vectors: np.ndarray
    labels: np.ndarray


def accuracy(head, split):
    return round(100 * np.mean(head.logits(split.vectors).argmax(axis=1) == split.labels), 2)


def accuracies_of_inferred(checkpoint, data):
    """Return the test accuracy of a head on the train split, and of one with the same C on train and dev."""
    embed = read_vector_model(checkpoint).embed_items
    splits = []
    for name in SPLITS:
        items, labels = data.labelled(name)
        splits.append(LabelledVectors(embed(items), labels))
    train, dev, test = splits
    head = fit_head(train.vectors, train.labels, dev.vectors, dev.labels)
    all_vectors = np.concatenate([train.vectors, dev.vectors])
    all_labels = np.concatenate([train.labels, dev.labels])
    refitted = next(heads(all_vectors, all_labels, grid=[head.c]))
    return {"test, 20,000 labels": accuracy(head, test), "test, 25,000 labels": accuracy(refitted, test)}


def accuracy_of_trained(checkpoint, data):
    """Return the test accuracy with the rows that training left, in place of inferred vectors."""
    table = checkpoint.weights["documents"].numpy()
    splits = []
    for name in SPLITS:
        rows = [record["adapt_item"] for record in data.documents(name)]
        _, labels = data.labelled(name)
        splits.append(LabelledVectors(table[rows], labels))
    train, dev, test = splits
    return accuracy(fit_head(train.vectors, train.labels, dev.vectors, dev.labels), test)


def run(name):
    """Train, and return the run's figures."""
    if name in ADAPT_ON:
        folder = imdb_directory(f"imdb-ngrams-{name}", "--ngrams", 3, "--adapt-on", ADAPT_ON[name])
    else:
        folder = imdb_ngrams()
    shutil.rmtree(SAVE_DIR, ignore_errors=True)
    training = measure(ROOT / "train_scripts/dv.sh", folder, *RUNS[name])
    checkpoint = Checkpoint(SAVE_DIR / "checkpoint_last.pt")
    data = DataDirectory(folder)
    dev_accuracies = re.findall(r"\| accuracy ([\d.]+)", training.output)
    figures = {
        "epochs": int(re.search(r"(?P<epochs>\d+) epochs, each", training.output)["epochs"]),
        "seconds": round(training.seconds),
        "gigabytes": round(training.gigabytes, 2),
        "dev": float(dev_accuracies[-1]),
        **accuracies_of_inferred(checkpoint, data),
    }
    if name not in ADAPT_ON:
        figures["test, 20,000 labels, trained vectors"] = accuracy_of_trained(checkpoint, data)
    shutil.rmtree(SAVE_DIR)
    return figures


def plot(results):
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    curves = [(r"nb-(\d+|seed1)", "NB sub-sampling", "#2a6fb0"), (r"none-\d+", "none", "#8a8f98")]
    for names, label, colour in curves:
        runs = [figures for name, figures in results.items() if re.fullmatch(names, name)]
        runs.sort(key=lambda figures: figures["seconds"])
        seconds = [figures["seconds"] for figures in runs]
        dev_accuracies = [figures["dev"] for figures in runs]
        axes.plot(seconds, dev_accuracies, "o-", label=label, color=colour)
    axes.set(xlabel="seconds, for the whole training command", ylabel="IMDB dev accuracy, %", xlim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(ROOT / "docs/subsampling.png", dpi=110)


def main():
    everything = [*RUNS, "plot"]
    names = chosen_names(everything, __doc__) or everything
    print(hardware())
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    for name in names:
        if name == "plot":
            plot(results)
        else:
            results[name] = run(name)
            RESULTS.write_text(json.dumps(results, indent=1))
            print(name, json.dumps(results[name]), flush=True)


if __name__ == "__main__":
    main()
