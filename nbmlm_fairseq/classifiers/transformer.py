"""A fine-tuned transformer as a part of a classifier. Its features are its head's hidden layer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nbmlm_fairseq.classifiers.blocks import Block, Choice, Features, Trials
from nbmlm_fairseq.classifiers.examples import Examples, Fold, Texts
from nbmlm_fairseq.classifiers.linear import widened

if TYPE_CHECKING:
    from nbmlm_fairseq.encoders.classifier import EncoderClassifier


@dataclass(frozen=True, eq=False)
class Transformer:
    encoder: EncoderClassifier
    scale: float = 1.0  # of its own logits
    weights: np.ndarray | None = None  # features x classes, from a joint fit

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        return self.encoder(texts).features

    def __call__(self, documents: Texts) -> Block:
        output = self.encoder(documents.texts)
        logits = self.scale * output.logits + (0 if self.weights is None else output.features @ self.weights)
        return Block("nb-mlm", documents.ids, logits, output.blank)

    def save(self, folder: Path) -> dict[str, Any]:
        self.encoder.save(folder)
        if self.weights is not None:
            np.save(folder / "joint.npy", self.weights)
        return {"scale": self.scale, "joint": self.weights is not None}

    @classmethod
    def load(cls, folder: Path, entry: dict[str, Any]) -> Transformer:
        from nbmlm_fairseq.encoders.classifier import EncoderClassifier  # imports torch

        weights = np.load(folder / "joint.npy") if entry.get("joint") else None
        return cls(EncoderClassifier(folder), entry.get("scale", 1.0), weights)


class TransformerPart:
    """It was fine-tuned on the one fold's train side, and is not fitted again: the dev side picked its epoch."""

    joint_c = 0.1  # its features of the train side are the most flattering of all

    def __init__(self, examples: Examples, folder: Path) -> None:
        self._labelled, self._scorer = examples.labelled, Transformer.load(folder, {})
        if self._scorer.encoder.classes != examples.classes:
            raise RuntimeError(f"{folder} has other classes than the documents that it was trained on")
        self.blocks: Mapping[str, Trials] = {"nb-mlm": self._trials}

    def _trials(self, fold: Fold) -> Iterator[np.ndarray]:
        yield self._scorer.encoder([self._labelled.texts[row] for row in fold.held]).logits

    @cached_property
    def _hidden(self) -> Block:
        return Block("nb-mlm", self._labelled.ids, self._scorer.embed(self._labelled.texts))

    def features(self, fold: Fold) -> Features:
        return Features.dense(self._hidden, fold.fit)

    def finish(self, choices: Mapping[str, Choice], joint: np.ndarray | None = None) -> Transformer:
        return replace(self._scorer, scale=choices["nb-mlm"].scale, weights=None if joint is None else widened(joint))
