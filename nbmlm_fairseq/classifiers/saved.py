"""A fitted classifier, and its folder: model.json, and a subfolder for each part."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from nbmlm_fairseq.classifiers.bag import Bag
from nbmlm_fairseq.classifiers.blocks import Scorer, join
from nbmlm_fairseq.classifiers.examples import Texts
from nbmlm_fairseq.classifiers.transformer import Transformer
from nbmlm_fairseq.classifiers.vectors import Vectors
from nbmlm_fairseq.corpus.cleaning import Cleaning
from nbmlm_fairseq.errors import NbmlmError, check_format_version, first_line
from nbmlm_fairseq.files import new_folder

FORMAT_VERSION = 1
NAME = "model.json"
SCORERS: dict[str, Any] = {"nb-mlm": Transformer, "dv": Vectors, "bon": Bag}
_TEXTS_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class Classifier:
    classes: list[str]
    parts: dict[str, Scorer]
    bias: np.ndarray
    cleaning: Cleaning = field(default_factory=Cleaning)
    about: dict[str, Any] = field(default_factory=dict)  # how it was fitted, and how it scored

    def probabilities(self, texts: Sequence[str]) -> tuple[np.ndarray, int]:
        """One row a text, and the number of texts in which no part knew a feature."""
        result, blank = np.empty((len(texts), len(self.classes))), 0
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            batch = list(map(self.cleaning, texts[start : start + _TEXTS_AT_ONCE]))
            ids = list(map(str, range(len(batch))))
            blocks = [part(Texts(ids, batch)).in_order_of(ids) for part in self.parts.values()]
            result[start : start + len(batch)] = softmax(join(blocks, ids).sum(axis=0) + self.bias, axis=1)
            blank += int(np.all([block.blank for block in blocks if block.blank is not None], axis=0).sum())
        return result, blank

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """The document vectors if there are any, else the transformer's features."""
        part = self.parts.get("dv") or self.parts.get("nb-mlm")
        if not isinstance(part, Vectors | Transformer):
            raise NbmlmError("A bon model has no vectors. Fit one with --method dv or nb-mlm.")
        return part.embed(list(map(self.cleaning, texts)))

    def save(self, path: Path, overwrite: bool) -> None:
        with new_folder(path, overwrite, NAME) as folder:
            entries = {}
            for name, part in self.parts.items():
                (folder / name).mkdir()
                entries[name] = part.save(folder / name)
            fields = {"format_version": FORMAT_VERSION, "classes": self.classes, "parts": entries}
            fields |= {"bias": self.bias.tolist(), "cleaning": asdict(self.cleaning), "about": self.about}
            (folder / NAME).write_text(json.dumps(fields, indent=2, default=np.generic.item) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Classifier:
        if not (folder / NAME).is_file():
            cause = f"it has no {NAME}" if folder.exists() else "no such folder"
            raise NbmlmError(f"{folder}: {cause}. Give a model from `nbmlm fit`.")
        try:
            fields = json.loads((folder / NAME).read_bytes())
            check_format_version(fields["format_version"], FORMAT_VERSION, folder / NAME)
            parts = {name: SCORERS[name].load(folder / name, entry) for name, entry in fields["parts"].items()}
            return cls(
                fields["classes"], parts, np.array(fields["bias"]), Cleaning(**fields["cleaning"]), fields["about"]
            )
        except NbmlmError:
            raise
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise NbmlmError(f"{folder} is damaged ({first_line(error)}). Copy the whole folder again.") from None
