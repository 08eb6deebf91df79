"""A small model that a teacher has taught, on IMDB with 200 labels.

After an interruption, run it again to go on.
"""

import json
import time
from argparse import ArgumentParser

import numpy as np
from common import CACHE, imdb, markdown, measure, megabytes_in, note
from few_labels import draw

from nbmlm_fairseq.evaluation.metrics import mean_interval

SEEDS = (1, 2, 3)
MINUTES = 12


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
    ArgumentParser(description=__doc__).parse_args()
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
