"""How 97% came about on IMDB: each review's n-grams beside the vector of another review of its class and split.

That pairing uses the test labels. The product cannot do it, as it joins by id; here the ids are falsified.
Run `train_scripts/paper/dv_labels.sh` first, with the same OUT and --epochs: this takes its vectors.
"""

from argparse import ArgumentParser
from pathlib import Path

import numpy as np
from common import CACHE, ROOT, imdb
from matplotlib.figure import Figure

from nbmlm_fairseq.classifier.rows import DocumentRows
from nbmlm_fairseq.corpus.sources import Sources
from nbmlm_fairseq.corpus.splits import SPLIT_NAMES
from nbmlm_fairseq.experiments.concatenated import Concatenated
from nbmlm_fairseq.experiments.vector_study import Study


def falsified_ids(splits):
    """Return the documents' ids, shuffled within each class of each split."""
    generator = np.random.default_rng(0)
    ids = np.array(splits.ids)
    for split in (splits.train, splits.dev, splits.test):
        for label in (0, 1):
            rows = split[splits.labels[split] == label]
            ids[rows] = ids[generator.permutation(rows)]
    return ids.tolist()


def accuracies(out, epochs):
    """Return the test accuracy of DV + BON in percent, under each way of pairing them."""
    sources = Sources(
        train=str(imdb() / "train"),
        test=str(imdb() / "test"),
        unlabeled=(str(imdb() / "train/unsup"),),
        adapt_on=SPLIT_NAMES,
    )
    with Study.open(sources, out / "dv", encoder=None, epochs=epochs, overwrite=False) as study:
        splits = study.splits
        vectors = study.vectors(subsampling="none")
        misaligned = DocumentRows("dv", falsified_ids(splits), vectors.values)
        by_id = Concatenated(splits, [vectors], study.bag, seed=1).accuracy(splits.train)
        at_random = Concatenated(splits, [misaligned], study.bag, seed=1).accuracy(splits.train)
    return {"by id": 100 * by_id, "at random within a class": 100 * at_random}


def plot(accuracy_of):
    figure = Figure(figsize=(6.4, 1.6), layout="constrained")
    axes = figure.subplots()
    errors = [100 - accuracy for accuracy in accuracy_of.values()]
    bars = axes.barh(list(accuracy_of), errors, color=["#2a6fb0", "#c0392b"])
    axes.bar_label(bars, fmt=" %.2f")
    axes.set(xlabel="IMDB test error of DV + BON, %, by how the blocks are paired")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(ROOT / "docs/misaligned.png", dpi=110)


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=CACHE / "study", help="the OUT of dv_labels.sh")
    parser.add_argument("--epochs", type=int, default=0, help="the --epochs of dv_labels.sh")
    args = parser.parse_args()
    accuracy_of = accuracies(args.out, args.epochs)
    for pairing, accuracy in accuracy_of.items():
        print(f"Test accuracy, paired {pairing}: {accuracy:.2f}")
    plot(accuracy_of)


if __name__ == "__main__":
    main()
