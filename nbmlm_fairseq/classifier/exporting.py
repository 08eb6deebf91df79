"""Turns a fitted model into a Transformers folder that gives the same probabilities."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

from nbmlm_fairseq.checkpoints.exported import add_cleaning, write_card
from nbmlm_fairseq.classifier.saved import Classifier
from nbmlm_fairseq.classifier.transformer import Transformer
from nbmlm_fairseq.corpus.exposure import Exposure
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.files import check_outside, new_folder


def export(classifier: Classifier, model: Path, dest: Path, overwrite: bool) -> None:
    """Export what was loaded from ``model``. Its tuned scale and bias are folded into the transformer's last layer."""
    check_outside([model], dest)
    part, *others = classifier.parts.values()
    if others or not isinstance(part, Transformer):
        raise NbmlmError(
            f"{model} is a {'+'.join(classifier.parts)} model, and no Transformers folder can give its answers. Only a "
            "model from `nbmlm fit --method nb-mlm` can be exported. Serve this one with TextClassifier.load."
        )

    scores = {}
    dev = list(classifier.about["dev"].values())[-1]
    for split, own in (("dev", dev), ("test", classifier.about.get("test"))):
        if own:
            scores[f"{split} accuracy, on {own['n']:,} documents"] = 100 * own["accuracy"]
            scores[f"{split} macro-F1"] = 100 * own["macro_f1"]
    config = part.encoder.config
    config.nbmlm_cleaning = asdict(classifier.cleaning)
    config.nbmlm_history = part.history
    if exposure := Exposure.recorded_in(classifier.about):  # the fit's stages were not given the test split
        config.nbmlm_history |= exposure.as_record()
    bias = classifier.bias if classifier.shift is None else classifier.bias + classifier.shift
    if part.neutral is not None:
        config.nbmlm_neutral_logits = (part.scale * part.neutral + bias).tolist()
    if classifier.thresholds is not None:
        config.nbmlm_thresholds = classifier.thresholds.tolist()
    with new_folder(dest, overwrite, "config.json") as folder:
        part.encoder.save_with_head(folder, part.scale, bias)
        add_cleaning(folder, classifier.cleaning)
        write_card(folder, config.nbmlm_history, classifier.classes, scores)
