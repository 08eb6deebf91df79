"""Chooses each block's C and scale on held-out documents.

Each part is first fitted alone. Several are also fitted jointly, as in the second paper. But features that were made
with labels look better on their own training rows than on new ones, and a joint fit can trust them too much. So it is
one more block among the parts' own, and the scales that mix them all see held-out rows alone.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from nbmlm_fairseq.classifiers.blocks import Block, Choice, Part, Trials, join
from nbmlm_fairseq.classifiers.examples import Examples, Fold
from nbmlm_fairseq.classifiers.joint import Joint
from nbmlm_fairseq.classifiers.linear import until_worse
from nbmlm_fairseq.evaluation.metrics import Scores
from nbmlm_fairseq.progress import progress

_TOO_FEW = 30  # held-out documents; with fewer, the blocks are averaged


@dataclass(frozen=True, eq=False)
class Mix:
    scales: np.ndarray  # by block
    bias: np.ndarray  # by class

    def logits(self, joined: np.ndarray) -> np.ndarray:
        return np.tensordot(self.scales, joined, 1) + self.bias

    def toward(self, other: Mix, share: float) -> Mix:
        return Mix((1 - share) * self.scales + share * other.scales, (1 - share) * self.bias + share * other.bias)


@dataclass(frozen=True, eq=False)
class Tuned:
    choices: dict[str, dict[str, Choice]]  # by part, by block
    joint_cs: dict[str, float]  # by part
    joint_scale: float
    bias: np.ndarray
    scores: dict[str, Scores]  # on the held-out documents: the baseline, each part, and last the whole


class Tuner:
    def __init__(self, examples: Examples, folds: Sequence[Fold], weights: np.ndarray, metric: str) -> None:
        self._examples, self._folds, self._metric = examples, folds, metric
        rows = np.sort(np.concatenate([fold.held for fold in folds]))
        self._ids = [examples.labelled.ids[row] for row in rows]
        self._labels, self._weights = examples.labels[rows], weights[rows]
        self._classes = len(examples.classes)
        self._log_prior = np.log(np.bincount(examples.labels) / np.bincount(examples.labels, weights))

    def tune(self, parts: Mapping[str, Part], joint: Joint | None = None) -> Tuned:
        names = [(part, block) for part in parts for block in parts[part].blocks]
        steps, blocks = zip(*(self._choose_c(block, parts[part].blocks[block]) for part, block in names), strict=True)
        joint_cs, joint_block = self._choose_joint(joint) if joint else ({}, None)
        joined = join([*blocks, *filter(None, [joint_block])], self._ids)
        owners = np.array([part for part, _ in names] + [""] * bool(joint))
        mixes = {part: self._mix(joined, owners == part) for part in parts}
        whole = max(mixes.values(), key=lambda mix: self._value(mix, joined))
        if len(parts) > 1:  # never worse on dev than its best part: move toward that part until it is not
            best, together = whole, self._mix(joined, np.ones(len(owners), bool))
            path = (together.toward(best, share) for share in np.linspace(0, 1, 11))
            whole = next(mix for mix in path if self._value(mix, joined) >= self._value(best, joined))
            mixes["+".join(parts)] = whole

        commonest = np.bincount(self._examples.labels).argmax()
        scores = {"majority class": Scores.of(self._labels, np.full_like(self._labels, commonest), self._classes)}
        scores |= {name: self._scores(mix, joined) for name, mix in mixes.items()}
        choices: dict[str, dict[str, Choice]] = {part: {} for part in parts}
        for (part, block), step, scale in zip(names, steps, whole.scales.tolist(), strict=False):
            choices[part][block] = Choice(step, scale)
        return Tuned(choices, joint_cs, float(whole.scales[-1]) if joint else 0.0, whole.bias, scores)

    def _choose_joint(self, joint: Joint) -> tuple[dict[str, float], Block]:
        """Moves one part's C at a time, for as long as that helps."""
        with progress("Fitting the parts jointly", "trials") as bar:

            def trial(cs: dict[str, float]) -> tuple[float, dict[str, float], Block]:
                held = [joint.held_out(cs, fold) for fold in self._folds]
                block = Block("joint", [id_ for b in held for id_ in b.ids], np.concatenate([b.values for b in held]))
                bar.update()
                return self._fit(join([block], self._ids))[1], cs, block

            best = trial(joint.start)
            for name in joint.start:
                start = best
                for factor in (4, 1 / 4):
                    if best is start:
                        moves = (trial({**start[1], name: start[1][name] * factor**n}) for n in (1, 2))
                        best = until_worse(chain([start], moves), itemgetter(0))
        return best[1:]

    def _choose_c(self, name: str, trials: Trials) -> tuple[int, Block]:
        ids = [id_ for fold in self._folds for id_ in self._examples.held_ids(fold)]
        by_step = (Block(name, ids, np.concatenate(held)) for held in zip(*map(trials, self._folds), strict=True))
        with progress(f"Choosing C for {name}", "values") as bar:

            def loss(candidate: tuple[int, Block]) -> float:
                bar.update()
                return self._fit(join([candidate[1]], self._ids))[1]

            return until_worse(enumerate(by_step), loss)

    def _mix(self, joined: np.ndarray, members: np.ndarray) -> Mix:
        fitted, scales = self._fit(joined[members])[0], np.zeros(len(members))
        scales[members] = fitted.scales
        # Balanced weights aim at mean recall. Macro-F1 peaks somewhere between that and the true prior.
        shares = np.linspace(0, 1, 5) if self._metric == "macro-f1" and len(self._ids) >= _TOO_FEW else [0]
        mixes = (Mix(scales, fitted.bias + share * self._log_prior) for share in shares)
        return max(mixes, key=lambda mix: self._value(mix, joined))

    def _fit(self, joined: np.ndarray) -> tuple[Mix, float]:
        """Minimises the log loss, which also calibrates. A weak prior holds the scales near an even average."""
        # Dev says nothing of a class that it lacks. Left in, that class's bias would sink.
        present, labels = np.unique(self._labels, return_inverse=True)
        joined, blocks, rows = joined[..., present], len(joined), np.arange(len(labels))
        start = np.r_[np.full(blocks, 1 / blocks), np.zeros(len(present))]

        def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
            log_p = log_softmax(Mix(x[:blocks], x[blocks:]).logits(joined), axis=1)
            errors = np.exp(log_p)
            errors[rows, labels] -= 1
            errors *= self._weights[:, None]
            value = -self._weights @ log_p[rows, labels] + 0.25 * (x - start) @ (x - start)
            return value, np.r_[np.tensordot(joined, errors, 2), errors.sum(axis=0)] + 0.5 * (x - start)

        bounds = [(0, None)] * blocks + [(None, None)] * len(present)
        x = start if len(rows) < _TOO_FEW else minimize(loss, start, jac=True, bounds=bounds).x
        bias = np.zeros(self._classes)
        bias[present] = x[blocks:]
        return Mix(x[:blocks], bias), loss(x)[0]

    def _scores(self, mix: Mix, joined: np.ndarray) -> Scores:
        return Scores.of(self._labels, mix.logits(joined).argmax(axis=1), self._classes)

    def _value(self, mix: Mix, joined: np.ndarray) -> float:
        return self._scores(mix, joined).by(self._metric)
