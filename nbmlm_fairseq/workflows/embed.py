"""Users' texts to document vectors."""

from __future__ import annotations

import logging
from pathlib import Path

import numpy as np

from nbmlm_fairseq.corpus.cleaning import Cleaning
from nbmlm_fairseq.corpus.documents import ReadOptions, in_batches
from nbmlm_fairseq.corpus.reader import locate, read
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.files import new_file
from nbmlm_fairseq.progress import progress

log = logging.getLogger(__name__)


def embed(model_path: Path, source: str, options: ReadOptions, out: Path, overwrite: bool = False) -> tuple[int, int]:
    """Writes the arrays ``ids`` and ``vectors``, in the order of the source. Returns the shape of the second."""
    locate(source)
    if out.suffix != ".npz":
        raise NbmlmError(f"--out {out} would be a NumPy archive. End its name in .npz.")
    with new_file(out, overwrite) as temporary:
        from nbmlm_fairseq.bridge.checkpoints import Checkpoint
        from nbmlm_fairseq.bridge.vectors import read_vector_model, vector_notes

        checkpoint = Checkpoint(model_path)
        model, clean = read_vector_model(checkpoint), Cleaning(**vector_notes(checkpoint)[0].cleaning)
        ids, blocks = [], []
        with progress("Embedding", "documents") as bar:
            for batch in in_batches(read(source, options, labelled=False)):
                ids += [document.id for document in batch]
                blocks.append(model.embed([clean(document.text) for document in batch]))
                bar.update(len(batch))
        vectors = np.concatenate(blocks)
        if unknown := int((~vectors.any(axis=1)).sum()):
            log.warning("%s documents have no known n-gram, and get a vector of zeros", f"{unknown:,}")
        np.savez(temporary, ids=np.array(ids), vectors=vectors)
    return vectors.shape
