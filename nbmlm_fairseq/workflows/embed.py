"""``nbmlm embed``: writes a vector for each text of a source."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from nbmlm_fairseq.classifier.opening import check_model_arguments, open_classifier
from nbmlm_fairseq.corpus.cleaning import Cleaning
from nbmlm_fairseq.corpus.documents import ReadOptions
from nbmlm_fairseq.corpus.sources import document_batches
from nbmlm_fairseq.datadir.manifest import NGRAMS
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.files import new_file
from nbmlm_fairseq.parts import load_part

log = logging.getLogger(__name__)

EmbedTexts = Callable[[Sequence[str]], np.ndarray]


def embed(model: Path, source: str, options: ReadOptions, out: Path, overwrite: bool = False) -> tuple[int, int]:
    """Write the arrays ``ids`` and ``vectors``, in the order of the source. Return the shape of ``vectors``."""
    check_model_arguments(model, source, out)
    if out.suffix != ".npz":
        raise NbmlmError(f"--out {out} would be a NumPy archive. End its name in .npz.")
    with new_file(out, overwrite) as temporary:
        embed_texts, text_columns = _open_model(model)
        ids = []
        batches = []
        for batch in document_batches(source, options, text_columns, "Embedding"):
            ids += [document.id for document in batch]
            batches.append(embed_texts([document.text for document in batch]))
        vectors = np.concatenate(batches)
        zero_rows = len(vectors) - np.count_nonzero(vectors.any(axis=1))
        if zero_rows:
            log.warning("%s documents have no known n-gram, and get a vector of zeros", f"{zero_rows:,}")
        np.savez(temporary, ids=np.array(ids), vectors=vectors)
    return vectors.shape


def _open_model(path: Path) -> tuple[EmbedTexts, Sequence[str]]:
    """Return the function that embeds texts, and the columns that held the model's training texts."""
    is_checkpoint = path.is_file() or path.suffix == ".pt"
    if is_checkpoint and (embed_texts := _open_vector_checkpoint(path)):
        return embed_texts, ()
    classifier = open_classifier(path, load_part)
    return classifier.embed, classifier.text_columns


def _open_vector_checkpoint(path: Path) -> EmbedTexts | None:
    """Open a checkpoint of document vectors. Return None for one of a classifier, and refuse any other."""
    # These import torch.
    from nbmlm_fairseq.checkpoints.checkpoint import Checkpoint
    from nbmlm_fairseq.checkpoints.vectors import read_vector_model

    checkpoint = Checkpoint(path)
    notes = checkpoint.notes
    if notes and notes.features == NGRAMS:
        model = read_vector_model(checkpoint)
        clean = Cleaning(**notes.cleaning)
        return lambda texts: model.embed([clean(text) for text in texts])
    if notes and notes.classifier_window:
        return None
    raise NbmlmError(
        f"{path} holds no document vectors and no classifier. Give a checkpoint of dv_ngrams_cosine or of "
        "nb_classify, or a model from `nbmlm fit`."
    )
