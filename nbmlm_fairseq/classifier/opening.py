"""Opens whatever a user gives as MODEL: a saved classifier, a fine-tuned checkpoint, or its Transformers folder."""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.classifier import saved, sentence, transformer, with_torch
from nbmlm_fairseq.classifier.saved import Classifier, LoadPart
from nbmlm_fairseq.corpus.cleaning import Cleaning
from nbmlm_fairseq.corpus.reader import locate
from nbmlm_fairseq.encoders.folder import HEAD_FILE
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.evaluation.thresholds import USUAL


def open_classifier(path: Path, load_part: LoadPart, data: Path | None = None) -> Classifier:
    """Open a model of any kind. ``data`` is the data directory of a checkpoint that does not carry its dictionary."""
    is_transformers_folder = (path / "config.json").exists() and not (path / saved.NAME).exists()
    if not (path.is_file() or is_transformers_folder):
        return Classifier.load(path, load_part)
    with with_torch.as_folder(path, data) as folder:
        if (folder / HEAD_FILE).exists():  # fine-tuned with --pooling own or --template
            part = sentence.load(folder, {})
            return _of_one_part(part.name, part)
        return _of_one_part("nb-mlm", transformer.load(folder, {}))


def _of_one_part(name: str, part: sentence.Sentences | transformer.Transformer) -> Classifier:
    """Wrap a fine-tuned model. Its Transformers config says how its texts were cleaned, and what it answers."""
    classes, notes = part.head.classes, part.encoder.notes
    thresholds = None
    if notes.get("problem_type") == "multi_label_classification":
        thresholds = np.array(notes.get("nbmlm_thresholds", [USUAL] * len(classes)))
    cleaning = Cleaning(**notes.get("nbmlm_cleaning", {}))
    return Classifier(classes, {name: part}, np.zeros(len(classes)), cleaning, thresholds=thresholds)


def open_transformer(path: Path, data: Path | None = None) -> Any:
    """Open a fine-tuned checkpoint, or the Transformers folder that one was converted to, as an EncoderClassifier."""
    with with_torch.as_folder(path, data) as folder:
        return with_torch.open_folder(folder)


def check_model_arguments(model: Path, source: str, out: Path | None) -> None:
    """Refuse a model and a source that are given in the wrong order, and an output that would replace the source."""
    path = locate(source)
    is_checkpoint = path.suffix == ".pt" and zipfile.is_zipfile(path)
    if is_checkpoint or (path / saved.NAME).exists():
        raise NbmlmError(f"{source} is a model, and {model} should be. Give the model first, then the texts.")
    if out and out.resolve() == path.resolve():
        raise NbmlmError(f"--out {out} would replace the texts. Choose another name.")
