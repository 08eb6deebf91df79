"""How long ``fit`` adapts and fine-tunes: the papers' lengths, or what the budget affords."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nbmlm_fairseq.encoders.speed import Speed

ADAPT_EPOCHS = 20  # the paper's short run
_ENOUGH_UPDATES = 1000, 200  # a small corpus gets a smaller batch to adapt, and more epochs to fine-tune
_START_UP = 25  # seconds, for each of the two commands
_FINETUNE_SHARE = 0.7  # at most. Without enough fine-tuning there is no classifier, so it comes first


@dataclass(frozen=True)
class Paper:
    """From the shipped configs."""

    adapt_batch: int
    adapt_rate: float
    finetune_batch: int
    finetune_rate: float
    finetune_epochs: int


@dataclass(frozen=True)
class Run:
    updates: int
    accumulated: int  # batches an update
    rate: float
    epochs: float
    seconds: float


def plan(
    speed: Speed,
    paper: Paper,
    texts: int,
    train: int,
    dev: int,
    seconds: float | None,
    adapt_epochs: int = ADAPT_EPOCHS,
) -> tuple[Run, Run]:
    """For adapting on ``texts`` documents, and for fine-tuning on ``train`` with ``dev`` scored each epoch."""
    updates_an_epoch = math.ceil(train / paper.finetune_batch)
    epochs: float = min(20, max(paper.finetune_epochs, math.ceil(_ENOUGH_UPDATES[1] / updates_an_epoch)))
    scoring, adapt_samples = dev * speed.predict, float(adapt_epochs * texts)
    an_epoch = train * speed.finetune + scoring
    if seconds is not None:
        free = max(0.0, seconds - 2 * _START_UP - 2 * scoring)
        epochs = min(epochs, max(_FINETUNE_SHARE * free, free - adapt_samples * speed.adapt) / an_epoch)
        adapt_samples = min(adapt_samples, (free - epochs * an_epoch) / speed.adapt)

    boost = max(1.0, 768 / speed.width) ** 1.4  # narrow models need higher rates than RoBERTa-base
    accumulated = max(1, round(min(paper.adapt_batch, adapt_samples / _ENOUGH_UPDATES[0]) / speed.batch))
    batch = accumulated * speed.batch
    rate = paper.adapt_rate * boost * math.sqrt(batch / paper.adapt_batch)
    updates = max(2, round(adapt_samples / batch))
    adapt = Run(updates, accumulated, rate, updates * batch / texts, _START_UP + updates * batch * speed.adapt)

    updates = max(2, round(epochs * updates_an_epoch))
    rate = paper.finetune_rate * boost * (2 if updates < 2000 else 1)  # the paper's rate is for 2,500 updates
    accumulated = max(1, paper.finetune_batch // speed.batch)
    return adapt, Run(updates, accumulated, rate, epochs, _START_UP + epochs * an_epoch + 2 * scoring)
