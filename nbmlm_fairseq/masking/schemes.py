"""A scheme gives each position of a sample a logit: ``P(position)`` is proportional to ``exp(logit)``."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nbmlm_fairseq.errors import NbmlmError

Scheme = Callable[[np.ndarray], np.ndarray]
SCHEMES = ("nb", "uniform")
DEFAULT_TEMPERATURE = 0.4


def check_temperature(temperature: float) -> None:
    if not temperature > 0:
        raise NbmlmError(f"The temperature must be above zero, not {temperature}. The paper uses 0.1 to 0.8.")


def uniform(ids: np.ndarray) -> np.ndarray:
    return np.zeros(len(ids))


@dataclass(frozen=True, eq=False)
class ByImportance:
    """``P(pos) ~ exp(fi(w_pos) / T)`` (NB-MLM, section 3)."""

    importance: np.ndarray
    temperature: float

    def __post_init__(self) -> None:
        check_temperature(self.temperature)

    def __call__(self, ids: np.ndarray) -> np.ndarray:
        return self.importance[ids] / self.temperature


def make_scheme(name: str, temperature: float, scores: Callable[[], np.ndarray]) -> Scheme:
    """``scores`` is called only by a scheme that needs the weight table."""
    check_temperature(temperature)
    if name not in SCHEMES:
        raise NbmlmError(f"There is no masking scheme {name!r}. Choose from {', '.join(SCHEMES)}.")
    return uniform if name == "uniform" else ByImportance(scores(), temperature)
