"""Reads a fairseq checkpoint without running any code that it holds.

Ours carry notes, so that they can be used without their data directory. The notes stand in fairseq's ``task_state``,
as tensors of bytes, which torch loads under ``weights_only``.
"""

from __future__ import annotations

import json
import pickle
import re
import tempfile
import zipfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nbmlm_fairseq.checkpoints import roberta
from nbmlm_fairseq.datadir.manifest import SUBWORDS, Manifest
from nbmlm_fairseq.errors import NbmlmError, check_format_version
from nbmlm_fairseq.tokens.vocabulary import Specials, Vocabulary

FORMAT_VERSION = 3
_KEY = "nbmlm"  # in task_state


@dataclass(frozen=True)
class Notes:
    features: str  # subwords or n-grams, as in the manifest
    dictionary_hash: str
    dictionary_size: int
    classes: list[str] = field(default_factory=list)
    test_texts_seen: bool = False  # by this run, or by any run that its weights come from
    cleaning: dict[str, bool] = field(default_factory=dict)  # what preprocess did to each text
    symbols: list[str] | None = None  # this and the next field are for subwords alone
    special_ids: dict[str, Any] | None = None
    encoder_config: dict[str, Any] | None = None  # an hf_encoder's config, or the settings of document vectors
    classifier_window: int | None = None  # only a fine-tuned checkpoint has it
    tokenizer: dict[str, bytes] = field(default_factory=dict)  # the files of the folder tokenizer/, by name
    history: dict[str, Any] = field(default_factory=dict)  # how the weights came about, for a model card
    thresholds: list[float] | None = None  # of a classifier that gives a text several labels
    inputs: dict[str, Any] | None = None  # digests of what the run learns from, which a resumed run must match

    @classmethod
    def of_subwords(
        cls, vocabulary: Vocabulary, tokenizer: dict[str, bytes], manifest: Manifest | None = None
    ) -> Notes:
        """Return the notes of a transformer. Without a manifest, they name no classes and no cleaning."""
        return cls(
            features=SUBWORDS,
            dictionary_hash=vocabulary.hash,
            dictionary_size=len(vocabulary),
            classes=manifest.classes if manifest else [],
            cleaning=manifest.settings["cleaning"] if manifest else {},
            symbols=list(vocabulary.symbols),
            special_ids=vocabulary.specials.to_dict(),
            tokenizer=tokenizer,
        )

    def to_task_state(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name not in ("tokenizer", "history")}
        stored = {
            "format_version": FORMAT_VERSION,
            "notes": _to_tensor(json.dumps(fields).encode()),
            "history": _to_tensor(json.dumps(self.history).encode()),
            "tokenizer": {name: _to_tensor(content) for name, content in self.tokenizer.items()},
        }
        return {_KEY: stored}

    @classmethod
    def from_task_state(cls, state: dict[str, Any] | None, source: object) -> Notes | None:
        """Return the notes in a ``task_state``, or None if it has none. ``source`` names the checkpoint in errors."""
        if not state or _KEY not in state:
            return None
        stored = state[_KEY]
        check_format_version(stored["format_version"], FORMAT_VERSION, source)
        fields = json.loads(_to_bytes(stored["notes"]))
        tokenizer = {name: _to_bytes(tensor) for name, tensor in stored["tokenizer"].items()}
        history = json.loads(_to_bytes(stored["history"])) if "history" in stored else {}
        return cls(**fields, tokenizer=tokenizer, history=history)

    def vocabulary(self, name: str) -> Vocabulary:
        """Return a transformer's vocabulary. Errors will call it ``name``."""
        assert self.symbols and self.special_ids
        return Vocabulary(self.symbols, Specials(**self.special_ids), name)

    @contextmanager
    def tokenizer_folder(self) -> Iterator[Path]:
        """Yield a temporary folder with the tokenizer's files."""
        with tempfile.TemporaryDirectory() as folder:
            for name, content in self.tokenizer.items():
                base_name = Path(name).name  # a checkpoint must not be able to write outside the folder
                Path(folder, base_name).write_bytes(content)
            yield Path(folder)


def files_of(folder: Path) -> dict[str, bytes]:
    """Return a folder's files by name, as ``Notes.tokenizer`` holds them. A missing folder has none."""
    return {path.name: path.read_bytes() for path in sorted(folder.glob("*")) if path.is_file()}


def _to_tensor(content: bytes) -> torch.Tensor:
    return torch.from_numpy(np.frombuffer(content, np.uint8).copy())


def _to_bytes(tensor: torch.Tensor) -> bytes:
    return tensor.numpy().tobytes()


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
