"""How long to adapt and to fine-tune, and at what batch and rate.

It starts from the paper's settings, which are for RoBERTa-base on IMDB, and departs from them as far as the run does.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from nbmlm_fairseq.pipeline.configs import composed, texts_an_update

ADAPT_EPOCHS = 20  # the paper's short run

_ENOUGH_ADAPT_UPDATES = 1000  # a small corpus gets a smaller batch, to reach this many
_ENOUGH_FINETUNE_UPDATES = 200  # a small set gets more epochs, to reach this many
_MOST_FINETUNE_EPOCHS = 20
_SHORT_FINETUNING = 2000  # updates; the paper's rate is for 2,500, and a shorter run gets twice that rate
_PAPER_WIDTH = 768


@dataclass(frozen=True)
class Schedule:
    epochs: float
    updates: int
    batch_size: int
    update_freq: int  # the batches that make one update
    rate: float

    def batch_and_rate(self) -> dict[str, Any]:
        """Return those settings by their Hydra keys."""
        return {
            "dataset.batch_size": self.batch_size,
            "optimization.update_freq": [self.update_freq],
            "optimization.lr": [self.rate],
        }


def adaptation_schedule(config: str, texts: int, epochs: float, width: int, batch_size: int | None = None) -> Schedule:
    """Schedule about ``epochs`` passes over ``texts`` documents, for a model whose hidden states are ``width`` wide.

    ``batch_size`` is what the device takes at once. By default it is the config's.
    """
    paper = composed(config)
    batch_size = batch_size or paper.dataset.batch_size
    samples = epochs * texts
    wanted_batch = min(texts_an_update(paper), samples / _ENOUGH_ADAPT_UPDATES)
    update_freq = max(1, round(wanted_batch / batch_size))
    batch = update_freq * batch_size
    rate = paper.optimization.lr[0] * _rate_boost(width) * math.sqrt(batch / texts_an_update(paper))
    updates = max(2, round(samples / batch))
    return Schedule(updates * batch / texts, updates, batch_size, update_freq, _two_digits(rate))


def finetuning_epochs(documents: int) -> int:
    """Return the paper's number of epochs, or more where so few documents would give too few updates."""
    paper = composed("finetune")
    enough = math.ceil(_ENOUGH_FINETUNE_UPDATES / math.ceil(documents / texts_an_update(paper)))
    return min(_MOST_FINETUNE_EPOCHS, max(paper.optimization.max_epoch, enough))


def finetuning_schedule(documents: int, epochs: float, width: int, batch_size: int | None = None) -> Schedule:
    """Schedule ``epochs`` passes over the labelled ``documents``. An update always takes the paper's batch."""
    paper = composed("finetune")
    batch_size = batch_size or paper.dataset.batch_size
    updates = max(2, round(epochs * math.ceil(documents / texts_an_update(paper))))
    rate = paper.optimization.lr[0] * _rate_boost(width)
    if updates < _SHORT_FINETUNING:
        rate *= 2
    return Schedule(epochs, updates, batch_size, max(1, texts_an_update(paper) // batch_size), _two_digits(rate))


def _rate_boost(width: int) -> float:
    """Return the factor by which a model that is narrower than RoBERTa-base needs a higher rate."""
    return max(1.0, _PAPER_WIDTH / width) ** 1.4


def _two_digits(rate: float) -> float:
    """Round a derived rate, whose further digits would mean nothing in a printed command."""
    return float(f"{rate:.1e}")
