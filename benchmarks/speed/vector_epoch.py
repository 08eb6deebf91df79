"""Positive pairs a second, ours and gensim's in turn. vector_speed.py runs this. The last line of output is JSON.

Both have IMDB's n-grams, 500 dimensions, 5 negatives, no sub-sampling and every core. A turn is a tenth of an epoch.
Set-up and compiling are not timed. gensim gets its faster input, a corpus file. If it is not installed, it is left out.
"""

import importlib.util
import json
import time
from argparse import ArgumentParser

import numpy as np
import torch
from common import CACHE, CORES

from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.vectors import kernel
from nbmlm_fairseq.vectors.batched import BatchedTrainer
from nbmlm_fairseq.vectors.inference import Embedder
from nbmlm_fairseq.vectors.settings import VectorSettings
from nbmlm_fairseq.vectors.tables import Tables
from nbmlm_fairseq.vectors.training import Trainer

SETTINGS = VectorSettings(subsampling="none")


def rate(work, *arguments):
    """Call a function that returns how much it did, and return that amount a second."""
    start = time.perf_counter()
    amount = work(*arguments)
    return amount / (time.perf_counter() - start)


def one_in(interval, items):
    return items.take(np.arange(0, len(items), interval))


def take_steps(trainer, tables, epoch, steps):
    """Take the first steps of an epoch, and return the number of positives."""
    total = 0
    for number in range(steps):
        _, positives = trainer.step(tables, epoch, number)
        total += positives
    return total


class Gensim:
    """gensim's PV-DBOW on a tenth of the documents, with the whole vocabulary. Its words are our n-grams' ids."""

    def __init__(self, items, counts):
        from gensim.models.doc2vec import Doc2Vec

        self.items = one_in(10, items)
        self.file = CACHE / "gensim.txt"
        self.file.write_text("".join(" ".join(self.words_of(item)) + "\n" for item in self.items))
        self.model = Doc2Vec(
            dm=0, vector_size=SETTINGS.dimensions, negative=SETTINGS.negatives, sample=0, min_count=1, workers=CORES
        )
        self.model.dv.index_to_key = list(range(len(self.items)))
        frequencies = {str(id_): count for id_, count in enumerate(counts.tolist()) if count}
        self.model.build_vocab_from_freq(frequencies, corpus_count=len(self.items))
        self.model.syn1neg[:] = 0  # its first touch of the memory is set-up too

    @staticmethod
    def words_of(item):
        return [str(id_) for id_ in item.tolist()]

    def take_turn(self):
        """Train on its documents once, and return the number of positives."""
        positives = len(self.items.ids)
        self.model.train(corpus_file=str(self.file), total_examples=len(self.items), total_words=positives, epochs=1)
        return positives

    def inference_rate(self, items):
        """Return its documents a second. It infers on one thread, so it is credited with every core."""
        texts = [self.words_of(item) for item in items]
        return CORES * rate(lambda: len([self.model.infer_vector(text, epochs=5) for text in texts]))


def bytes_a_pair(trainer, tables):
    """Return the bytes of n-gram rows that the kernel moves for a positive. A group reads and writes each row once."""
    step = kernel.Step(cosine=True, alpha=6.0, document_rate=0.0, ngram_rate=0.0, age=0.0, epoch=0, seed=1)
    ids, _ = kernel.list_positives(trainer.pieces, trainer.groups_of(epoch=0, number=0), step)
    rows = sum(len(np.unique(group[group > 0])) for group in ids)
    return 2 * tables.ngrams[0].nbytes * rows / np.count_nonzero(ids)


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a directory from `nbmlm preprocess --ngrams`")
    data = DataDirectory(parser.parse_args().data)
    items = data.items("train")
    keep = np.ones(data.manifest.dictionary_size, np.float32)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tables = Tables.zeros(len(items), len(keep), SETTINGS.dimensions).randomize(SETTINGS)
    tensors = Tables(torch.from_numpy(tables.documents).to(device), torch.from_numpy(tables.ngrams).to(device))
    trainer = Trainer(items, keep, SETTINGS, threads=CORES)
    batched = BatchedTrainer(items, keep, SETTINGS)
    gensim = Gensim(items, trainer.counts) if importlib.util.find_spec("gensim") else None

    # These two calls also compile all that the timed turns need.
    take_steps(trainer, tables, epoch=0, steps=trainer.steps_per_epoch)
    found = {"documents": len(items), "bytes_a_pair": bytes_a_pair(trainer, tables)}
    found |= {"kernel": [], "torch": [], "gensim": []}

    kernel_steps = max(1, trainer.steps_per_epoch // 10)
    torch_steps = 1 if device == "cpu" else batched.steps_per_epoch
    for epoch in (1, 2):
        found["kernel"].append(rate(take_steps, trainer, tables, epoch, kernel_steps))
        found["torch"].append(rate(take_steps, batched, tensors, epoch, torch_steps))
        if gensim:
            found["gensim"].append(rate(gensim.take_turn))

    embed = Embedder(tables.ngrams, trainer.counts, keep, SETTINGS)
    sample = one_in(20, items)
    embed(sample.take(np.arange(4)))  # compiles
    found["inferred"] = rate(lambda: len(embed(sample)))
    if gensim:
        found["gensim_inferred"] = gensim.inference_rate(one_in(25, sample))
        gensim.file.unlink()
    print(json.dumps(found))


if __name__ == "__main__":
    main()
