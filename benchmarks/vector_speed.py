"""Positive pairs a second against gensim's PV-DBOW: the same n-grams, 500 dimensions, 5 negatives, every core.

Each side trains whole epochs on all of IMDB, in turn, with no sub-sampling. Set-up and compiling are not timed.
gensim gets its faster input, a corpus file.
"""

import os
import time

import numpy as np
from common import CACHE, hardware, imdb_directory
from gensim.models.doc2vec import Doc2Vec

from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.vectors.settings import VectorSettings
from nbmlm_fairseq.vectors.tables import Tables
from nbmlm_fairseq.vectors.training import Trainer

data = DataDirectory(imdb_directory("imdb-ngrams", "--ngrams", 3))
items, size, threads = data.items("train"), data.manifest.dictionary_size, os.cpu_count()
corpus = CACHE / "gensim.txt"
with open(corpus, "w") as file:
    file.writelines(" ".join(map(str, item.tolist())) + "\n" for item in items)
peer = Doc2Vec(dm=0, vector_size=500, negative=5, sample=0, min_count=1, workers=threads)
peer.build_vocab(corpus_file=str(corpus))

settings = VectorSettings(subsampling="none")
trainer = Trainer(items, np.ones(size, np.float32), settings, threads=threads)
tables = Tables.zeros(len(items), size, 500).randomize(settings)
trainer.step(tables, 0, 0)


def ours(epoch):
    start = time.perf_counter()
    return sum(trainer.step(tables, epoch, part)[1] for part in range(trainer.parts)) / (time.perf_counter() - start)


before, start = ours(0), time.perf_counter()
peer.train(corpus_file=str(corpus), total_examples=len(items), total_words=len(items.ids), epochs=1)
theirs = len(items.ids) / (time.perf_counter() - start)
after = ours(1)
corpus.unlink()
print(f"{hardware()}\ngensim: {theirs:,.0f} pairs a second; ours: {before:,.0f} before it and {after:,.0f} after it")
print(f"ratio: {min(before, after) / theirs:.1f}")
