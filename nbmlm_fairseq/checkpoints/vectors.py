"""Reads document vectors from checkpoints of ``--task dv_ngrams_cosine``."""

from __future__ import annotations

import io

import numpy as np

from nbmlm_fairseq.checkpoints.checkpoint import Checkpoint, Notes
from nbmlm_fairseq.datadir.manifest import NGRAMS
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.ngrams import FILE_NAME, NgramVocabulary
from nbmlm_fairseq.vectors.model import VectorModel
from nbmlm_fairseq.vectors.settings import VectorSettings

_OBJECTIVE_SETTINGS = ("dimensions", "similarity", "alpha", "negatives")


def vector_notes(checkpoint: Checkpoint) -> tuple[Notes, VectorSettings]:
    """Return the checkpoint's notes and the settings in them. A checkpoint of a transformer is refused."""
    notes = checkpoint.notes
    if notes is None or notes.features != NGRAMS or not notes.encoder_config:
        raise NbmlmError(f"{checkpoint.path} holds no document vectors. Give a checkpoint of --task dv_ngrams_cosine.")
    return notes, VectorSettings(**notes.encoder_config)


def read_vector_model(checkpoint: Checkpoint, threads: int = 0) -> VectorModel:
    """Return the model that infers vectors for new texts."""
    notes, settings = vector_notes(checkpoint)
    vocabulary = NgramVocabulary.load(io.BytesIO(notes.tokenizer[FILE_NAME]))
    ngrams = checkpoint.weights["ngrams"].numpy().view(np.float16)  # the checkpoint holds its bits as int16
    keep = checkpoint.weights["keep"].numpy()
    return VectorModel(vocabulary, ngrams, keep, settings, threads)


def check_same_tables(checkpoint: Checkpoint, settings: VectorSettings, documents: int, keep: np.ndarray) -> None:
    """Refuse to go on training with other texts or another objective, as the tables' rows belong to the old ones."""
    _, saved_settings = vector_notes(checkpoint)
    differences = []
    for name in _OBJECTIVE_SETTINGS:
        saved_value = getattr(saved_settings, name)
        if saved_value != getattr(settings, name):
            differences.append(f"--{name} {saved_value}")
    saved_documents = len(checkpoint.weights["documents"])
    if saved_documents != documents:
        differences.append(f"{saved_documents:,} texts")
    if not np.allclose(checkpoint.weights["keep"].numpy(), keep):
        differences.append("other sub-sampling")
    if differences:
        raise NbmlmError(
            f"{checkpoint.path} was trained with {' and '.join(differences)}. Use the same, or a new --save-dir."
        )
