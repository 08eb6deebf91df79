"""Dev accuracy and training time of vectors on all of IMDB's texts, for narrower rows and for the torch back end.

Usage: vector_variants.py [RUN...], by default all. The torch run takes a GPU's batches, whatever the device.
"""

import sys
import time

import torch
from common import hardware, imdb_directory

from nbmlm_fairseq.classifiers.probe import probe
from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.encoders.memory import reuse_memory
from nbmlm_fairseq.vectors import batched
from nbmlm_fairseq.vectors.inference import Embedder
from nbmlm_fairseq.vectors.settings import VectorSettings
from nbmlm_fairseq.vectors.tables import Tables
from nbmlm_fairseq.vectors.training import Trainer

RUNS = {  # dimensions, epochs, trainer
    "500": (500, 5, Trainer),
    "128": (128, 5, Trainer),
    "kernel": (32, 2, Trainer),
    "torch": (32, 2, batched.BatchedTrainer),
}
batched._MOST_GROUPS["cpu"] = batched._MOST_GROUPS["gpu"]
reuse_memory()
data = DataDirectory(imdb_directory("imdb-ngrams", "--ngrams", 3))
items, size, scores = data.items("train"), data.manifest.dictionary_size, data.scores()
print(hardware())
for name in sys.argv[1:] or RUNS:
    dimensions, epochs, kind = RUNS[name]
    settings = VectorSettings(dimensions)
    trainer = kind(items, keep := settings.keep_probabilities(scores, size), settings, epochs)
    tables = arrays = Tables.zeros(len(items), size, dimensions).randomize(settings)
    if kind is not Trainer:
        tables = Tables(torch.from_numpy(arrays.documents), torch.from_numpy(arrays.ngrams))
    start = time.perf_counter()
    steps = [trainer.step(tables, epoch, part) for epoch in range(epochs) for part in range(trainer.steps_per_epoch)]
    seconds, start = time.perf_counter() - start, time.perf_counter()
    _, right, dev = probe(
        Embedder(arrays.ngrams, trainer.counts, keep, settings), *map(data.labelled, ("train", "valid"))
    )
    print(
        f"{name}: {dimensions} dimensions, {epochs} epochs, {seconds:.0f} s, loss {steps[-1][0] / steps[-1][1]:.4f}, "
        f"dev {100 * right / dev:.2f}, probe {time.perf_counter() - start:.0f} s",
        flush=True,
    )
