"""The types that the author of a classifier's part meets. docs/architecture.md walks through an example."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from nbmlm_fairseq.classifiers.examples import Examples, Fold, Texts
from nbmlm_fairseq.classifiers.join import DocumentRows
from nbmlm_fairseq.classifiers.linear import centre_and_length
from nbmlm_fairseq.classifiers.settings import FitSettings
from nbmlm_fairseq.tokens.passages import Cut

HydraSettings = Mapping[str, Any]  # values by their Hydra keys, such as {"optimization.max_epoch": 4}
Result = TypeVar("Result")


class Stages(Protocol):
    """A part's means to run fairseq. A stage is a printed command, which a resumed fit does not run again."""

    @property
    def folder(self) -> Path:
        """The place for work that should outlive an interruption. It is deleted once the model is saved."""

    @property
    def can_train(self) -> bool:
        """Whether fairseq is installed."""

    def preprocess(self, name: str, fold: Fold, tokenizer: str, cut: Cut, to_adapt: bool = True) -> Path:
        """Make a data directory whose train and dev splits are the two sides of ``fold``, and return its path.

        Its documents are the passages that ``cut`` gives. With ``to_adapt``, it also holds the texts without labels.
        """

    def train(self, name: str, config: str, data: Path, start: str | Path, settings: HydraSettings) -> Path:
        """Train from the model or checkpoint ``start`` with a shipped config, and return the checkpoints' folder."""

    def apart(self, activity: str, work: Callable[[], Result]) -> Result:
        """Return ``work()``. With a GPU it runs in a process of its own, which leaves the card free for the stages."""

    def plan_transformer(
        self, encoder: str, data: Path, deadline: float | None, adapt: bool
    ) -> tuple[HydraSettings | None, HydraSettings]:
        """Time the encoder on this machine, and return the settings for adapting it and for fine-tuning it.

        The first is None where adapting is not asked for, or cannot pay.
        """


@dataclass(frozen=True, eq=False)
class FitContext:
    """All that a part is given to learn from."""

    examples: Examples
    folds: Sequence[Fold]  # one dev split, or those of cross-validation
    weights: np.ndarray  # each labelled document's weight in a loss
    settings: FitSettings
    stages: Stages
    deadline: float | None = None  # when the part should be done, on the clock of ``time.monotonic``


@dataclass(frozen=True, eq=False)
class Features:
    """A part's features of every labelled document, for the joint fit."""

    raw: DocumentRows
    # A row of factors for each feature, with which the centred rows have a mean length of 1. There is one column, or
    # for sparse features there may be one for each scored class.
    scaling: np.ndarray
    centre: np.ndarray | None = None  # sparse features are not centred

    @classmethod
    def dense(cls, raw: DocumentRows, fit_rows: np.ndarray) -> Features:
        """Wrap dense vectors, taking their centre and length from ``fit_rows`` alone."""
        centre, length = centre_and_length(raw.values[fit_rows])
        return cls(raw, np.full((len(centre), 1), 1 / length, np.float32), centre)


# A block is one model whose logits the tuning may scale and add to the others'. Given a fold, it learns from
# ``fold.fit`` and yields the logits of ``fold.held``: once for each value of C, from the strongest regularisation to
# the weakest. C may stand for any one setting. The tuning stops asking as soon as the held-out loss fails to improve.
Block = Callable[[Fold], Iterator[np.ndarray]]


@dataclass(frozen=True)
class Choice:
    """What the tuning chose for a block."""

    step: int  # which of its values of C, counted from 0
    scale: float  # what its logits are multiplied by


class FittedPart(Protocol):
    """A part of a fitted classifier. Its logits are scaled already, so those of the parts are simply added."""

    def __call__(self, documents: Texts) -> DocumentRows:
        """Return the logits, with a column for each class."""

    def save(self, folder: Path) -> dict[str, Any]:
        """Write the part's arrays into ``folder``, without pickle, and return what model.json should keep for it."""


class Part(Protocol):
    """A part while it is being tuned."""

    blocks: Mapping[str, Block]  # by a name that no other part gives to a block
    joint_c: float  # where the search for its C in the joint fit starts

    def features(self, fold: Fold) -> Features:
        """Return the features of all labelled documents, made without the labels of ``fold.held``."""

    def finish(self, choices: Mapping[str, Choice], joint_weights: np.ndarray | None = None) -> FittedPart:
        """Return the fitted part, with the C and the scale that were chosen for each block.

        ``joint_weights`` is this part's share of the joint fit, with a row for each feature and a column for each
        class. Unless it is None, the fitted part must add ``raw_features @ joint_weights`` to its logits.
        """
