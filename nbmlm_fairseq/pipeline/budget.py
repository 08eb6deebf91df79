"""What adapting and fine-tuning will cost on this machine, and what a budget of time affords."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from nbmlm_fairseq.pipeline.schedule import (
    ADAPT_EPOCHS,
    Schedule,
    adaptation_schedule,
    finetuning_epochs,
    finetuning_schedule,
)

if TYPE_CHECKING:
    from nbmlm_fairseq.encoders.speed import Speed

_START_UP = 25  # seconds, for each of the two commands
_FINETUNE_SHARE = 0.7  # without enough fine-tuning there is no classifier, so it has first claim to this much
LEAST_UPDATES = 100  # in fewer, neither adapting nor fine-tuning teaches a model much
_TEXTS_TO_LEARN_A_HEAD = 100_000  # until a new head has seen about so many, its gradients only harm the model below it


@dataclass(frozen=True)
class Workload:
    """The numbers of documents to get through, and how fast this machine takes them."""

    speed: Speed
    texts: int  # to adapt on
    train: int  # to fine-tune on
    dev: int  # to score after each epoch of fine-tuning

    def schedules(self, seconds: float | None) -> tuple[Schedule, Schedule]:
        """Return the schedules for adapting and for fine-tuning. With ``seconds``, they are cut to fit in that."""
        speed = self.speed
        adapt_epochs: float = ADAPT_EPOCHS
        finetune_epochs: float = finetuning_epochs(self.train)
        if seconds is not None:
            free = max(0.0, seconds - 2 * _START_UP - 2 * self._scoring_seconds)
            adapt_epoch_seconds = self.texts * speed.adapt
            for_finetuning = max(_FINETUNE_SHARE * free, free - adapt_epochs * adapt_epoch_seconds)
            finetune_epochs = min(finetune_epochs, for_finetuning / self._finetune_epoch_seconds)
            for_adapting = free - finetune_epochs * self._finetune_epoch_seconds
            adapt_epochs = min(adapt_epochs, for_adapting / adapt_epoch_seconds)
        return (
            adaptation_schedule("tapt", self.texts, adapt_epochs, speed.width, speed.batch),
            finetuning_schedule(self.train, finetune_epochs, speed.width, speed.batch),
        )

    def why_not_to_adapt(self, seconds: float | None) -> str | None:
        """Return the reason for which adapting cannot pay, or None if it can."""
        adaptation, finetuning = self.schedules(seconds)
        if not self.speed.has_masked_head and adaptation.epochs * self.texts < _TEXTS_TO_LEARN_A_HEAD:
            return "the model has no head for predicting masked tokens, and so short a run could not learn one"
        if seconds is None:
            return None
        if adaptation.updates < LEAST_UPDATES:
            return f"the budget affords only {adaptation.updates} updates of it"
        if finetuning.updates < min(LEAST_UPDATES, self.finetuning_alone(seconds).updates):
            return f"it would leave fine-tuning only {finetuning.updates} updates"
        return None

    def finetuning_alone(self, seconds: float | None) -> Schedule:
        """Return the schedule for fine-tuning, where that has all the time."""
        epochs: float = finetuning_epochs(self.train)
        if seconds is not None:
            free = max(0.0, seconds - _START_UP - 2 * self._scoring_seconds)
            epochs = min(epochs, free / self._finetune_epoch_seconds)
        return finetuning_schedule(self.train, epochs, self.speed.width, self.speed.batch)

    def adaptation_seconds(self, schedule: Schedule) -> float:
        return _START_UP + schedule.epochs * self.texts * self.speed.adapt

    def finetuning_seconds(self, schedule: Schedule) -> float:
        """Estimate the time, with two more passes over dev: one where the run ends, and one for the tuning."""
        return _START_UP + schedule.epochs * self._finetune_epoch_seconds + 2 * self._scoring_seconds

    @property
    def _scoring_seconds(self) -> float:
        return self.dev * self.speed.predict

    @property
    def _finetune_epoch_seconds(self) -> float:
        return self.train * self.speed.finetune + self._scoring_seconds
