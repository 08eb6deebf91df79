"""Dev accuracy and training time of vectors on all of IMDB's texts, for narrower rows and for the torch back end.

By default it runs every variant. The torch run takes batches of a GPU's size, though it runs on the CPU.
"""

import time
from typing import NamedTuple

import torch
from common import chosen_names, hardware, imdb_ngrams

from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.encoders.devices import reuse_memory
from nbmlm_fairseq.linear.dense import probe
from nbmlm_fairseq.vectors import batched
from nbmlm_fairseq.vectors.inference import Embedder
from nbmlm_fairseq.vectors.settings import VectorSettings
from nbmlm_fairseq.vectors.tables import Tables
from nbmlm_fairseq.vectors.training import Trainer


class VectorRun(NamedTuple):
    dimensions: int
    epochs: int
    through_torch: bool = False


RUNS = {
    "500": VectorRun(dimensions=500, epochs=5),
    "128": VectorRun(dimensions=128, epochs=5),
    "kernel": VectorRun(dimensions=32, epochs=2),
    "torch": VectorRun(dimensions=32, epochs=2, through_torch=True),
}


def train_and_probe(data, run):
    """Return a line with the run's times, the loss of its last step, and its dev accuracy."""
    items = data.items("train")
    size = data.manifest.dictionary_size
    settings = VectorSettings(run.dimensions)
    keep = settings.keep_probabilities(data.scores(), size)
    arrays = Tables.zeros(len(items), size, run.dimensions).randomize(settings)
    if run.through_torch:
        trainer = batched.BatchedTrainer(items, keep, settings, run.epochs)
        tables = Tables(torch.from_numpy(arrays.documents), torch.from_numpy(arrays.ngrams))  # they share the memory
    else:
        trainer = Trainer(items, keep, settings, run.epochs)
        tables = arrays

    start = time.perf_counter()
    for epoch in range(run.epochs):
        for number in range(trainer.steps_per_epoch):
            loss, positives = trainer.step(tables, epoch, number)
    trained = time.perf_counter()
    embed = Embedder(arrays.ngrams, trainer.counts, keep, settings)
    _, correct, dev_size = probe(embed, data.labelled("train"), data.labelled("valid"))
    probed = time.perf_counter()
    return (
        f"{run.dimensions} dimensions, {run.epochs} epochs, training {trained - start:.0f} s, "
        f"last loss {loss / positives:.4f}, dev accuracy {100 * correct / dev_size:.2f}, probe {probed - trained:.0f} s"
    )


def main():
    names = chosen_names(RUNS, __doc__) or RUNS
    batched._MOST_GROUPS["cpu"] = batched._MOST_GROUPS["gpu"]
    reuse_memory()
    data = DataDirectory(imdb_ngrams())
    print(hardware())
    for name in names:
        print(f"{name}: {train_and_probe(data, RUNS[name])}", flush=True)


if __name__ == "__main__":
    main()
