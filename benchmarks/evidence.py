"""NB masking against uniform masking and no adaptation, with a small model on IMDB.

Each run makes one pass over unlabelled reviews. `pilot` tries rates on short runs, and is not given the test split.
After an interruption, run it again to go on.
"""

import os
import subprocess

import numpy as np
from common import CACHE, SMALL_MODEL, chosen_names, imdb, read_review, write_records

TRAIN_REVIEWS = 2000
DEV_REVIEWS = 2000
UNLABELLED_REVIEWS = 16_000
HELD_OUT = 200  # more unlabelled reviews, for the validation loss

PILOT_RATES = (2e-4, 6e-4)
CHOSEN_RATE = 6e-4

# The temperature and min-df are the paper's for one pass.
SHARED_OPTIONS = f"""
--train evidence-train.jsonl --valid evidence-dev.jsonl --unlabeled evidence-unlabeled.jsonl
--adapt-on unlabeled --holdout {HELD_OUT} --strip-html --encoder {SMALL_MODEL}
--temperature 0.1 --min-df 10
--adapt task.tokens_per_sample=128 --adapt dataset.batch_size=32 --adapt optimization.update_freq=[1]
--finetune task.max_positions=128 --finetune dataset.batch_size=32 --finetune optimization.update_freq=[1]
--finetune optimization.max_epoch=3
""".split()


def draw(folders, size):
    """Return the paths of a seeded sample from some folders of IMDB's train side."""
    paths = []
    for folder in folders:
        paths += sorted((imdb() / "train" / folder).glob("*.txt"))
    order = np.random.default_rng(0).permutation(len(paths))
    return [paths[i] for i in order[:size]]


def write_splits():
    labelled = draw(["neg", "pos"], TRAIN_REVIEWS + DEV_REVIEWS)
    splits = {
        "train": labelled[:TRAIN_REVIEWS],
        "dev": labelled[TRAIN_REVIEWS:],
        "unlabeled": draw(["unsup"], UNLABELLED_REVIEWS + HELD_OUT),
    }
    for name, paths in splits.items():
        write_records(f"evidence-{name}.jsonl", map(read_review, paths))


def compare(out, rate, *options):
    """Run ``nbmlm compare``, with one learning rate for both adapting and fine-tuning."""
    rates = ["--adapt", f"optimization.lr=[{rate}]", "--finetune", f"optimization.lr=[{rate}]"]
    command = ["nbmlm", "compare", *SHARED_OPTIONS, *rates, *options, "--jobs", os.cpu_count(), "--out", out]
    subprocess.run([str(word) for word in command], cwd=CACHE, check=True)


def main():
    is_pilot = "pilot" in chosen_names(["pilot"], __doc__)
    write_splits()
    if is_pilot:
        # The pilot runs the baselines alone, so that nothing is tuned for NB masking.
        short_run = ["--masking", "none,uniform", "--seeds", 1, "--steps", 50, "--checkpoints", 1]
        for rate in PILOT_RATES:
            compare(f"evidence-pilot-{rate}", rate, *short_run)
    else:
        compare("evidence", CHOSEN_RATE, "--test", imdb() / "test", "--seeds", 3, "--checkpoints", 1)


if __name__ == "__main__":
    main()
