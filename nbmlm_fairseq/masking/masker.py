"""Draws a sample's targets and hides them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.spelling import Spelling
from nbmlm_fairseq.tokens.vocabulary import Vocabulary


@dataclass(frozen=True)
class MaskRates:
    mask_prob: float = 0.15
    random_token_prob: float = 0.1
    leave_unmasked_prob: float = 0.1

    def __post_init__(self) -> None:
        if not 0 < self.mask_prob <= 1:
            raise NbmlmError(f"--mask-prob must be above 0 and at most 1, not {self.mask_prob}.")
        shares = (self.random_token_prob, self.leave_unmasked_prob)
        if not (min(shares) >= 0 and sum(shares) <= 1):
            raise NbmlmError("--random-token-prob and --leave-unmasked-prob must be 0 or more, and sum to at most 1.")


def sample_generator(seed: int, epoch: int, sample: int) -> np.random.Generator:
    """All of a sample's randomness, so that masks do not depend on workers, ranks or order."""
    return np.random.default_rng([seed % 2**32, epoch, sample])


class Masker:
    """``words`` switches on whole-word masking. ``frequencies`` weights the random replacements."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        rates: MaskRates,
        words: Spelling | None = None,
        frequencies: np.ndarray | None = None,
    ) -> None:
        self.rates = rates
        self.words = words
        self.mask_id = vocabulary.specials.mask
        self.is_text = ~vocabulary.is_special
        weights = self.is_text if frequencies is None else frequencies * self.is_text
        if not weights.any():
            raise NbmlmError(f"{vocabulary.name} has no tokens, or no counts, to draw replacements from.")
        self._cumulative = np.cumsum(weights, dtype=np.float64)

    def __call__(
        self, ids: np.ndarray, logits: np.ndarray, generator: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The model's input, and the positions that it must predict."""
        positions = np.flatnonzero(self.is_text[ids])
        if not len(positions):
            return ids.copy(), positions
        # Rounding at random keeps the rate exact on average, however short the samples.
        wanted = min(len(positions), max(1, int(self.rates.mask_prob * len(positions) + generator.random())))
        if self.words is None:
            targets = positions[_draw_order(logits[positions], generator)[:wanted]]
            fate = generator.random(wanted)
        else:
            starts = self.words.word_starts(ids)[positions]
            word = np.cumsum(starts) - 1
            chosen = _draw_words(logits[positions], starts, wanted, generator)[word]
            targets = positions[chosen]
            fate = generator.random(word[-1] + 1)[word[chosen]]

        inputs = ids.copy()
        inputs[targets[fate >= self.rates.random_token_prob + self.rates.leave_unmasked_prob]] = self.mask_id
        replaced = targets[fate < self.rates.random_token_prob]
        draws = generator.random(len(replaced)) * self._cumulative[-1]
        inputs[replaced] = np.searchsorted(self._cumulative, draws, "right")
        return inputs, targets


def _draw_order(logits: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """The order of drawing without replacement, in proportion to ``exp(logits)``.

    Sorting by logit plus Gumbel noise gives that distribution with no ``exp`` to overflow.
    """
    return np.argsort(-(logits + generator.gumbel(size=len(logits))))


def _draw_words(logits: np.ndarray, starts: np.ndarray, wanted: int, generator: np.random.Generator) -> np.ndarray:
    """Marks words, each as likely as its likeliest token, until their tokens come nearest to ``wanted``."""
    first = np.flatnonzero(starts)
    order = _draw_order(np.maximum.reduceat(logits, first), generator)
    lengths = np.diff(first, append=len(starts))[order]
    chosen = np.zeros(len(first), bool)
    chosen[order[: max(1, np.searchsorted(np.cumsum(lengths) - lengths / 2, wanted))]] = True
    return chosen
