"""A fitted classifier, and its folder, which holds model.json and a subfolder for each part."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nbmlm_fairseq.classifier.rows import FittedPart, Texts, stack_logits
from nbmlm_fairseq.classifier.scope import Evidence, Scope
from nbmlm_fairseq.corpus.cleaning import Cleaning
from nbmlm_fairseq.errors import NbmlmError, check_format_version, first_line
from nbmlm_fairseq.evaluation.kinds import LabelKind, OneLabel, SeveralLabels, softmax
from nbmlm_fairseq.files import new_folder
from nbmlm_fairseq.ownership import checksum

FORMAT_VERSION = 3  # version 1 has no checksums, no thresholds and no compact table of vectors
NAME = "model.json"
_TEXTS_AT_ONCE = 4096

LoadPart = Callable[[str, Path, dict[str, Any]], FittedPart]  # takes a part's name, its folder, and what its save gave


@dataclass(frozen=True)
class Referral:
    """Which texts go on to the slow parts, once the quick parts have answered.

    A referred text's logits are ``quick_scale`` times those of the quick parts, plus the slow parts' own and ``bias``.
    Any other text keeps the logits of the quick parts.
    """

    parts: Sequence[str]  # the slow ones
    below: float | None  # a text is referred if the quick parts' confidence is below this; None refers every text
    quick_scale: float
    bias: Sequence[float] = (0.0,)

    @classmethod
    def of_record(cls, record: dict[str, Any]) -> Referral:
        fields = dict(record)
        if "part" in fields:  # version 2 could have only one
            fields["parts"] = [fields.pop("part")]
        return cls(**fields)

    def takes(self, quick_logits: np.ndarray) -> np.ndarray:
        """Mark the rows that are referred. Each is judged by its own logits alone."""
        if self.below is None:
            return np.ones(len(quick_logits), bool)
        return softmax(quick_logits).max(axis=1) < self.below


class Answers(NamedTuple):
    probabilities: np.ndarray  # a row for each text
    blank: int  # the number of texts in which no part knew a feature
    in_scope: np.ndarray | None  # a score for each text, from a model that may abstain
    is_in_scope: np.ndarray  # marks the texts that reach the threshold, which are all if there is none


class _Said(NamedTuple):
    """What some parts say of some texts."""

    logits: np.ndarray
    blank: np.ndarray  # marks the texts in which none of the parts knew a feature
    features: dict[str, np.ndarray]  # by the name of each part that has an encoder, and has read all the texts


@dataclass(frozen=True, eq=False)
class Classifier:
    classes: list[str]
    parts: dict[str, FittedPart]
    bias: np.ndarray
    cleaning: Cleaning = field(default_factory=Cleaning)
    about: dict[str, Any] = field(default_factory=dict)  # how it was fitted, and how it scored
    referral: Referral | None = None  # where some of the parts are slow, and are asked after the others
    thresholds: np.ndarray | None = None  # one for each label, where a text may have several
    shift: np.ndarray | None = None  # added to the logits last, in favour of rare classes
    scope: Scope | None = None  # where it may abstain; the encoder then reads every text

    @property
    def kind(self) -> LabelKind:
        return OneLabel(len(self.classes)) if self.thresholds is None else SeveralLabels(self.thresholds)

    @property
    def text_columns(self) -> Sequence[str]:
        """The columns that held the training texts, where they came from a table."""
        return self.about.get("text_columns", ())

    @property
    def id_column(self) -> str | None:
        """The name of the column that ``--id-column`` chose in training."""
        return self.about.get("id_column")

    def probabilities(self, texts: Sequence[str]) -> tuple[np.ndarray, int]:
        """Return one row of probabilities a text, and the number of texts in which no part knew a feature."""
        answers = self.answers(texts)
        return answers.probabilities, answers.blank

    def answers(self, texts: Sequence[str]) -> Answers:
        scope = self.scope
        probabilities = np.empty((len(texts), len(self.classes)))
        in_scope = np.empty(len(texts))
        blank_texts = 0
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            batch = [self.cleaning(text) for text in texts[start : start + _TEXTS_AT_ONCE]]
            rows = slice(start, start + len(batch))
            logits, blank, features = self._said(batch)
            probabilities[rows] = self.kind.probabilities(logits)
            blank_texts += int(blank.sum())
            if scope:
                evidence = Evidence(features=features[scope.part]) if scope.part else Evidence(batch, logits)
                in_scope[rows] = np.where(blank, 0, scope.scores(evidence))
        if scope is None:
            return Answers(probabilities, blank_texts, None, np.ones(len(texts), bool))
        return Answers(probabilities, blank_texts, in_scope, in_scope >= scope.threshold)

    def logits(self, cleaned_texts: Sequence[str]) -> np.ndarray:
        return self._said(cleaned_texts).logits if cleaned_texts else np.empty((0, len(self.classes)))

    def factors(self, cleaned_texts: Sequence[str]) -> dict[str, np.ndarray]:
        """Return what each part's logits are multiplied by in each text's. It is zero where the part has no say."""
        referral = self.referral
        if referral is None:
            return {name: np.ones(len(cleaned_texts)) for name in self.parts}
        is_referred = referral.takes(self._summed(self.quick_parts, cleaned_texts).logits + self.bias)
        of_quick_parts = np.where(is_referred, referral.quick_scale, 1.0)
        return {name: 1.0 * is_referred if name in referral.parts else of_quick_parts for name in self.parts}

    @property
    def quick_parts(self) -> dict[str, FittedPart]:
        return {name: part for name, part in self.parts.items() if not (self.referral and name in self.referral.parts)}

    def _said(self, texts: Sequence[str]) -> _Said:
        """Return what the whole says of cleaned texts."""
        referral = self.referral
        logits, blank, features = self._summed(self.quick_parts, texts)
        logits += self.bias
        if referral:
            rows = np.flatnonzero(referral.takes(logits)).tolist()
            slow = self._summed(referral.parts, [texts[row] for row in rows])
            logits[rows] = referral.quick_scale * logits[rows] + slow.logits + referral.bias
            blank[rows] = slow.blank & blank[rows] if self.quick_parts else slow.blank
            if referral.below is None:
                features |= slow.features
        return _Said(logits if self.shift is None else logits + self.shift, blank, features)

    def _summed(self, parts: Collection[str], texts: Sequence[str]) -> _Said:
        documents = Texts.numbered(texts)
        ids = documents.ids
        by_part = [self.parts[name](documents).in_order_of(ids) for name in parts]
        logits = stack_logits(by_part, ids).sum(axis=0) if parts else np.zeros((len(texts), len(self.classes)))
        blanks = [rows.blank for rows in by_part if rows.blank is not None]
        features = {rows.name: rows.features for rows in by_part if rows.features is not None}
        return _Said(logits, np.all(blanks, axis=0) if blanks else np.zeros(len(texts), bool), features)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Return the document vectors if there are any, and else those of the first part that has ``embed``."""
        for part in (self.parts.get("dv"), *self.parts.values()):
            if embed := getattr(part, "embed", None):
                return embed([self.cleaning(text) for text in texts])
        raise NbmlmError(
            f"A {'+'.join(self.parts)} model has no vectors. Fit one with --method dv, sentence, cloze or nb-mlm."
        )

    def save(self, path: Path, overwrite: bool) -> None:
        with new_folder(path, overwrite, NAME) as folder:
            saved_parts = {}
            for name, part in self.parts.items():
                (folder / name).mkdir()
                saved_parts[name] = part.save(folder / name)
            saved_scope = self.scope.save(folder) if self.scope else None
            fields = {
                "format_version": FORMAT_VERSION,
                "classes": self.classes,
                "parts": saved_parts,
                "bias": self.bias.tolist(),
                "cleaning": asdict(self.cleaning),
                "about": self.about,
                "checksums": _checksums_of(folder),
            }
            if saved_scope:
                fields["scope"] = saved_scope
            if self.referral:
                fields["referral"] = asdict(self.referral)
            if self.thresholds is not None:
                fields["thresholds"] = self.thresholds.tolist()
            if self.shift is not None:
                fields["shift"] = self.shift.tolist()
            (folder / NAME).write_text(json.dumps(fields, indent=2, default=np.generic.item) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, folder: Path, load_part: LoadPart) -> Classifier:
        if not (folder / NAME).is_file():
            cause = f"it has no {NAME}" if folder.exists() else "no such folder"
            raise NbmlmError(f"{folder}: {cause}. Give a model from `nbmlm fit`.")
        try:
            fields = json.loads((folder / NAME).read_bytes())
            check_format_version(fields["format_version"], FORMAT_VERSION, folder / NAME)
            _check_files(folder, fields.get("checksums", {}))
            parts = {name: load_part(name, folder / name, saved) for name, saved in fields["parts"].items()}
            cleaning = Cleaning(**fields["cleaning"])
            referral = Referral.of_record(fields["referral"]) if "referral" in fields else None
            thresholds = np.array(fields["thresholds"]) if "thresholds" in fields else None
            shift = np.array(fields["shift"]) if "shift" in fields else None
            scope = Scope.load(folder, fields["scope"]) if "scope" in fields else None
            bias = np.array(fields["bias"])
            return cls(fields["classes"], parts, bias, cleaning, fields["about"], referral, thresholds, shift, scope)
        except NbmlmError:
            raise
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise NbmlmError(f"{folder} is damaged ({first_line(error)}). Copy the whole folder again.") from None


def _checksums_of(folder: Path) -> dict[str, str]:
    """Return the CRC-32 of every file below the folder, by its path from there."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): checksum(path) for path in files}


def _check_files(folder: Path, checksums: Mapping[str, str]) -> None:
    """Find a damaged file, which could otherwise load without complaint and give wrong answers."""
    for name, expected in checksums.items():
        path = folder / name
        if not path.is_file():
            raise NbmlmError(f"{folder} is damaged: it has no {name}. Copy the whole folder again.")
        if checksum(path) != expected:
            raise NbmlmError(
                f"{folder} is damaged: {name} has changed since it was saved. Copy the whole folder again."
            )
