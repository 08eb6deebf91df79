"""Document vectors in checkpoints."""

from __future__ import annotations

import io

import numpy as np

from nbmlm_fairseq.checkpoints.checkpoint import Checkpoint, Notes
from nbmlm_fairseq.datadir.manifest import NGRAMS
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.ngrams import FILE_NAME, NgramVocabulary
from nbmlm_fairseq.vectors.model import VectorModel
from nbmlm_fairseq.vectors.settings import VectorSettings


def vector_notes(checkpoint: Checkpoint) -> tuple[Notes, VectorSettings]:
    notes = checkpoint.notes
    if notes is None or notes.features != NGRAMS or not notes.encoder_config:
        raise NbmlmError(f"{checkpoint.path} holds no document vectors. Give a checkpoint of --task dv_ngrams_cosine.")
    return notes, VectorSettings(**notes.encoder_config)


def read_vector_model(checkpoint: Checkpoint, threads: int = 0) -> VectorModel:
    notes, settings = vector_notes(checkpoint)
    vocabulary = NgramVocabulary.load(io.BytesIO(notes.tokenizer[FILE_NAME]))
    ngrams, keep = checkpoint.weights["ngrams"].numpy().view(np.float16), checkpoint.weights["keep"].numpy()
    return VectorModel(vocabulary, ngrams, keep, settings, threads)


def check_same_tables(checkpoint: Checkpoint, settings: VectorSettings, documents: int, keep: np.ndarray) -> None:
    """A row of the tables belongs to one text and one objective, so training can go on only with the same ones."""
    saved = vector_notes(checkpoint)[1]
    shaping = ("dimensions", "similarity", "alpha", "negatives")
    changes = [
        f"--{name} {getattr(saved, name)}" for name in shaping if getattr(saved, name) != getattr(settings, name)
    ]
    if len(checkpoint.weights["documents"]) != documents:
        changes.append(f"{len(checkpoint.weights['documents']):,} texts")
    if not np.allclose(checkpoint.weights["keep"].numpy(), keep):
        changes.append("other sub-sampling")
    if changes:
        raise NbmlmError(
            f"{checkpoint.path} was trained with {' and '.join(changes)}. Use the same, or a new --save-dir."
        )
