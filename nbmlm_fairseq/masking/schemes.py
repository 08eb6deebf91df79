"""A scheme gives each position of a sample a logit: ``P(position)`` is proportional to ``exp(logit)``."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.weights.context import ConditionalPmi, rarity

if TYPE_CHECKING:
    from nbmlm_fairseq.datadir.directory import DataDirectory

Scheme = Callable[[np.ndarray], np.ndarray]  # from a sample's ids
TEMPERATURES = {"nb": 0.4, "uniform": 0.4, "frequency": 3.5, "pmi": 0.1}  # the paper's, for task adaptation
PMI_MIN_DF = 10


def uniform(ids: np.ndarray) -> np.ndarray:
    return np.zeros(len(ids))


@dataclass(frozen=True, eq=False)
class ByImportance:
    """``P(pos) ~ exp(fi(w_pos) / T)`` (NB-MLM, section 3). ``importance`` takes a sample's ids to their scores."""

    importance: Callable[[np.ndarray], np.ndarray]
    temperature: float

    def __post_init__(self) -> None:
        if not self.temperature > 0:
            raise NbmlmError(f"The temperature must be above zero, not {self.temperature}. The paper uses 0.1 to 0.8.")

    def __call__(self, ids: np.ndarray) -> np.ndarray:
        return self.importance(ids) / self.temperature


def default_temperature(name: str, listed: str = "") -> float:
    """``listed`` is a config's own defaults, as in ``nb=0.1,frequency=2.5``."""
    if name not in TEMPERATURES:
        raise NbmlmError(f"There is no masking scheme {name!r}. Choose from {', '.join(TEMPERATURES)}.")
    try:
        own = dict(pair.split("=") for pair in listed.replace(" ", "").split(",") if pair)
        return float(own.get("nb" if name == "uniform" else name, TEMPERATURES[name]))
    except ValueError:
        raise NbmlmError(f"Cannot read the default temperatures {listed!r}. Write them as nb=0.1,pmi=0.2.") from None


def make_scheme(
    name: str, temperature: float, data: DataDirectory, table: str | Path | None = None, pmi_min_df: int = PMI_MIN_DF
) -> Scheme:
    """Every statistic is of the labelled train split. A directory with none gives the frequencies of train.bin."""
    default_temperature(name)
    size = len(data.vocabulary)
    if name == "uniform":
        return ByImportance(uniform, temperature)
    if name == "nb":
        return ByImportance(data.scores(table).take, temperature)
    if name == "frequency":
        return ByImportance(
            rarity(data.labelled("train")[0] if data.manifest else data.items("train"), size).take, temperature
        )
    if data.manifest is None:
        raise NbmlmError(f"PMI masking needs labels, and {data.path} has none. Make it with `nbmlm preprocess`.")
    return ByImportance(
        ConditionalPmi(*data.labelled("train"), size, data.vocabulary.specials.bos, pmi_min_df), temperature
    )
