"""``nbmlm convert``: the destination's name decides in which direction."""

from __future__ import annotations

from pathlib import Path

from nbmlm_fairseq.checkpoints.convert import to_fairseq, to_transformers
from nbmlm_fairseq.classifier import saved
from nbmlm_fairseq.classifier.exporting import export
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.parts import load_part


def convert(source: str, dest: Path, data: Path | None, tokenizer: str | None, overwrite: bool = False) -> None:
    """Write a fairseq checkpoint if ``dest`` ends in .pt, and else a Transformers folder."""
    if Path(source, saved.NAME).is_file():
        if dest.suffix == ".pt":
            raise NbmlmError(f"{source} is a fitted model, which can become only a Transformers folder. Name a folder.")
        export(saved.Classifier.load(Path(source), load_part), Path(source), dest, overwrite)
    elif dest.suffix == ".pt":
        to_fairseq(source, dest, overwrite)
    else:
        to_transformers(Path(source), dest, data, tokenizer, overwrite)
