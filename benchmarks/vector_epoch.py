"""Positive pairs a second, ours and gensim's in turn. vector_speed.py runs this. Usage: vector_epoch.py DATA_DIR

Both have IMDB's n-grams, 500 dimensions, 5 negatives, no sub-sampling and every core. A turn is a tenth of an epoch.
Set-up and compiling are not timed. gensim gets its faster input, a corpus file.
"""

import importlib.util
import json
import os
import sys
import time

import numpy as np
import torch
from common import CACHE

from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.vectors import kernel
from nbmlm_fairseq.vectors.batched import BatchedTrainer
from nbmlm_fairseq.vectors.inference import Embedder
from nbmlm_fairseq.vectors.settings import VectorSettings
from nbmlm_fairseq.vectors.tables import Tables
from nbmlm_fairseq.vectors.training import Trainer

data, settings = DataDirectory(sys.argv[1]), VectorSettings(subsampling="none")
items, size, threads = data.items("train"), data.manifest.dictionary_size, os.cpu_count()
keep, found = np.ones(size, np.float32), {"kernel": [], "torch": [], "gensim": []}
tables = Tables.zeros(len(items), size, 500).randomize(settings)
device = "cuda" if torch.cuda.is_available() else "cpu"
tensors = Tables(*(torch.from_numpy(table).to(device) for table in (tables.documents, tables.ngrams)))
trainer, batched = Trainer(items, keep, settings, threads=threads), BatchedTrainer(items, keep, settings)


def rate(work, *arguments):
    start = time.perf_counter()
    return work(*arguments) / (time.perf_counter() - start)


def steps(own, own_tables, epoch, parts):
    return sum(own.step(own_tables, epoch, part)[1] for part in range(parts))


def gensim_turn():
    peer.train(corpus_file=str(corpus), total_examples=len(tenth), total_words=len(tenth.ids), epochs=1)
    return len(tenth.ids)


peer = None
if importlib.util.find_spec("gensim"):
    from gensim.models.doc2vec import Doc2Vec

    tenth, corpus = items.take(np.arange(0, len(items), 10)), CACHE / "gensim.txt"
    corpus.write_text("".join(" ".join(map(str, item.tolist())) + "\n" for item in tenth))
    peer = Doc2Vec(dm=0, vector_size=500, negative=5, sample=0, min_count=1, workers=threads)
    peer.dv.index_to_key = list(range(len(tenth)))
    peer.build_vocab_from_freq({str(i): n for i, n in enumerate(trainer.counts.tolist()) if n}, corpus_count=len(tenth))
    peer.syn1neg[:] = 0  # its first touch of the memory is set-up too

steps(trainer, tables, 0, trainer.steps_per_epoch)
kernel.list_positives(
    trainer.corpus, np.zeros((1, kernel.GROUP), np.int64), kernel.Step(True, 6.0, 0.0, 0.0, 0.0, 0, 1)
)
for epoch in (1, 2):
    found["kernel"].append(rate(steps, trainer, tables, epoch, trainer.steps_per_epoch // 10))
    found["torch"].append(rate(steps, batched, tensors, epoch, 1 if device == "cpu" else batched.steps_per_epoch))
    found["gensim"] += [rate(gensim_turn)] if peer else []

ids, _ = kernel.list_positives(trainer.corpus, trainer._groups_of(0)[0], kernel.Step(True, 6.0, 0.0, 0.0, 0.0, 0, 1))
distinct = sum(len(np.unique(row[row > 0])) for row in ids)  # a group fetches each of its rows once
found["bytes_a_pair"] = 2 * tables.ngrams[0].nbytes * distinct / np.count_nonzero(ids)
embed, some = Embedder(tables.ngrams, trainer.counts, keep, settings), items.take(np.arange(0, len(items), 20))
embed(some.take(np.arange(4)))
found["inferred"] = rate(lambda: len(embed(some)))
if peer:
    words = [list(map(str, some[row].tolist())) for row in range(0, len(some), 25)]
    # It infers on one thread, so it is credited with every core.
    found["gensim_inferred"] = threads * rate(lambda: len([peer.infer_vector(text, epochs=5) for text in words]))
    corpus.unlink()
print(json.dumps(found))
