"""The parts of a classifier, and their registry. To add one, write a module here and give it an entry in ``PARTS``.

A part's module defines ``plan(context) -> PartPlan``, whose types are in ``base.py``. Its ``load(folder, saved)`` reads
back what the fitted part's ``save`` wrote and returned. This file imports nothing heavy, as ``nbmlm --help`` reads it.
"""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from nbmlm_fairseq.errors import NbmlmError, needing_packages


@dataclass(frozen=True)
class PartEntry:
    module: str  # below the package
    summary: str  # for --help
    loader: str = ""  # another module that has its ``load``, so that predicting imports nothing that trains
    needs_dev_split: bool = False  # it cannot be trained for each of five folds, so the whole fit uses one dev split
    uses_unlabeled: bool = False  # it trains on plain texts: those of --unlabeled, and test texts if --adapt-on says so
    uses_weights: bool = False  # Naive Bayes weights steer it, so a teacher for the weights alone changes it
    needs_fairseq: bool = False
    takes_encoder: bool = False  # it uses --encoder
    is_slow: bool = False  # it is tuned after the quick parts, and may read only what they are unsure of

    @property
    def has_encoder(self) -> bool:
        return self.takes_encoder or self.is_slow

    def plan(self, context: Any) -> Any:
        return import_module(f"nbmlm_fairseq.{self.module}").plan(context)


# The key is the part's name in --method, and its folder in a saved model. Parts make their features in this order.
PARTS = {
    "nb-mlm": PartEntry(
        "parts.transformer",
        "a transformer, adapted to your texts and fine-tuned; it needs fairseq, and wants a GPU",
        loader="classifier.transformer",
        needs_dev_split=True,
        uses_unlabeled=True,
        uses_weights=True,
        needs_fairseq=True,
        takes_encoder=True,
    ),
    "bon": PartEntry("parts.bag", "a bag of n-grams: the quickest, and the smallest", loader="classifier.bag"),
    "dv": PartEntry(
        "parts.vectors",
        "document vectors, trained on your texts with no pretrained model",
        loader="classifier.vectors",
        uses_unlabeled=True,
        uses_weights=True,
    ),
    "sentence": PartEntry(
        "parts.sentence",
        "a pretrained sentence encoder, which learns from few labels",
        loader="classifier.sentence",
        uses_unlabeled=True,
        is_slow=True,
    ),
    "cloze": PartEntry(
        "parts.cloze",
        "a masked model's guess at a blank beside the text; with a budget or a GPU, NB-MLM adapts it first",
        loader="classifier.sentence",
        uses_unlabeled=True,
        uses_weights=True,
        takes_encoder=True,
        is_slow=True,
    ),
}


def load_part(name: str, folder: Path, saved: dict[str, Any]) -> Any:
    if name not in PARTS:
        raise NbmlmError(f"{folder.parent} has the part {name!r}, which this release does not know. Upgrade nbmlm.")
    with needing_packages(f"The part {name} of {folder.parent}"):
        return import_module(f"nbmlm_fairseq.{PARTS[name].loader or PARTS[name].module}").load(folder, saved)
