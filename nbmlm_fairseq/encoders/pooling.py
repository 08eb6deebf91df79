"""The ways in which a sentence encoder makes one vector of its tokens' states.

The letters after a name give its shape: B documents, T tokens a document, and states of width D. Each function takes
the states, and a mask of the tokens that count.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch


def pool(states_BTD: torch.Tensor, counted_BT: torch.Tensor, modes: Sequence[str]) -> torch.Tensor:
    """Return one row for each document. With several modes, their results stand side by side."""
    return torch.cat([POOLINGS[mode](states_BTD.float(), counted_BT[..., None]) for mode in modes], dim=1)


def _first(states_BTD: torch.Tensor, counted_BT1: torch.Tensor) -> torch.Tensor:
    is_first_BT1 = counted_BT1 & (counted_BT1.cumsum(1) == 1)
    return (states_BTD * is_first_BT1).sum(1)


def _last(states_BTD: torch.Tensor, counted_BT1: torch.Tensor) -> torch.Tensor:
    return _first(states_BTD.flip(1), counted_BT1.flip(1))


def _max(states_BTD: torch.Tensor, counted_BT1: torch.Tensor) -> torch.Tensor:
    return states_BTD.masked_fill(~counted_BT1, -torch.inf).amax(1)


def _mean(states_BTD: torch.Tensor, weights_BT1: torch.Tensor) -> torch.Tensor:
    return (states_BTD * weights_BT1).sum(1) / weights_BT1.sum(1).clamp(min=1)


def _sum_over_root_of_length(states_BTD: torch.Tensor, counted_BT1: torch.Tensor) -> torch.Tensor:
    return _mean(states_BTD, counted_BT1) * counted_BT1.sum(1).sqrt()


def _mean_weighted_by_position(states_BTD: torch.Tensor, counted_BT1: torch.Tensor) -> torch.Tensor:
    positions_BT1 = torch.ones_like(counted_BT1).cumsum(1)
    return _mean(states_BTD, counted_BT1 * positions_BT1)


# The names are those of the sentence-transformers library.
POOLINGS = {
    "cls": _first,
    "max": _max,
    "mean": _mean,
    "mean_sqrt_len_tokens": _sum_over_root_of_length,
    "weightedmean": _mean_weighted_by_position,
    "lasttoken": _last,
}
