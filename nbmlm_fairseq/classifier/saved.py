"""A fitted classifier, and its folder, which holds model.json and a subfolder for each part."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from nbmlm_fairseq.classifiers.checksums import check_files, checksums_of
from nbmlm_fairseq.classifiers.examples import Texts
from nbmlm_fairseq.classifiers.join import stack_logits
from nbmlm_fairseq.classifiers.part import FittedPart
from nbmlm_fairseq.classifiers.referral import Referral
from nbmlm_fairseq.classifiers.registry import PARTS
from nbmlm_fairseq.corpus.cleaning import Cleaning
from nbmlm_fairseq.errors import NbmlmError, check_format_version, first_line
from nbmlm_fairseq.files import new_folder

FORMAT_VERSION = 3  # version 1 has no checksums, no thresholds and no compact table of vectors
NAME = "model.json"
_TEXTS_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class Classifier:
    classes: list[str]
    parts: dict[str, FittedPart]
    bias: np.ndarray
    cleaning: Cleaning = field(default_factory=Cleaning)
    about: dict[str, Any] = field(default_factory=dict)  # how it was fitted, and how it scored
    referral: Referral | None = None  # where one of the parts is slow, and is asked after the others
    thresholds: np.ndarray | None = None  # one for each label, where a text may have several
    shift: np.ndarray | None = None  # added to the logits last, in favour of rare classes

    @property
    def text_columns(self) -> Sequence[str]:
        """The columns that held the training texts, where they came from a table."""
        return self.about.get("text_columns", ())

    def probabilities(self, texts: Sequence[str]) -> tuple[np.ndarray, int]:
        """Return one row of probabilities a text, and the number of texts in which no part knew a feature."""
        probabilities = np.empty((len(texts), len(self.classes)))
        blank_texts = 0
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            batch = [self.cleaning(text) for text in texts[start : start + _TEXTS_AT_ONCE]]
            logits, blank = self._logits(batch)
            probabilities[start : start + len(batch)] = self.as_probabilities(logits)
            blank_texts += int(blank.sum())
        return probabilities, blank_texts

    def as_probabilities(self, logits: np.ndarray) -> np.ndarray:
        return softmax(logits, axis=1) if self.thresholds is None else expit(logits)

    def decision(self, cleaned_text: str) -> tuple[np.ndarray, list[tuple[FittedPart, float]]]:
        """Return one text's logits, and each part that had a say in them, with the factor of its own logits."""
        (logits,), _ = self._logits([cleaned_text])
        deciders = [(part, 1.0) for part in self._quick_parts]
        referral = self.referral
        if referral and referral.takes(self._summed(self._quick_parts, [cleaned_text])[0] + self.bias)[0]:
            deciders = [(part, referral.quick_scale) for part in self._quick_parts]
            deciders.append((self.parts[referral.part], 1.0))
        return logits, deciders

    @property
    def _quick_parts(self) -> list[FittedPart]:
        return [part for name, part in self.parts.items() if not (self.referral and name == self.referral.part)]

    def _logits(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the logits of cleaned texts, and a mask of those in which no part knew a feature."""
        referral = self.referral
        logits, blank = self._summed(self._quick_parts, texts)
        logits += self.bias
        if referral:
            rows = np.flatnonzero(referral.takes(logits)).tolist()
            slow_logits, slow_blank = self._summed([self.parts[referral.part]], [texts[row] for row in rows])
            logits[rows] = referral.quick_scale * logits[rows] + slow_logits
            blank[rows] = slow_blank & blank[rows] if self._quick_parts else slow_blank
        return logits if self.shift is None else logits + self.shift, blank

    def _summed(self, parts: Sequence[FittedPart], texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        ids = [str(row) for row in range(len(texts))]
        by_part = [part(Texts(ids, texts)).in_order_of(ids) for part in parts]
        logits = stack_logits(by_part, ids).sum(axis=0) if parts else np.zeros((len(texts), len(self.classes)))
        blanks = [rows.blank for rows in by_part if rows.blank is not None]
        return logits, np.all(blanks, axis=0) if blanks else np.zeros(len(texts), bool)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Return the document vectors if there are any, and else those of the first part that has ``embed``."""
        for part in (self.parts.get("dv"), *self.parts.values()):
            if embed := getattr(part, "embed", None):
                return embed([self.cleaning(text) for text in texts])
        raise NbmlmError(
            f"A {'+'.join(self.parts)} model has no vectors. Fit one with --method dv, sentence or nb-mlm."
        )

    def save(self, path: Path, overwrite: bool) -> None:
        with new_folder(path, overwrite, NAME) as folder:
            saved_parts = {}
            for name, part in self.parts.items():
                (folder / name).mkdir()
                saved_parts[name] = part.save(folder / name)
            fields = {
                "format_version": FORMAT_VERSION,
                "classes": self.classes,
                "parts": saved_parts,
                "bias": self.bias.tolist(),
                "cleaning": asdict(self.cleaning),
                "about": self.about,
                "checksums": checksums_of(folder),
            }
            if self.referral:
                fields["referral"] = asdict(self.referral)
            if self.thresholds is not None:
                fields["thresholds"] = self.thresholds.tolist()
            if self.shift is not None:
                fields["shift"] = self.shift.tolist()
            (folder / NAME).write_text(json.dumps(fields, indent=2, default=np.generic.item) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Classifier:
        if not (folder / NAME).is_file():
            cause = f"it has no {NAME}" if folder.exists() else "no such folder"
            raise NbmlmError(f"{folder}: {cause}. Give a model from `nbmlm fit`.")
        try:
            fields = json.loads((folder / NAME).read_bytes())
            check_format_version(fields["format_version"], FORMAT_VERSION, folder / NAME)
            check_files(folder, fields.get("checksums", {}))
            parts = {name: _load_part(folder, name, saved) for name, saved in fields["parts"].items()}
            cleaning = Cleaning(**fields["cleaning"])
            referral = Referral(**fields["referral"]) if "referral" in fields else None
            thresholds = np.array(fields["thresholds"]) if "thresholds" in fields else None
            shift = np.array(fields["shift"]) if "shift" in fields else None
            bias = np.array(fields["bias"])
            return cls(fields["classes"], parts, bias, cleaning, fields["about"], referral, thresholds, shift)
        except NbmlmError:
            raise
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise NbmlmError(f"{folder} is damaged ({first_line(error)}). Copy the whole folder again.") from None


def _load_part(folder: Path, name: str, saved: dict[str, Any]) -> FittedPart:
    if name not in PARTS:
        raise NbmlmError(f"{folder} has the part {name!r}, which this release does not know. Upgrade nbmlm.")
    return PARTS[name].load(folder / name, saved)
