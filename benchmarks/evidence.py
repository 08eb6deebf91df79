"""NB masking against uniform masking and no adaptation, with a small model on IMDB. Usage: evidence.py [pilot]

Each run makes one pass over unlabelled reviews. `pilot` tries rates on short runs, and is not given the test split.
Run it again to go on after an interruption.
"""

import json
import os
import subprocess
import sys

import numpy as np
from common import CACHE, imdb

LABELS, DEV, UNLABELLED = 2000, 2000, 16_000
SHARED = """--train evidence-train.jsonl --valid evidence-dev.jsonl --unlabeled evidence-unlabeled.jsonl
--adapt-on unlabeled --holdout 200 --strip-html --encoder google/bert_uncased_L-2_H-128_A-2
--temperature 0.1 --min-df 10
--adapt task.tokens_per_sample=128 --adapt dataset.batch_size=32 --adapt optimization.update_freq=[1]
--finetune task.max_positions=128 --finetune dataset.batch_size=32 --finetune optimization.update_freq=[1]
--finetune optimization.max_epoch=3"""


def drawn(folders, size):
    paths = [path for folder in folders for path in sorted((imdb() / "train" / folder).glob("*.txt"))]
    return [paths[i] for i in np.random.default_rng(0).permutation(len(paths))[:size]]


def compare(out, adapt_rate, finetune_rate, *options):
    rates = ["--adapt", f"optimization.lr=[{adapt_rate}]", "--finetune", f"optimization.lr=[{finetune_rate}]"]
    command = ["nbmlm", "compare", *SHARED.split(), *rates, *options, "--jobs", os.cpu_count(), "--out", out]
    subprocess.run(list(map(str, command)), cwd=CACHE, check=True)


labelled = drawn(("neg", "pos"), LABELS + DEV)
splits = {"train": labelled[:LABELS], "dev": labelled[LABELS:], "unlabeled": drawn(["unsup"], UNLABELLED + 200)}
for name, paths in splits.items():
    records = (json.dumps({"text": path.read_text("utf-8"), "label": path.parent.name}) + "\n" for path in paths)
    (CACHE / f"evidence-{name}.jsonl").write_text("".join(records), "utf-8")

if sys.argv[1:] == ["pilot"]:  # on the baselines alone, so that nothing is tuned for NB masking
    for rates in ((2e-4, 2e-4), (6e-4, 6e-4)):
        short = ["--masking", "none,uniform", "--seeds", 1, "--steps", 50, "--checkpoints", 1]
        compare(f"evidence-pilot-{rates[0]}", *rates, *short)
else:
    compare("evidence", 6e-4, 6e-4, "--test", imdb() / "test", "--seeds", 3, "--checkpoints", 1)
