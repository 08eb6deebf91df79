"""The part ``nb-mlm``: a transformer that fairseq adapts and fine-tunes. Its features are its head's hidden layer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nbmlm_fairseq.classifiers.examples import Examples, Fold, Texts
from nbmlm_fairseq.classifiers.join import DocumentRows
from nbmlm_fairseq.classifiers.part import Block, Choice, Features, FitContext, Stages
from nbmlm_fairseq.tokens.passages import Passages

if TYPE_CHECKING:
    from nbmlm_fairseq.encoders.classifier import EncoderClassifier

DEFAULT_ENCODER = "FacebookAI/roberta-base"  # the paper's, and the one that its settings were chosen for


def build(context: FitContext) -> TransformerPart:
    encoder = str(context.settings.encoder or DEFAULT_ENCODER)
    folder = train_classifier(context.stages, context.folds[0], encoder, context.deadline)
    return TransformerPart(context.examples, folder, context.folds[0])


def load(folder: Path, saved: dict[str, Any]) -> Transformer:
    from nbmlm_fairseq.encoders.classifier import EncoderClassifier  # imports torch

    weights = np.load(folder / "joint.npy") if saved.get("joint") else None
    return Transformer(EncoderClassifier(folder), saved.get("scale", 1.0), weights)


def train_classifier(
    stages: Stages, fold: Fold, encoder: str, deadline: float | None = None, as_baseline: bool = False
) -> Path:
    """Preprocess, adapt, fine-tune and export. Return the classifier's Transformers folder.

    The second paper's baseline is not adapted, and learns from a text's first window alone.
    """
    from nbmlm_fairseq.checkpoints.convert import as_transformers, to_transformers  # these import torch
    from nbmlm_fairseq.encoders.classifier import cutter_for_training

    encoder = as_transformers(encoder, stages.folder / "encoder")
    data = stages.preprocess("data", fold, encoder, Passages.whole if as_baseline else cutter_for_training(encoder))
    adaptation, finetuning = stages.plan_transformer(encoder, data, deadline, adapt=not as_baseline)
    start: str | Path = encoder
    if adaptation:
        start = stages.train("adapt", "tapt", data, start, adaptation) / "checkpoint_last.pt"
    best = stages.train("finetune", "finetune", data, start, finetuning) / "checkpoint_best.pt"
    exported = stages.folder / "classifier"
    if not exported.exists():
        to_transformers(best, exported)
    return exported


@dataclass(frozen=True, eq=False)
class Transformer:
    """The fitted part."""

    encoder: EncoderClassifier
    scale: float = 1.0  # of its own logits
    weights: np.ndarray | None = None  # features x classes, from the joint fit

    @property
    def history(self) -> dict[str, Any]:
        """How the transformer's weights came about."""
        return getattr(self.encoder.config, "nbmlm_history", {})

    @property
    def neutral(self) -> np.ndarray | None:
        """The mean passage's logits. A model without them, such as a recipe's, reads a text's first window."""
        logits = getattr(self.encoder.config, "nbmlm_neutral_logits", None)
        return None if logits is None else np.array(logits)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        return self._read(texts)[1]

    def __call__(self, documents: Texts) -> DocumentRows:
        own_logits, features, blank = self._read(documents.texts)
        logits = self.scale * own_logits
        if self.weights is not None:
            logits = logits + features @ self.weights
        return DocumentRows("nb-mlm", documents.ids, logits, blank)

    def _read(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each text's logits and features, and whether it is blank."""
        passages = Passages.whole(texts) if self.neutral is None else self.encoder.cutter(texts)
        logits, features, blank = self.encoder(passages.texts)
        is_blank = np.bincount(passages.owners, ~blank, len(texts)) == 0
        return passages.pooled(logits, self.neutral), passages.mean(features), is_blank

    def save(self, folder: Path) -> dict[str, Any]:
        self.encoder.save(folder)
        if self.weights is not None:
            np.save(folder / "joint.npy", self.weights)
        return {"scale": self.scale, "joint": self.weights is not None}


class TransformerPart:
    """Wraps a classifier that was fine-tuned on the one fold. It is not fitted again, as dev picked its epoch."""

    joint_c = 0.1  # low, because its features of its own training texts are the most flattering of all

    def __init__(self, examples: Examples, folder: Path, fold: Fold) -> None:
        self._labelled = examples.labelled
        self._fitted = load(folder, {})
        if self._fitted.encoder.classes != examples.classes:
            raise RuntimeError(f"{folder} has other classes than the documents that it was trained on")
        encoder = self._fitted.encoder
        held = encoder.cutter([self._labelled.texts[row] for row in fold.held])
        logits = encoder(held.texts).logits
        encoder.config.nbmlm_neutral_logits = logits.mean(axis=0).tolist()
        self._held_logits = held.pooled(logits, self._fitted.neutral)
        self.blocks: Mapping[str, Block] = {"nb-mlm": self._held_out_logits}

    def features(self, fold: Fold) -> Features:
        return Features.dense(self._hidden_layer, fold.fit)

    def finish(self, choices: Mapping[str, Choice], joint_weights: np.ndarray | None = None) -> Transformer:
        return replace(self._fitted, scale=choices["nb-mlm"].scale, weights=joint_weights)

    def _held_out_logits(self, fold: Fold) -> Iterator[np.ndarray]:
        yield self._held_logits

    @cached_property
    def _hidden_layer(self) -> DocumentRows:
        return DocumentRows("nb-mlm", self._labelled.ids, self._fitted.embed(self._labelled.texts))
