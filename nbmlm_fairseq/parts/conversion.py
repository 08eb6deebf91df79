"""Gives a part the encoder that it is saved with: for ONNX Runtime, and in eight bits unless that shows a loss."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from nbmlm_fairseq.classifier.encoder import OnnxEncoder
from nbmlm_fairseq.encoders.folder import TEMPLATE
from nbmlm_fairseq.encoders.running import Runner
from nbmlm_fairseq.evaluation.kinds import LabelKind

log = logging.getLogger(__name__)

MOST_COMPARED = 400  # documents on which the two widths are compared
_LEAST_COMPARED = 60
_TOKENS = 6000  # between those two numbers, as many are taken as have so many tokens
_TOLERATED_LOSS = 0.005  # in the share of mistakes, and in the Brier score
_STANDARD_ERRORS = 2

# A masked model such as RoBERTa has a few outsize channels. They are the same for any text, so these show them.
_PROBES = (
    "A good film, but it ran for 3 hours.",
    "Why was my card declined in Paris?",
    "Shares of the company fell on Monday, after a weak report on its sales in Asia and the loss of two large orders",
    "i can't believe it!! so sad",
    "The enzyme (COX-2) was inhibited by 40% at low doses; no such effect was seen in the control group.",
)


@dataclass(frozen=True, eq=False)
class Widths:
    """One encoder, with its weights in eight bits and in 32."""

    narrow: Runner
    wide: Callable[[], Runner] | None  # None if the encoder could not be converted, and ``narrow`` is torch's own


def in_both_widths(encoder: Any, name: str, integer_products: bool) -> Widths:
    """Convert an encoder of torch's. Messages call it ``name``."""
    if missing := [package for package in ("onnx", "onnxruntime") if not find_spec(package)]:  # as on a cluster's node
        return _left_to_torch(encoder, name, f"{missing[0]} is not installed")
    from nbmlm_fairseq.encoders.narrowing import narrowed
    from nbmlm_fairseq.encoders.tracing import CannotConvert, converted  # imports torch

    try:
        files = converted(encoder)
    except CannotConvert as reason:
        return _left_to_torch(encoder, name, str(reason))
    samples = encoder.framing.windows(_PROBES).items if TEMPLATE in encoder.notes else []
    return Widths(OnnxEncoder(narrowed(files, integer_products, samples)), lambda: OnnxEncoder(files))


def _left_to_torch(encoder: Runner, name: str, reason: str) -> Widths:
    log.warning("%s cannot be converted for ONNX Runtime (%s), so the model will need torch", name, reason)
    return Widths(encoder, None)


def documents_to_compare_on(tokens_a_text: float) -> int:
    return int(np.clip(_TOKENS / max(tokens_a_text, 1), _LEAST_COMPARED, MOST_COMPARED))


def shows_a_loss(kind: LabelKind, labels: np.ndarray, narrow_logits: np.ndarray, wide_logits: np.ndarray) -> bool:
    """Return whether eight bits make more mistakes on held-out documents, or worse probabilities, beyond chance."""

    def flaws(logits: np.ndarray) -> np.ndarray:
        probabilities, marks = kind.probabilities(logits), kind.marks(labels)
        is_wrong = (kind.marks(kind.chosen(probabilities)) != marks).any(axis=1)
        return np.stack([is_wrong, ((probabilities - marks) ** 2).sum(axis=1)])

    losses = flaws(narrow_logits) - flaws(wide_logits)
    least_losses = losses.mean(axis=1) - _STANDARD_ERRORS * losses.std(axis=1) / np.sqrt(len(labels))
    if is_worse := bool((least_losses > _TOLERATED_LOSS).any()):
        log.info("The encoder keeps its weights in 32 bits, as eight did worse on %d held-out documents", len(labels))
    return is_worse
