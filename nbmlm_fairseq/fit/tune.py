"""Chooses each block's C on the held-out documents.

Where a round has several parts, one more block is added: the joint fit, a regression over all their features. It is not
used alone. Features that were made with labels look better on their own training documents than on new ones, so the
joint fit can trust them too much. The mix cannot make that mistake, as it is learned from held-out documents.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from nbmlm_fairseq.classifier.rows import DocumentRows, stack_logits
from nbmlm_fairseq.fit.held_out import HeldOut, Prior
from nbmlm_fairseq.fit.joint import MOST_CLASSES, JointFit
from nbmlm_fairseq.linear.dense import until_worse
from nbmlm_fairseq.parts import PARTS
from nbmlm_fairseq.parts.base import Block, FitContext, Part
from nbmlm_fairseq.parts.examples import Fold, all_rows, held_rows, narrowed_folds
from nbmlm_fairseq.progress import progress

log = logging.getLogger(__name__)

_SCALE_OF_QUICK_PARTS = 0.1  # beside a slow one, on most sets


class Trial(NamedTuple):
    """One setting of a block or of the joint fit, and how it did on the held-out documents."""

    setting: Any
    logits: DocumentRows
    loss: float


@dataclass(frozen=True, eq=False)
class Round:
    """Some parts that are tuned together, and are judged by what they add to the ``earlier`` round's logits."""

    context: FitContext
    parts: Mapping[str, Part]
    held: HeldOut
    earlier: DocumentRows | None
    is_slow: bool

    def stacked(self, blocks: Sequence[DocumentRows]) -> np.ndarray:
        """Return the logits of the held-out documents: first any earlier ones, and then those of the blocks."""
        models = [*blocks] if self.earlier is None else [self.earlier, *blocks]
        return stack_logits([model.only(self.held.ids) for model in models], self.held.ids)

    def prior(self, blocks: int, after_earlier: bool) -> Prior | None:
        """Return what a mix of so many blocks is expected to be, where anything is known of that.

        With few labels, quick parts can beat a pretrained encoder on the held-out documents by chance. So unless one of
        them is pretrained too, the mix starts from what holds on most sets. Quick parts that larger models have taught
        are about as good as the slow ones.
        """
        if not self.is_slow:
            return None
        if not after_earlier:
            return Prior.firm([1 / blocks] * blocks)
        if any(entry.takes_encoder and not entry.is_slow for entry in self.context.settings.entries):
            return Prior.even(1 + blocks)
        if self.context.guesses:
            return Prior.firm([1 / (1 + blocks)] * (1 + blocks))
        return Prior.firm([_SCALE_OF_QUICK_PARTS] + [1 / blocks] * blocks)


@dataclass(frozen=True, eq=False)
class Tuned:
    round: Round
    trials: dict[tuple[str, str], Trial]  # the best of each block, by the names of its part and itself
    joint: JointFit | None = None
    joint_trial: Trial | None = None


def tune(context: FitContext, parts: Mapping[str, Part], earlier: DocumentRows | None = None) -> Tuned:
    """Find the best C of each block, and those of the joint fit."""
    block_names = [block for part in parts.values() for block in part.blocks]
    if len(set(block_names)) < len(block_names):
        raise ValueError(f"Two parts have a block of the same name: {', '.join(block_names)}. Rename one.")
    log.info("Choosing C and the blocks' scales for %s", "+".join(parts))
    folds = _shared_folds([part.folds for part in parts.values()])
    held = HeldOut(context.examples, held_rows(folds), context.weights, context.settings.tuned_for)
    round_ = Round(context, parts, held, earlier, is_slow=any(PARTS[name].is_slow for name in parts))
    ids = [id_ for fold in folds for id_ in context.examples.held_ids(fold)]

    def trial(name: str, setting: Any, logits_by_fold: Iterable[np.ndarray]) -> Trial:
        logits = DocumentRows(name, ids, np.concatenate(list(logits_by_fold)))
        if logits.values.shape[1:] != (len(context.examples.classes),):
            raise ValueError(f"The block {name} must give logits with a column for each class.")
        _, loss = held.fit_mix(round_.stacked([logits]), round_.prior(1, earlier is not None))
        return Trial(setting, logits, loss)

    def trials_of(name: str, block: Block) -> Iterator[Trial]:
        with progress(f"Choosing C for {name}", "values") as bar:
            for step, by_fold in enumerate(zip(*map(block, folds), strict=True)):
                bar.update()
                yield trial(name, step, by_fold)

    trials = {
        (part_name, name): until_worse(trials_of(name, block), attrgetter("loss"))
        for part_name, part in parts.items()
        for name, block in part.blocks.items()
    }
    joinable = {name: part for name, part in parts.items() if part.joint_c}
    if len(joinable) < 2 or len(context.examples.classes) > MOST_CLASSES:
        return Tuned(round_, trials)
    joint = JointFit(context, joinable)
    with progress("Fitting the parts jointly", "trials") as bar:

        def joint_trial(cs: dict[str, float]) -> Trial:
            bar.update()
            return trial("the joint fit", cs, [joint.held_out_logits(cs, fold) for fold in folds])

        return Tuned(round_, trials, joint, _search_each_c(joint.first_cs, joint_trial))


def _shared_folds(by_part: Sequence[Sequence[Fold]]) -> Sequence[Fold]:
    """Return folds that every part can serve. A slow part may have read only some documents, or have only one fold."""
    fewest = min(by_part, key=len)
    if all(folds is fewest for folds in by_part):
        return fewest
    return narrowed_folds(fewest, reduce(np.intersect1d, map(all_rows, by_part)))


def _search_each_c(first_cs: dict[str, float], trial: Callable[[dict[str, float]], Trial]) -> Trial:
    """Take each part's C in turn. It is multiplied by 4, and then by 16, while the loss falls.

    If the first of those steps does not help, it is divided by 4 and by 16 instead.
    """

    def walk(start: Trial, part: str, factor: float) -> Trial:
        steps = (trial({**start.setting, part: start.setting[part] * factor**n}) for n in (1, 2))
        return until_worse(chain([start], steps), attrgetter("loss"))

    best = trial(first_cs)
    for part in first_cs:
        raised = walk(best, part, 4)
        best = walk(best, part, 1 / 4) if raised is best else raised
    return best
