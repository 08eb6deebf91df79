"""Reading checkpoints without running their code, and the notes that ours carry. Needs torch, not fairseq."""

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

from nbmlm_fairseq.datadir.manifest import SUBWORDS, Manifest
from nbmlm_fairseq.encoders import roberta
from nbmlm_fairseq.errors import NbmlmError, check_format_version
from nbmlm_fairseq.tokens.vocabulary import Specials, Vocabulary

FORMAT_VERSION = 1
_KEY = "nbmlm"  # in fairseq's task_state


class _OldMeter:
    """Stands in for the meters in checkpoints of 2019, such as the official RoBERTa. fairseq no longer reads them."""


def allow_fairseq_classes() -> None:
    meters = [
        (_OldMeter, f"{module}.{name}Meter")
        for module in ("fairseq.meters", "fairseq.logging.meters")
        for name in ("Average", "Time", "Stopwatch")
    ]
    torch.serialization.add_safe_globals([Namespace, *meters])


@dataclass(frozen=True)
class Notes:
    """What it takes to use a checkpoint without its data directory."""

    features: str  # as in the manifest
    dictionary_hash: str
    dictionary_size: int
    classes: list[str] = field(default_factory=list)
    test_texts_seen: bool = False
    cleaning: dict[str, bool] = field(default_factory=dict)  # what preprocess did to each text
    symbols: list[str] | None = None
    special_ids: dict[str, Any] | None = None
    encoder_config: dict[str, Any] | None = None  # of a Transformers encoder, or the settings of document vectors
    classifier_window: int | None = None  # set by fine-tuning alone
    tokenizer: dict[str, bytes] = field(default_factory=dict)  # the files of tokenizer/

    @classmethod
    def of_subwords(
        cls, vocabulary: Vocabulary, tokenizer: dict[str, bytes], manifest: Manifest | None = None
    ) -> Notes:
        return cls(
            SUBWORDS,
            vocabulary.hash,
            len(vocabulary),
            manifest.classes if manifest else [],
            cleaning=manifest.settings["cleaning"] if manifest else {},
            symbols=list(vocabulary.symbols),
            special_ids=vocabulary.specials.to_dict(),
            tokenizer=tokenizer,
        )

    def to_task_state(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "tokenizer"}
        files = {name: _to_tensor(content) for name, content in self.tokenizer.items()}
        notes = _to_tensor(json.dumps(fields).encode())
        return {_KEY: {"format_version": FORMAT_VERSION, "notes": notes, "tokenizer": files}}

    @classmethod
    def from_task_state(cls, state: dict[str, Any] | None, source: object) -> Notes | None:
        if not state or _KEY not in state:
            return None
        check_format_version(state[_KEY]["format_version"], FORMAT_VERSION, source)
        files = {name: tensor.numpy().tobytes() for name, tensor in state[_KEY]["tokenizer"].items()}
        return cls(**json.loads(state[_KEY]["notes"].numpy().tobytes()), tokenizer=files)

    def vocabulary(self, name: str) -> Vocabulary:
        assert self.symbols and self.special_ids
        return Vocabulary(self.symbols, Specials(**self.special_ids), name)

    @contextmanager
    def tokenizer_folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            for name, content in self.tokenizer.items():
                Path(folder, Path(name).name).write_bytes(content)
            yield Path(folder)


def files_of(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in sorted(folder.glob("*")) if path.is_file()}


def _to_tensor(content: bytes) -> torch.Tensor:
    return torch.from_numpy(np.frombuffer(content, np.uint8).copy())


def _is_old_format(path: Path) -> bool:
    with open(path, "rb") as file:
        return torch.serialization.MAGIC_NUMBER.to_bytes(10, "little") in file.read(32)


class Checkpoint:
    """Tensors are mapped, not read, so opening one to look at it is cheap."""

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
            unsafe = re.search(r"GLOBAL (\S+)", str(error)) if isinstance(error, pickle.UnpicklingError) else None
            if unsafe:
                raise NbmlmError(
                    f"{path} holds a {unsafe[1]}, and loading that could run code. Save it again with weights alone."
                ) from None
            if "not in the zipfile format" in str(error) and _is_old_format(self.path):
                raise NbmlmError(
                    f"{path} is in torch's format from before 1.6, which torch {torch.__version__} cannot load safely. "
                    "Use torch 2.13 or, for the official RoBERTa, `nbmlm convert FacebookAI/roberta-base roberta.pt`."
                ) from None
            raise NbmlmError(f"{path} is not a fairseq checkpoint, or was cut short. Check the file.") from None

    @cached_property
    def notes(self) -> Notes | None:
        """None for a checkpoint from stock fairseq."""
        return Notes.from_task_state(self.state.get("task_state"), self.path)

    @property
    def model_options(self) -> dict[str, Any]:
        options = (self.state.get("cfg") or {}).get("model") or self.state.get("args") or {}
        return vars(options) if isinstance(options, Namespace) else dict(options)

    def check_dictionary(self, vocabulary: Vocabulary) -> None:
        what = f"The checkpoint {self.path}"
        if self.notes:
            vocabulary.check(what, self.notes.dictionary_hash, self.notes.dictionary_size)
        elif (tokens := roberta.current_names(self.weights).get(roberta.TOKENS)) is not None:
            vocabulary.check(what, None, len(tokens))
