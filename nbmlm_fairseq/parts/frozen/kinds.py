"""The two kinds of encoder that a head can read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from nbmlm_fairseq.parts.frozen.head import LAYER_EMPHASES


class EncoderKind(NamedTuple):
    title: str  # for messages
    under_torch: Callable[[str], Any]  # opens one from the hub or a folder
    emphases: tuple[float, ...]  # how much a head relies on each equal stretch of its features


def _sentence_encoder(name: str) -> Any:
    from nbmlm_fairseq.encoders.sentences import SentenceEncoder  # imports torch

    return SentenceEncoder(name)


def _masked_model(name: str) -> Any:
    from nbmlm_fairseq.encoders.blanks import BlankEncoder  # imports torch

    return BlankEncoder(name)


SENTENCE_ENCODER = EncoderKind("sentence encoder", _sentence_encoder, LAYER_EMPHASES)
MASKED_MODEL = EncoderKind("masked model", _masked_model, (1.0,))
