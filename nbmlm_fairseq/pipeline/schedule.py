"""How long to adapt and to fine-tune, at what batch, rate and temperature, and what a budget of time affords.

It starts from the paper's settings, which are for RoBERTa-base on IMDB, and departs from them as far as the run does.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from nbmlm_fairseq.masking.schemes import listed_temperature
from nbmlm_fairseq.pipeline.configs import composed, texts_an_update

if TYPE_CHECKING:
    from nbmlm_fairseq.encoders.speed import Speed

ADAPT_EPOCHS = 20  # the paper's short run

_ENOUGH_ADAPT_UPDATES = 1000  # a small corpus gets a smaller batch, to reach this many
_ENOUGH_FINETUNE_UPDATES = 200  # a small set gets more epochs, to reach this many
_MOST_FINETUNE_EPOCHS = 20
_SHORT_FINETUNING = 2000  # updates; the paper's rate is for 2,500, and a shorter run gets twice that rate
_PAPER_WIDTH = 768
_BRIEF_BATCH = 32
_BRIEF_RATE = 5e-5

MANY_EPOCHS = 5

_START_UP = 25  # seconds, for each of the two commands
_FINETUNE_SHARE = 0.7  # without enough fine-tuning there is no classifier, so it has first claim to this much
LEAST_UPDATES = 100  # in fewer, neither adapting nor fine-tuning teaches a model much
_TEXTS_TO_LEARN_A_HEAD = 100_000  # until a new head has seen about so many, its gradients only harm the model below it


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


def brief_adaptation(texts: int, affordable: float, width: int) -> Schedule:
    """Schedule as many passes over ``texts`` documents as ``affordable`` samples make, up to the paper's short run.

    At the paper's rate for so small a batch, a few dozen updates would change little, so the rate has a floor.
    """
    schedule = adaptation_schedule("tapt", texts, min(affordable / texts, ADAPT_EPOCHS), width, _BRIEF_BATCH)
    return replace(schedule, rate=max(schedule.rate, _two_digits(_BRIEF_RATE * _rate_boost(width))))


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


def default_temperature(
    scheme: str, config: str, epochs: float, adapts_on_test: bool, overrides: Sequence[str] = ()
) -> float:
    """Return the paper's temperature for a run like this one. This is the one rule of ``fit`` and ``compare``.

    Over many epochs a low temperature shows the model the same masks again and again. So for many epochs without the
    test texts, the paper raised it to the value in the recipe ``tapt`` (NB-MLM, Appendix C). Any other run takes the
    value in its own config. A user's ``overrides`` go over both.
    """
    recipe = ["+recipe=tapt"] if epochs > MANY_EPOCHS and not adapts_on_test else []
    return listed_temperature(scheme, composed(config, [*recipe, *overrides]).task.default_temperatures)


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
