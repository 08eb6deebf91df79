"""The choices of DV-ngrams-cosine, and what follows from them and the corpus."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from nbmlm_fairseq.errors import NbmlmError, check_whole_number

NOISE_POWER = 0.75  # negatives are drawn in proportion to count ** NOISE_POWER, as in word2vec
TINY = 1e-12  # is added to a squared length, so that a row of zeros can be divided by its length


@dataclass(frozen=True)
class VectorSettings:
    """The settings of the objective (equation 2) and of sub-sampling (equation 4). The defaults are the paper's."""

    dimensions: int = 500
    similarity: str = "cosine"
    alpha: float = 6.0  # multiplies the cosine; the dot product has no such factor
    negatives: int = 5  # for each positive
    subsampling: str = "nb"
    n_a: float = 2.0  # the higher, the less an n-gram's importance matters
    n_b: float = 3.0  # an n-gram of no importance is kept once in n_b times
    seed: int = 1

    def __post_init__(self) -> None:
        _check_choice("similarity", self.similarity, ("cosine", "dot"))
        _check_choice("subsampling", self.subsampling, ("nb", "none"))
        check_whole_number("dimensions", self.dimensions, least=2)
        check_whole_number("negatives", self.negatives, least=1)
        check_whole_number("seed", self.seed, least=0)
        _check_positive("alpha", self.alpha, papers=VectorSettings.alpha)
        _check_positive("n_a", self.n_a, papers=VectorSettings.n_a)
        _check_positive("n_b", self.n_b, papers=VectorSettings.n_b)

    @property
    def cosine(self) -> bool:
        return self.similarity == "cosine"

    @property
    def scale(self) -> float:
        """The factor by which a similarity is multiplied inside the sigmoid."""
        return float(self.alpha) if self.cosine else 1.0

    def keep_probabilities(self, importance: np.ndarray | None, size: int) -> np.ndarray:
        """Return ``min(exp(importance / n_a) / n_b, 1)`` for each of ``size`` n-grams (equation 4).

        Without ``importance``, every n-gram is kept.
        """
        if importance is None:
            return np.ones(size, np.float32)
        log_probabilities = np.minimum(importance / self.n_a - np.log(self.n_b), 0)  # capped here, as exp can overflow
        return np.exp(log_probabilities).astype(np.float32)


def noise_distribution(counts: np.ndarray) -> np.ndarray:
    """Return each n-gram's probability of being drawn as a negative."""
    weights = counts.astype(np.float64) ** NOISE_POWER
    return weights / weights.sum()


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise NbmlmError(f"There is no {name} {value!r}. Choose {' or '.join(choices)}.")


def _check_positive(name: str, value: float, papers: float) -> None:
    if not 0 < value < math.inf:
        raise NbmlmError(f"{name} must be above zero, not {value}. The paper uses {papers}.")
