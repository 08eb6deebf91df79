"""What is read from an encoder's folder without torch: its files, its identity, and any classifier's head."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.corpus.reader import source_digest
from nbmlm_fairseq.encoders.running import Runner
from nbmlm_fairseq.tokens.passages import Passages

HEAD_FILE = "head.npz"

# A converted encoder has these in place of its weights' file.
GRAPH_FILE = "encoder.onnx"
GRAPH_NOTES_FILE = "encoder.json"  # how it frames a text, and the widths of its outputs
OTHER_WEIGHTS_FILE = "small_weights.safetensors"  # for torch, which takes the matrices from the graph

# A masked model that is read at a blank has these keys in its config.
TEMPLATE = "nbmlm_template"
MASK = "nbmlm_mask_id"

Files = dict[str, bytes]  # by their paths below a folder


def read_files(folder: Path) -> Files:
    """Return an encoder's files, without any head."""
    paths = [path for path in sorted(folder.rglob("[!.]*")) if path.is_file() and path.suffix not in (".npz", ".npy")]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def write_files(files: Files, folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


@dataclass(frozen=True, eq=False)
class StoredHead:
    """The logits are ``features @ weights + bias``, with an encoder's features."""

    classes: list[str]
    weights: np.ndarray
    bias: np.ndarray
    neutral: np.ndarray | None = None  # the mean passage's logits; a head without them reads a text's first window

    def passages(self, encoder: Runner, texts: Sequence[str]) -> Passages[np.ndarray]:
        return encoder.framing.windows(texts) if self.neutral is None else encoder.framing.passages(texts)

    def logits(self, passages: Passages[np.ndarray], features: np.ndarray) -> np.ndarray:
        """Return each text's logits, given the features of its passages."""
        return passages.pooled(features @ self.weights + self.bias, self.neutral)

    @classmethod
    def load(cls, folder: Path) -> StoredHead:
        with np.load(folder / HEAD_FILE) as arrays:
            return cls(arrays["classes"].tolist(), arrays["weights"], arrays["bias"], arrays.get("neutral"))

    def save(self, folder: Path) -> None:
        arrays: dict[str, Any] = {name: value for name, value in vars(self).items() if value is not None}
        np.savez(folder / HEAD_FILE, **arrays)


def encoder_identity(encoder: str) -> str:
    """Return a digest of a local model's files, by which unfinished work knows it. A hub name stands for itself."""
    path = Path(encoder)
    # A checkpoint is one file. A folder holds several, and a sentence encoder has more in folders such as 2_Dense.
    candidates = [path, *sorted(path.glob("*")), *sorted(path.glob("[0-9]*_*/*"))]
    files = [candidate for candidate in candidates if candidate.is_file()]
    if not files:
        return encoder
    digests = " ".join(source_digest(file) for file in files)
    return hashlib.blake2b(digests.encode(), digest_size=8).hexdigest()
