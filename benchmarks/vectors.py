"""IMDB accuracy of document vectors. Usage: vectors.py [RUN...], by default all.

Each run is train_scripts/dv.sh, whose probe gives the dev accuracy. The test accuracy comes from the last checkpoint,
with C chosen on dev. Results gather in .cache/vectors.json, and `vectors.py plot` draws them.
"""

import json
import re
import shutil
import sys

import numpy as np
from common import CACHE, ROOT, hardware, imdb_directory, measure
from matplotlib.figure import Figure

from nbmlm_fairseq.checkpoints.checkpoint import Checkpoint
from nbmlm_fairseq.checkpoints.vectors import read_vector_model
from nbmlm_fairseq.classifiers.linear import fit_head, heads
from nbmlm_fairseq.datadir.directory import DataDirectory

NONE = "task.subsampling=none"
RUNS = {
    **{f"nb-seed{seed}": [f"common.seed={seed}"] for seed in (1, 2, 3)},
    "none": [NONE],
    "unseen-test": [],
    "unseen-dev-test": [],
    "dot": ["model.similarity=dot"],
    **{f"nb-{epochs}": [f"optimization.max_epoch={epochs}"] for epochs in (2, 5, 15)},
    **{f"none-{epochs}": [NONE, f"optimization.max_epoch={epochs}"] for epochs in (1, 2, 6, 21)},
}
ADAPT_ON = {"unseen-test": "train,valid,unlabeled", "unseen-dev-test": "train,unlabeled"}
RESULTS = CACHE / "vectors.json"


def run(name):
    if name in ADAPT_ON:
        folder = imdb_directory(f"imdb-ngrams-{name}", "--ngrams", 3, "--adapt-on", ADAPT_ON[name])
    else:
        folder = imdb_directory("imdb-ngrams", "--ngrams", 3)
    shutil.rmtree(CACHE / "checkpoints/dv", ignore_errors=True)
    training = measure(ROOT / "train_scripts/dv.sh", folder, *RUNS[name])
    checkpoint = Checkpoint(CACHE / "checkpoints/dv/checkpoint_last.pt")
    embed = read_vector_model(checkpoint).embed_items
    splits = map(DataDirectory(folder).labelled, ("train", "valid", "test"))
    train, dev, test = ((embed(items), labels) for items, labels in splits)
    head = fit_head(*train, *dev)
    refitted = next(heads(*map(np.concatenate, zip(train, dev, strict=True)), grid=[head.c]))
    reused = {}
    if name not in ADAPT_ON:  # the rows that training left, in place of inferred vectors
        table, data = checkpoint.weights["documents"].numpy(), DataDirectory(folder)
        rows = [
            table[[record["adapt_item"] for record in data.documents(split)]] for split in ("train", "valid", "test")
        ]
        predicted = fit_head(rows[0], train[1], rows[1], dev[1]).predict(rows[2])
        reused["test, 20,000 labels, trained vectors"] = round(100 * np.mean(predicted == test[1]), 2)
    shutil.rmtree(CACHE / "checkpoints/dv")
    return reused | {
        "epochs": int(re.search(r"(\d+) epochs, each", training.output)[1]),
        "seconds": round(training.seconds),
        "gigabytes": round(training.gigabytes, 2),
        "dev": float(re.findall(r"\| accuracy ([\d.]+)", training.output)[-1]),
        "test, 20,000 labels": round(100 * np.mean(head.predict(test[0]) == test[1]), 2),
        "test, 25,000 labels": round(100 * np.mean(refitted.predict(test[0]) == test[1]), 2),
    }


def plot(results):
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for pattern, label, colour in ((r"nb-(\d+|seed1)", "NB sub-sampling", "#2a6fb0"), (r"none-\d+", "none", "#8a8f98")):
        points = sorted((r["seconds"], r["dev"]) for name, r in results.items() if re.fullmatch(pattern, name))
        axes.plot(*zip(*points, strict=True), "o-", label=label, color=colour)
    axes.set(xlabel="seconds, for the whole training command", ylabel="IMDB dev accuracy, %", xlim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(ROOT / "docs/subsampling.png", dpi=110)


print(hardware())
results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
for name in sys.argv[1:] or [*RUNS, "plot"]:
    if name == "plot":
        plot(results)
    else:
        results[name] = run(name)
        RESULTS.write_text(json.dumps(results, indent=1))
        print(name, json.dumps(results[name]), flush=True)
