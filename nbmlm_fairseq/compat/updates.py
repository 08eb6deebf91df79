"""A patch to fairseq's trainer, which shows a task one batch at a time, and drops an update that runs out of memory.

It changes nothing for other tasks than ours, which it knows by their attribute ``out_of_memory_advice``.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import wraps
from typing import Any

from fairseq.trainer import Trainer

from nbmlm_fairseq.compat.checks import require
from nbmlm_fairseq.compat.exits import plain_errors
from nbmlm_fairseq.errors import NbmlmError

UPDATE = "update"  # a task with ``takes_whole_updates`` gets one sample, which holds an ``Update`` under this key


@dataclass(frozen=True)
class Update:
    """All of an update's batches. fairseq does not look inside this class, so they stay on the host."""

    batches: list[dict[str, Any]]


def patch() -> None:
    stock_step = require(Trainer, "train_step", "fit an update to the GPU's memory")

    @wraps(stock_step)
    def train_step(trainer: Any, samples: list[Any], raise_oom: bool = False) -> Any:
        advice = getattr(trainer.task, "out_of_memory_advice", None)
        if advice is None:
            return stock_step(trainer, samples, raise_oom)
        if getattr(trainer.task, "takes_whole_updates", False):
            samples = _as_one_sample(samples)
        with plain_errors():
            try:
                return stock_step(trainer, samples, raise_oom=True)
            except RuntimeError as error:
                if is_out_of_memory(error):
                    raise NbmlmError(f"The GPU ran out of memory, so the run has stopped. {advice}") from None
                raise

    Trainer.train_step = train_step


def is_out_of_memory(error: RuntimeError) -> bool:
    """Tell it by its words, as fairseq does. Not every part of CUDA raises ``torch.OutOfMemoryError``."""
    return "out of memory" in str(error)


def _as_one_sample(samples: list[Any]) -> list[Any]:
    """Gather an update's batches. At an epoch's end, a process may have an empty one, which is left out."""
    batches = [sample for sample in samples if sample]
    if not batches:  # fairseq then has the task run a stand-in, whose gradient is ignored
        return [{}]
    if UPDATE in batches[0]:  # under --amp, the trainer calls itself to try an update again
        return batches
    return [{UPDATE: Update(batches)}]
