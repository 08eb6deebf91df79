"""A fine-tuned transformer as a part of a classifier. Its block is its own last layer, over its features."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nbmlm_fairseq.classifiers.blocks import Block, Choice, Trials
from nbmlm_fairseq.classifiers.examples import Examples, Fold, Texts

if TYPE_CHECKING:
    from nbmlm_fairseq.encoders.classifier import EncoderClassifier


@dataclass(frozen=True, eq=False)
class Transformer:
    encoder: EncoderClassifier
    scale: float = 1.0

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        return self.encoder(texts).features

    def __call__(self, documents: Texts) -> Block:
        output = self.encoder(documents.texts)
        return Block("nb-mlm", documents.ids, self.scale * output.logits, output.blank)

    def save(self, folder: Path) -> dict[str, Any]:
        self.encoder.save(folder)
        return {"scale": self.scale}

    @classmethod
    def load(cls, folder: Path, entry: dict[str, Any]) -> Transformer:
        from nbmlm_fairseq.encoders.classifier import EncoderClassifier  # imports torch

        return cls(EncoderClassifier(folder), **entry)


class TransformerPart:
    """It was fine-tuned on the one fold's train side, and is not fitted again: the dev side picked its epoch."""

    def __init__(self, examples: Examples, folder: Path) -> None:
        self._texts, self._scorer = examples.labelled.texts, Transformer.load(folder, {})
        if self._scorer.encoder.classes != examples.classes:
            raise RuntimeError(f"{folder} has other classes than the documents that it was trained on")
        self.blocks: Mapping[str, Trials] = {"nb-mlm": self._trials}

    def _trials(self, fold: Fold) -> Iterator[np.ndarray]:
        yield self._scorer.encoder([self._texts[row] for row in fold.held]).logits

    def finish(self, choices: Mapping[str, Choice]) -> Transformer:
        return replace(self._scorer, scale=choices["nb-mlm"].scale)
