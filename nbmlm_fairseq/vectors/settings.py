"""The choices of DV-ngrams-cosine, and what follows from them and the corpus."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from nbmlm_fairseq.errors import NbmlmError, check_whole_number

NOISE_POWER = 0.75


@dataclass(frozen=True)
class VectorSettings:
    """The defaults are the paper's."""

    dimensions: int = 500
    similarity: str = "cosine"
    alpha: float = 6.0  # the dot product has none
    negatives: int = 5
    subsampling: str = "nb"
    n_a: float = 2.0
    n_b: float = 3.0
    seed: int = 1

    def __post_init__(self) -> None:
        for name, choices in (("similarity", ("cosine", "dot")), ("subsampling", ("nb", "none"))):
            if (value := getattr(self, name)) not in choices:
                raise NbmlmError(f"There is no {name} {value!r}. Choose {' or '.join(choices)}.")
        for name, least in (("dimensions", 2), ("negatives", 1), ("seed", 0)):
            check_whole_number(name, getattr(self, name), least)
        for name in ("alpha", "n_a", "n_b"):
            if not 0 < (value := getattr(self, name)) < math.inf:
                raise NbmlmError(f"{name} must be above zero, not {value}. The paper uses {getattr(type(self), name)}.")

    @property
    def cosine(self) -> bool:
        return self.similarity == "cosine"

    @property
    def scale(self) -> float:
        """What multiplies a similarity inside the sigmoid."""
        return float(self.alpha) if self.cosine else 1.0

    def keep_probabilities(self, importance: np.ndarray | None, size: int) -> np.ndarray:
        """``min(exp(h / n_a) / n_b, 1)`` for each of ``size`` n-grams (equation 4). Without importance, 1."""
        if importance is None:
            return np.ones(size, np.float32)
        return np.exp(np.minimum(importance / self.n_a - np.log(self.n_b), 0)).astype(np.float32)


def noise_distribution(counts: np.ndarray) -> np.ndarray:
    """How likely each n-gram is to be a negative."""
    weights = counts.astype(np.float64) ** NOISE_POWER
    return weights / weights.sum()
