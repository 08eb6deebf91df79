"""``nbmlm convert``: the destination's name decides in which direction."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

from nbmlm_fairseq.checkpoints.convert import to_fairseq, to_transformers
from nbmlm_fairseq.checkpoints.exported import add_cleaning, write_card
from nbmlm_fairseq.classifier import saved
from nbmlm_fairseq.classifier.saved import Classifier
from nbmlm_fairseq.classifier.transformer import Transformer
from nbmlm_fairseq.corpus.exposure import Exposure
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.files import check_outside, new_folder
from nbmlm_fairseq.parts import load_part


def convert(source: str, dest: Path, data: Path | None, tokenizer: str | None, overwrite: bool = False) -> None:
    """Write a fairseq checkpoint if ``dest`` ends in .pt, and else a Transformers folder."""
    if Path(source, saved.NAME).is_file():
        if dest.suffix == ".pt":
            raise NbmlmError(f"{source} is a fitted model, which can become only a Transformers folder. Name a folder.")
        _export(Path(source), dest, overwrite)
    elif dest.suffix == ".pt":
        to_fairseq(source, dest, overwrite)
    else:
        to_transformers(Path(source), dest, data, tokenizer, overwrite)


def _export(model: Path, dest: Path, overwrite: bool) -> None:
    """Write a fitted model for Transformers. Its tuned scale and bias are folded into the transformer's last layer."""
    check_outside([model], dest)
    classifier = Classifier.load(model, load_part)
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
