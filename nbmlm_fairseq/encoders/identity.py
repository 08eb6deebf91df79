"""Tells whether an encoder is the one that some unfinished work began with."""

from __future__ import annotations

import hashlib
from pathlib import Path

from nbmlm_fairseq.corpus.reader import source_digest


def encoder_identity(encoder: str) -> str:
    """Return a digest of a local model's files. A hub name stands for itself."""
    path = Path(encoder)
    files = [file for file in (path, *sorted(path.glob("*"))) if file.is_file()]
    if not files:
        return encoder
    return hashlib.blake2b(" ".join(map(source_digest, files)).encode(), digest_size=8).hexdigest()
