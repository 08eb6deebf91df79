"""The registry of a classifier's parts. To add one, write its module in this folder and give it an entry in ``PARTS``.

A part's module defines two functions, whose types are in ``part.py``:

- ``build(context: FitContext) -> Part`` makes the part that is then tuned.
- ``load(folder: Path, saved: dict) -> FittedPart`` reads back what the fitted part's ``save`` wrote and returned.

This module imports nothing heavy, because ``nbmlm --help`` reads it.
"""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nbmlm_fairseq.classifiers.part import FitContext, FittedPart, Part


@dataclass(frozen=True)
class PartEntry:
    module: str  # in this folder
    needs_dev_split: bool = False  # it cannot be trained for each of five folds, so the whole fit uses one dev split
    uses_unlabeled: bool = False  # it trains on plain texts: those of --unlabeled, and test texts if --adapt-on says so
    uses_weights: bool = False  # Naive Bayes weights steer it, so a teacher for the weights alone changes it
    needs_fairseq: bool = False
    takes_encoder: bool = False  # it uses --encoder
    asked_last: bool = False  # it is fitted after the others, and reads only what they refer to it; see referral.py
    budget_share: float = 0.0  # the share of --minutes that the parts above it must leave for it

    def build(self, context: FitContext) -> Part:
        return import_module(f"{__package__}.{self.module}").build(context)

    def load(self, folder: Path, saved: dict[str, Any]) -> FittedPart:
        return import_module(f"{__package__}.{self.module}").load(folder, saved)


# The key is the part's name in --method, and its folder in a saved model. Parts are built in this order.
PARTS = {
    "nb-mlm": PartEntry(
        "transformer",
        needs_dev_split=True,
        uses_unlabeled=True,
        uses_weights=True,
        needs_fairseq=True,
        takes_encoder=True,
    ),
    "bon": PartEntry("bag"),
    "dv": PartEntry("vectors", uses_unlabeled=True, uses_weights=True, budget_share=0.3),
    "sentence": PartEntry("sentence.head", uses_unlabeled=True, asked_last=True),
}
