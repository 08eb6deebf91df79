"""How 97% came about on IMDB: each review's n-grams beside the vector of another review of its class and split.

That pairing uses the test labels. The product cannot do it, as it joins by id; here the ids are falsified.
It uses the vectors of `train_scripts/paper/dv_labels.sh`, and takes the same options.
"""

from argparse import ArgumentParser
from pathlib import Path

import numpy as np
from common import CACHE, ROOT, imdb
from matplotlib.figure import Figure

from nbmlm_fairseq.classifiers.blocks import Block
from nbmlm_fairseq.classifiers.concatenated import Concatenated
from nbmlm_fairseq.workflows.dv_study import Study
from nbmlm_fairseq.workflows.staging import SPLITS, Sources

parser = ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default=CACHE / "study")
parser.add_argument("--epochs", type=int, default=0)
args, train = parser.parse_args(), imdb() / "train"
sources = Sources(str(train), None, str(imdb() / "test"), (str(train / "unsup"),), SPLITS)

with Study.open(sources, args.out / "dv", "none", args.epochs, overwrite=False) as study:
    splits, vectors, generator = study.splits, study.vectors("none"), np.random.default_rng(0)

    def shuffled(groups):
        ids = np.array(splits.ids)
        for rows in groups:
            ids[rows] = ids[generator.permutation(rows)]
        return Block("dv", ids.tolist(), vectors.values)

    by_class = [rows[splits.labels[rows] == label] for rows in splits[2:] for label in (0, 1)]
    blocks = {"by id": vectors, "at random within a class": shuffled(by_class), "at random": shuffled(splits[2:])}
    found = {
        name: 100 * Concatenated(splits, [block], study.bag, 1).accuracy(splits.train) for name, block in blocks.items()
    }

print(*(f"{name}: {value:.2f}" for name, value in found.items()), sep="\n")
figure = Figure(figsize=(6.4, 1.9), layout="constrained")
axes = figure.subplots()
axes.bar_label(
    axes.barh(list(found), [100 - v for v in found.values()], color=["#2a6fb0", "#c0392b", "#8a8f98"]), fmt=" %.2f"
)
axes.set(xlabel="IMDB test error of DV + BON, %, by how the blocks are paired")
axes.invert_yaxis()
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(ROOT / "docs/misaligned.png", dpi=110)
