"""Chooses each block's scale on the held-out documents. A classifier's logits are the sum of its scaled blocks."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nbmlm_fairseq.evaluation.metrics import Figures
from nbmlm_fairseq.fit.held_out import Mix
from nbmlm_fairseq.fit.tune import Tuned, tune
from nbmlm_fairseq.parts.base import Choice, Guesses, Part

log = logging.getLogger(__name__)

_SHARINGS = 3  # times that parts learn from their joint guesses


class Alone(NamedTuple):
    """How a part of one block answers by itself."""

    scale: float
    bias: np.ndarray
    logits: np.ndarray  # of the held-out documents


@dataclass(frozen=True, eq=False)
class Mixed:
    tuned: Tuned
    choices: dict[str, dict[str, Choice]]  # by the part's name, then by the block's
    earlier_scale: float
    joint_scale: float
    bias: np.ndarray
    logits: np.ndarray  # of the held-out documents
    scores: dict[str, Figures]  # of each part alone
    alone: dict[str, Alone]

    @property
    def shares(self) -> dict[str, float]:
        """Each part's share of the round's scales. They are equal if all of those are zero."""
        scales = {name: sum(choice.scale for choice in own.values()) + 1e-9 for name, own in self.choices.items()}
        return {name: scale / sum(scales.values()) for name, scale in scales.items()}


def mix(tuned: Tuned) -> Mixed:
    """Mix the blocks of each part alone, and then all blocks together."""
    round_, held = tuned.round, tuned.round.held
    trials = [*tuned.trials.values(), *([tuned.joint_trial] if tuned.joint_trial else [])]
    stacked = round_.stacked([trial.logits for trial in trials])
    first_block = len(stacked) - len(trials)  # the earlier round's logits come before

    def best_mix(models: list[int]) -> Mix:
        """The other models get a scale of zero."""
        after_earlier = models[0] < first_block
        fitted, _ = held.fit_mix(stacked[models], round_.prior(len(models) - after_earlier, after_earlier))
        scales = np.zeros(len(stacked))
        scales[models] = fitted.scales
        return held.shifted_for_metric(Mix(scales, fitted.bias), stacked)

    def value(candidate: Mix) -> float:
        return held.value(candidate.logits(stacked))

    owners = dict(enumerate((part_name for part_name, _ in tuned.trials), first_block))
    alone = {name: best_mix([model for model in owners if owners[model] == name]) for name in round_.parts}
    whole = best_part = max(alone.values(), key=value)
    if len(alone) > 1 or first_block:
        whole = best_mix(list(range(len(stacked))))
    # If the whole scores below its best part, it moves toward that part until it does not. Slow parts keep to their
    # prior instead, as they serve where labels are so few that one of them often leads by chance.
    if len(alone) > 1 and not round_.is_slow:
        candidates = (whole.toward(best_part, share) for share in np.linspace(0, 1, 11))
        whole = next(candidate for candidate in candidates if value(candidate) >= value(best_part))

    choices: dict[str, dict[str, Choice]] = {name: {} for name in round_.parts}
    for model, ((part_name, block_name), trial) in enumerate(tuned.trials.items(), first_block):
        choices[part_name][block_name] = Choice(trial.setting, float(whole.scales[model]))
    return Mixed(
        tuned,
        choices,
        earlier_scale=float(whole.scales[0]) if first_block else 0.0,
        joint_scale=float(whole.scales[-1]) if tuned.joint_trial else 0.0,
        bias=whole.bias,
        logits=whole.logits(stacked),
        scores={name: held.scores(own.logits(stacked)) for name, own in alone.items()},
        alone={
            name: Alone(float(own.scales.sum()), own.bias, own.logits(stacked))
            for name, own in alone.items()
            if len(choices[name]) == 1
        },
    )


def guesses_of(parts: Mapping[str, Part], shares: Mapping[str, float]) -> Guesses | None:
    """Return what the parts together make of the unlabelled texts, if each of them guesses."""
    by_part = {name: guesses for name, part in parts.items() if (guesses := part.guesses())}
    if len(by_part) < len(parts):
        return None
    rows = min((guesses.rows for guesses in by_part.values()), key=len)  # they are all in one order

    def logits(labelled_rows: np.ndarray) -> np.ndarray:
        weighted = [shares[name] * own.logits(labelled_rows)[: len(rows)] for name, own in by_part.items()]
        return np.sum(weighted, axis=0)

    return Guesses(rows, logits)


def after_sharing_guesses(mixed: Mixed) -> Mixed:
    """Where several parts have each learned from their own guesses, let them all learn from those of their mix."""
    round_ = mixed.tuned.round
    parts = round_.parts
    for _ in range(_SHARINGS):
        if len(parts) < 2 or not (guesses := guesses_of(parts, mixed.shares)):
            return mixed
        parts = {name: part.taught_by(guesses) for name, part in parts.items()}
    return mix(tune(round_.context, parts, round_.earlier))


def after_any_challenge(mixed: Mixed) -> Mixed:
    """If a part offers a fine-tuned version of itself, return the mix that its held-out documents prefer."""
    round_ = mixed.tuned.round
    for name, part in round_.parts.items():
        if challenger := part.challenger(mixed.choices[name]):
            challenging = mix(tune(round_.context, {**round_.parts, name: challenger}, round_.earlier))
            held = challenging.tuned.round.held
            defending = mix(replace(mixed.tuned, round=replace(round_, held=held)))
            candidates = {"fine-tuned": challenging.logits, "frozen": defending.logits}
            for title, logits in candidates.items():
                score = f"{round_.context.settings.tuned_for} {100 * held.value(logits):.2f}"
                figures = f"{len(held.rows):,} held-out documents: {score}, log loss {held.log_loss(logits):.3f}"
                log.info("With the %s encoder, on %s", title, figures)
            kept = min(candidates, key=lambda title: held.log_loss(candidates[title]))  # less noisy than the metric
            log.info("Keeping the %s one, which has the lower log loss", kept)
            return mixed if kept == "frozen" else challenging
    return mixed
