"""Tells whether an encoder is the one that some unfinished work began with."""

from __future__ import annotations

import hashlib
from pathlib import Path

from nbmlm_fairseq.corpus.reader import source_digest


def encoder_identity(encoder: str) -> str:
    """Return a digest of a local model's files. A hub name stands for itself."""
    path = Path(encoder)
    candidates = [path, *sorted(path.glob("*"))]  # a checkpoint is one file, and a Transformers folder holds several
    files = [candidate for candidate in candidates if candidate.is_file()]
    if not files:
        return encoder
    digests = " ".join(source_digest(file) for file in files)
    return hashlib.blake2b(digests.encode(), digest_size=8).hexdigest()
