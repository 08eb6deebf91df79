"""``nbmlm convert``: the kind of source and the destination's name decide in which direction."""

from __future__ import annotations

from pathlib import Path

from nbmlm_fairseq.classifier import saved
from nbmlm_fairseq.classifier.opening import open_classifier
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.exports.folded import Folded
from nbmlm_fairseq.exports.onnx_graph import write_onnx
from nbmlm_fairseq.exports.transformers_folder import write_folder
from nbmlm_fairseq.files import check_outside, new_folder
from nbmlm_fairseq.parts import load_part


def convert(
    source: str,
    dest: Path,
    data: Path | None,
    tokenizer: str | None,
    overwrite: bool = False,
    onnx: bool = False,
    only: str | None = None,
) -> None:
    """Export a classifier, or convert between a fairseq checkpoint, which ends in .pt, and a Transformers folder."""
    if onnx or only or Path(source, saved.NAME).is_file():
        if dest.suffix == ".pt":
            raise NbmlmError(f"The classifier {source} can become only a folder. Name a folder, and not {dest}.")
        check_outside([source], dest)
        with new_folder(dest, overwrite, "config.json") as folder:
            folded = Folded.of(open_classifier(Path(source), load_part, data), only, Path(source))
            write = write_onnx if onnx else write_folder
            write(folded, folder)
        return

    from nbmlm_fairseq.checkpoints.convert import to_fairseq, to_transformers  # imports torch

    if dest.suffix == ".pt":
        to_fairseq(source, dest, overwrite)
    else:
        to_transformers(Path(source), dest, data, tokenizer, overwrite)
