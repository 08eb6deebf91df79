"""``nbmlm convert``: the destination's name decides in which direction."""

from __future__ import annotations

from pathlib import Path

from nbmlm_fairseq.checkpoints.convert import to_fairseq, to_transformers


def convert(source: str, dest: Path, data: Path | None, tokenizer: str | None, overwrite: bool = False) -> None:
    """Write a fairseq checkpoint if ``dest`` ends in .pt, and else a Transformers folder."""
    if dest.suffix == ".pt":
        to_fairseq(source, dest, overwrite)
    else:
        to_transformers(Path(source), dest, data, tokenizer, overwrite)
