"""Turns a fitted model into a Transformers folder that gives the same probabilities."""

from __future__ import annotations

import logging
from dataclasses import asdict
from pathlib import Path

from nbmlm_fairseq.checkpoints.card import write_card
from nbmlm_fairseq.classifiers.saved import Classifier
from nbmlm_fairseq.classifiers.transformer import Transformer
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.files import check_outside, new_folder

log = logging.getLogger(__name__)


def export(model: Path, dest: Path, overwrite: bool) -> None:
    """The tuned scale and bias, which lie outside the model's transformer, are folded into its last layer."""
    check_outside([model], dest)
    classifier = Classifier.load(model)
    part, *others = classifier.parts.values()
    if others or not isinstance(part, Transformer):
        raise NbmlmError(
            f"{model} is a {'+'.join(classifier.parts)} model, and no Transformers folder can give its answers. Only a "
            "model from `nbmlm fit --method nb-mlm` can be exported. Serve this one with TextClassifier.load."
        )
    cleaning = asdict(classifier.cleaning)
    if steps := [f"--{name.replace('_', '-')}" for name, is_on in cleaning.items() if is_on]:
        log.warning(
            "This model was fitted with %s. Transformers' pipeline does not clean texts so", " and ".join(steps)
        )

    scores = {}
    dev = list(classifier.about["dev"].values())[-1]
    for split, own in (("dev", dev), ("test", classifier.about.get("test"))):
        if own:
            scores[f"{split} accuracy, on {own['n']:,} documents"] = 100 * own["accuracy"]
            scores[f"{split} macro-F1"] = 100 * own["macro_f1"]
    config = part.encoder.config
    config.nbmlm_cleaning = cleaning
    if classifier.thresholds is not None:
        config.nbmlm_thresholds = classifier.thresholds.tolist()
    with new_folder(dest, overwrite, "config.json") as folder:
        part.encoder.save_with_head(folder, part.scale, classifier.bias)
        write_card(folder, getattr(config, "nbmlm_history", {}), classifier.classes, scores)
