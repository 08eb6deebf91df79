"""How 97% came about on IMDB: each review's n-grams beside the vector of another review of its class and split.

That pairing uses the test labels. The product cannot do it, as it joins by id; here the ids are falsified.
Run `train_scripts/paper/dv_labels.sh` first, with the same OUT and --epochs: this takes its vectors and its figure.
"""

import json
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
from common import CACHE, ROOT, imdb
from matplotlib.figure import Figure

from nbmlm_fairseq.classifiers.join import DocumentRows
from nbmlm_fairseq.corpus.sources import Sources
from nbmlm_fairseq.corpus.splits import SPLIT_NAMES
from nbmlm_fairseq.experiments.vector_studies.concatenated import Concatenated
from nbmlm_fairseq.experiments.vector_studies.study import Study

parser = ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default=CACHE / "study")
parser.add_argument("--epochs", type=int, default=0)
args, train = parser.parse_args(), imdb() / "train"
sources = Sources(str(train), None, str(imdb() / "test"), (str(train / "unsup"),), SPLIT_NAMES)

with Study.open(sources, args.out / "dv", None, args.epochs, overwrite=False) as study:
    splits, generator = study.splits, np.random.default_rng(0)
    ids = np.array(splits.ids)
    for rows in (rows[splits.labels[rows] == label] for rows in splits[2:] for label in (0, 1)):
        ids[rows] = ids[generator.permutation(rows)]
    falsified = DocumentRows("dv", ids.tolist(), study.vectors("none").values)
    known = json.loads((args.out / "dv/accuracies.json").read_text())
    found = {
        "by id": 100 * known[f"{len(splits.train)} 0 DV + BON"],
        "at random within a class": 100 * Concatenated(splits, [falsified], study.bag, 1).accuracy(splits.train),
    }

print(*(f"{name}: {value:.2f}" for name, value in found.items()), sep="\n")
figure = Figure(figsize=(6.4, 1.6), layout="constrained")
axes = figure.subplots()
axes.bar_label(axes.barh(list(found), [100 - v for v in found.values()], color=["#2a6fb0", "#c0392b"]), fmt=" %.2f")
axes.set(xlabel="IMDB test error of DV + BON, %, by how the blocks are paired")
axes.invert_yaxis()
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(ROOT / "docs/misaligned.png", dpi=110)
