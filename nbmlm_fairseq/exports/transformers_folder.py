"""Writes a classifier as a folder of Transformers, or of the sentence-transformers library with its head beside."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

from nbmlm_fairseq.checkpoints.exported import add_cleaning, write_card
from nbmlm_fairseq.classifier.encoder import OnnxEncoder
from nbmlm_fairseq.corpus.exposure import Exposure
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.exports.folded import Folded


def write_folder(folded: Folded, folder: Path) -> None:
    classifier = folded.classifier
    if classifier.scope:
        raise NbmlmError("This model may abstain, and a Transformers folder cannot. Export it with --onnx.")
    encoder: Any = folded.encoder.under_torch if isinstance(folded.encoder, OnnxEncoder) else folded.encoder
    config = encoder.model.config
    config.nbmlm_cleaning = asdict(classifier.cleaning)
    config.nbmlm_history = getattr(config, "nbmlm_history", {})
    if exposure := Exposure.recorded_in(classifier.about):  # the fit's stages were not given the test split
        config.nbmlm_history |= exposure.as_record()
    if "dev" not in classifier.about and (names := classifier.about.get("names")):  # its stages took guesses for labels
        config.nbmlm_history["finetuning"] = {
            "train": names["true_labels"],
            "dev": 0,
            "taught": names["model_labelled"],
        }
    if classifier.thresholds is not None:
        config.problem_type = "multi_label_classification"
        config.nbmlm_thresholds = classifier.thresholds.tolist()
    encoder.save_with_head(folder, folded.head)
    add_cleaning(folder, classifier.cleaning)
    write_card(folder, config.nbmlm_history, classifier.classes, _scores(classifier.about))


def _scores(about: dict[str, Any]) -> dict[str, float]:
    scores = {}
    dev = next(reversed(about.get("dev", {}).values()), None)  # the whole comes last
    for split, own in (("dev", dev), ("test", about.get("test"))):
        if own:
            scores[f"{split} accuracy, on {own['n']:,} documents"] = 100 * own["accuracy"]
            scores[f"{split} macro-F1"] = 100 * own["macro_f1"]
    return scores
