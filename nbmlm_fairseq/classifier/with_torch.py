"""All that predicting takes torch for: a GPU, a checkpoint, and an encoder that has not been converted."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nbmlm_fairseq.encoders.folder import TEMPLATE, Files, write_files
from nbmlm_fairseq.errors import needing_packages


def open_folder(folder: Path) -> Any:
    """Open a folder of the sentence-transformers library, a masked model with a template, or a classifier."""
    with needing_packages(f"{folder}, which was not saved for ONNX Runtime,"):
        if (folder / "modules.json").exists():
            from nbmlm_fairseq.encoders.sentences import SentenceEncoder

            return SentenceEncoder(str(folder))
        if TEMPLATE in json.loads((folder / "config.json").read_bytes()):
            from nbmlm_fairseq.encoders.blanks import BlankEncoder

            return BlankEncoder(str(folder))
        from nbmlm_fairseq.encoders.prediction import EncoderClassifier

        return EncoderClassifier(folder)


def open_files(files: Files) -> Any:
    """Open a converted encoder."""
    from nbmlm_fairseq.encoders.narrowing import for_torch

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        write_files(for_torch(files), Path(scratch))
        return open_folder(Path(scratch))


@contextmanager
def as_folder(path: Path, data: Path | None) -> Iterator[Path]:
    """Yield a folder as it is, or a temporary one to which a checkpoint has been converted."""
    if not path.is_file():
        yield path
        return
    with tempfile.TemporaryDirectory() as scratch:
        with needing_packages(f"The checkpoint {path}"):
            from nbmlm_fairseq.checkpoints.convert import to_transformers

            to_transformers(path, Path(scratch), data, classifier_only=True, tokenizer_cleans=False)
        yield Path(scratch)
