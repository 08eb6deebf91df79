"""Chooses each block's C and scale on held-out documents.

The classifier's logits are a weighted sum of its blocks' logits, and a block's scale is its weight in that sum.

Where there are several parts, one more block is added: the joint fit, a regression over all their features. It is not
used alone. Features that were made with labels look better on their own training documents than on new ones, so the
joint fit can trust them too much. The scales cannot make that mistake, as they are learned from held-out documents.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from nbmlm_fairseq.classifiers.examples import Examples, Fold, held_rows
from nbmlm_fairseq.classifiers.join import DocumentRows, stack_logits
from nbmlm_fairseq.classifiers.joint import JointFit
from nbmlm_fairseq.classifiers.linear import until_worse
from nbmlm_fairseq.classifiers.mixing import HeldOut, Mix
from nbmlm_fairseq.classifiers.part import Block, Choice, Part
from nbmlm_fairseq.evaluation.metrics import Figures
from nbmlm_fairseq.progress import progress


@dataclass(frozen=True, eq=False)
class Tuned:
    choices: dict[str, dict[str, Choice]]  # by the part's name, then by the block's
    joint_cs: dict[str, float]  # by the part's name
    joint_scale: float
    bias: np.ndarray
    scores: dict[str, Figures]  # on the held-out documents: each part, and last the whole
    held_out_logits: DocumentRows  # the whole's


class _Trial(NamedTuple):
    """One setting of a block or of the joint fit, and how it did on the held-out documents."""

    setting: Any
    logits: DocumentRows
    loss: float


class Tuner:
    def __init__(self, examples: Examples, folds: Sequence[Fold], weights: np.ndarray, metric: str) -> None:
        self._examples = examples
        self._folds = folds
        self._held = HeldOut(examples, held_rows(folds), weights, metric)
        self._class_count = len(examples.classes)

    def tune(self, parts: Mapping[str, Part], joint: JointFit | None = None) -> Tuned:
        """Choose each block's C, then mix the blocks of each part alone, and last mix all blocks together."""
        best_of_block = {
            (part_name, block_name): self._choose_c(block_name, block)
            for part_name, part in parts.items()
            for block_name, block in part.blocks.items()
        }
        best_joint = self._choose_joint_cs(joint) if joint else None
        logits = [trial.logits for trial in best_of_block.values()]
        if best_joint:
            logits.append(best_joint.logits)
        stacked = stack_logits(logits, self._held.ids)

        mixes = {}  # by the name of the part, or of the whole
        for name in parts:
            own_blocks = [number for number, (part_name, _) in enumerate(best_of_block) if part_name == name]
            mixes[name] = self._mix(stacked, own_blocks)
        whole = max(mixes.values(), key=lambda mix: self._value(mix, stacked))
        if len(parts) > 1:
            whole = self._mix_no_worse_than(whole, stacked)
            mixes["+".join(parts)] = whole

        choices: dict[str, dict[str, Choice]] = {name: {} for name in parts}
        for number, ((part_name, block_name), trial) in enumerate(best_of_block.items()):
            choices[part_name][block_name] = Choice(trial.setting, float(whole.scales[number]))
        scores = {name: self._held.scores(mix.logits(stacked)) for name, mix in mixes.items()}
        whole_logits = DocumentRows("+".join(parts), self._held.ids, whole.logits(stacked))
        if best_joint is None:
            return Tuned(choices, {}, 0.0, whole.bias, scores, whole_logits)
        return Tuned(choices, best_joint.setting, float(whole.scales[-1]), whole.bias, scores, whole_logits)

    def _choose_c(self, name: str, block: Block) -> _Trial:
        """Try a block's values of C in order, each on all folds. Return the last one before the loss stops falling."""
        with progress(f"Choosing C for {name}", "values") as bar:

            def trials() -> Iterator[_Trial]:
                for step, by_fold in enumerate(zip(*map(block, self._folds), strict=True)):
                    bar.update()
                    yield self._trial(name, step, by_fold)

            return until_worse(trials(), attrgetter("loss"))

    def _choose_joint_cs(self, joint: JointFit) -> _Trial:
        """Search for each part's C in turn. It is multiplied by 4, and then by 16, while the loss falls.

        If the first of those steps does not help, it is divided by 4 and by 16 instead.
        """
        with progress("Fitting the parts jointly", "trials") as bar:

            def trial(cs: dict[str, float]) -> _Trial:
                bar.update()
                return self._trial("the joint fit", cs, [joint.held_out_logits(cs, fold) for fold in self._folds])

            def walk(start: _Trial, part: str, factor: float) -> _Trial:
                steps = (trial({**start.setting, part: start.setting[part] * factor**n}) for n in (1, 2))
                return until_worse(chain([start], steps), attrgetter("loss"))

            best = trial(joint.first_cs)
            for part in joint.first_cs:
                raised = walk(best, part, 4)
                best = walk(best, part, 1 / 4) if raised is best else raised
        return best

    def _trial(self, name: str, setting: Any, logits_by_fold: Iterable[np.ndarray]) -> _Trial:
        ids = [id_ for fold in self._folds for id_ in self._examples.held_ids(fold)]
        logits = DocumentRows(name, ids, np.concatenate(list(logits_by_fold)))
        if logits.values.shape[1:] != (self._class_count,):
            raise ValueError(
                f"The block {name} gave logits of the shape {logits.values.shape}. They need a column for each of the "
                f"{self._class_count} classes."
            )
        _, loss = self._held.fit_mix(stack_logits([logits], self._held.ids))
        return _Trial(setting, logits, loss)

    def _mix_no_worse_than(self, best_part: Mix, stacked: np.ndarray) -> Mix:
        """Mix all blocks. If that scores below the best part alone, move toward that part until it does not."""
        together = self._mix(stacked, list(range(len(stacked))))
        goal = self._value(best_part, stacked)
        candidates = (together.toward(best_part, share) for share in np.linspace(0, 1, 11))
        return next(mix for mix in candidates if self._value(mix, stacked) >= goal)

    def _mix(self, stacked: np.ndarray, blocks: list[int]) -> Mix:
        """Return the best mix of the given blocks. The others get a scale of zero."""
        fitted, _ = self._held.fit_mix(stacked[blocks])
        scales = np.zeros(len(stacked))
        scales[blocks] = fitted.scales
        return self._held.shifted_for_metric(Mix(scales, fitted.bias), stacked)

    def _value(self, mix: Mix, stacked: np.ndarray) -> float:
        return self._held.value(mix.logits(stacked))
