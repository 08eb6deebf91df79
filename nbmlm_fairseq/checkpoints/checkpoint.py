"""Reads a fairseq checkpoint without running any code that it holds."""

from __future__ import annotations

import pickle
import re
import zipfile
from argparse import Namespace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from nbmlm_fairseq.checkpoints.notes import Notes
from nbmlm_fairseq.encoders import roberta
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.vocabulary import Vocabulary


class _OldMeter:
    """Stands in for the meters in checkpoints of 2019, such as the official RoBERTa. fairseq no longer reads them."""


def allow_fairseq_classes() -> None:
    """Let torch load, under ``weights_only``, the harmless classes that fairseq's checkpoints hold."""
    allowed: list[Any] = [Namespace]
    for module in ("fairseq.meters", "fairseq.logging.meters"):
        for meter in ("AverageMeter", "TimeMeter", "StopwatchMeter"):
            allowed.append((_OldMeter, f"{module}.{meter}"))
    torch.serialization.add_safe_globals(allowed)


class Checkpoint:
    """A checkpoint file. Its tensors are mapped rather than read, so it is cheap to open one just to look at it."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        if not self.path.is_file():
            cause = "it is a folder" if self.path.is_dir() else "no such file"
            raise NbmlmError(f"{path}: {cause}. Give a fairseq checkpoint, such as checkpoints/checkpoint_last.pt.")
        allow_fairseq_classes()
        try:
            self.state = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
            self.weights: dict[str, torch.Tensor] = self.state["model"]
        except Exception as error:  # torch raises many kinds for a damaged file
            raise NbmlmError(_why_unreadable(path, error)) from None

    @cached_property
    def notes(self) -> Notes | None:
        """Our notes, which a checkpoint from stock fairseq lacks."""
        return Notes.from_task_state(self.state.get("task_state"), self.path)

    @property
    def saved_config(self) -> dict[str, Any]:
        """The whole config of the run that saved it. This is empty in an old checkpoint, which has ``args`` instead."""
        return self.state.get("cfg") or {}

    @property
    def model_options(self) -> dict[str, Any]:
        options = self.saved_config.get("model") or self.state.get("args") or {}
        return vars(options) if isinstance(options, Namespace) else dict(options)

    def check_dictionary(self, vocabulary: Vocabulary) -> None:
        """Refuse a checkpoint of another dictionary. Without our notes, only the sizes can be compared."""
        what = f"The checkpoint {self.path}"
        if self.notes:
            vocabulary.check(what, self.notes.dictionary_hash, self.notes.dictionary_size)
            return
        embeddings = roberta.current_names(self.weights).get(roberta.TOKENS)
        if embeddings is not None:
            vocabulary.check(what, None, len(embeddings))


def _why_unreadable(path: str | Path, error: Exception) -> str:
    """Return our message for an error of ``torch.load``."""
    refused = re.search(r"GLOBAL (?P<name>\S+)", str(error))
    if refused and isinstance(error, pickle.UnpicklingError):
        return f"{path} holds a {refused['name']}, and loading that could run code. Save it again with weights alone."
    if "not in the zipfile format" in str(error) and _is_old_format(path):
        return (
            f"{path} is in torch's format from before 1.6, which torch {torch.__version__} cannot load safely. "
            "Use torch 2.13 or, for the official RoBERTa, `nbmlm convert FacebookAI/roberta-base roberta.pt`."
        )
    return f"{path} is not a fairseq checkpoint, or was cut short. Check the file."


def _is_old_format(path: str | Path) -> bool:
    """Return whether the file begins as torch's old format does, with a pickle of its magic number."""
    magic_number = torch.serialization.MAGIC_NUMBER.to_bytes(10, "little")
    with open(path, "rb") as file:
        return magic_number in file.read(32)
