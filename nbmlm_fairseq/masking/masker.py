"""Turns a scheme's scores into logits, draws a sample's targets by them, and hides those (NB-MLM, section 3)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.masking.schemes import PositionScores
from nbmlm_fairseq.masking.schemes.uniform import equal_scores
from nbmlm_fairseq.tokens.subwords import Spelling
from nbmlm_fairseq.tokens.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class PositionLogits:
    """``P(pos) ~ exp(fi(w_pos) / T)`` (NB-MLM, section 3). A call returns the exponent for each position."""

    scores: PositionScores
    temperature: float

    def __post_init__(self) -> None:
        if not self.temperature > 0:
            raise NbmlmError(f"The temperature must be above zero, not {self.temperature}. The paper uses 0.1 to 0.8.")

    def __call__(self, ids: np.ndarray) -> np.ndarray:
        return self.scores(ids) / self.temperature


UNIFORM_LOGITS = PositionLogits(equal_scores, 1.0)


@dataclass(frozen=True)
class MaskRates:
    """How many positions are targets, and what becomes of them. The names and defaults are fairseq's."""

    mask_prob: float = 0.15  # the share of a sample's text that becomes targets
    random_token_prob: float = 0.1  # the share of targets that are replaced by a random token
    leave_unmasked_prob: float = 0.1  # the share of targets that stay as they are; the rest become the mask

    def __post_init__(self) -> None:
        if not 0 < self.mask_prob <= 1:
            raise NbmlmError(f"--mask-prob must be above 0 and at most 1, not {self.mask_prob}.")
        shares = (self.random_token_prob, self.leave_unmasked_prob)
        if not (min(shares) >= 0 and sum(shares) <= 1):
            raise NbmlmError("--random-token-prob and --leave-unmasked-prob must be 0 or more, and sum to at most 1.")


def sample_generator(seed: int, epoch: int, sample: int) -> np.random.Generator:
    """Return the source of all a sample's randomness, so that its mask does not depend on workers, ranks or order."""
    return np.random.default_rng([seed % 2**32, epoch, sample])


class Masker:
    """Masks one sample at a time. Special tokens are never targets or replacements.

    Args:
        vocabulary: The tokens, with a mask token among them.
        rates: How many positions are targets, and what becomes of them.
        words: If it is given, the tokens of a word are masked together.
        frequencies: A count for each id. If it is given, random replacements are drawn in proportion to it.
    """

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
        self._cumulative_weights = np.cumsum(weights, dtype=np.float64)

    def __call__(
        self, ids: np.ndarray, logits: np.ndarray, generator: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the model's input, and the positions that it must predict.

        ``logits`` holds a score divided by the temperature for each position. Targets are drawn without replacement,
        in proportion to ``exp(logits)``. A sample that has any text gets at least one.
        """
        positions = np.flatnonzero(self.is_text[ids])
        if not len(positions):
            return ids.copy(), positions
        # Rounding at random keeps the rate exact on average, however short the samples.
        wanted = int(self.rates.mask_prob * len(positions) + generator.random())
        wanted = min(max(wanted, 1), len(positions))
        if self.words is None:
            order = _draw_order(logits[positions], generator)
            targets = positions[order[:wanted]]
            fates = generator.random(wanted)
        else:
            starts_word = self.words.word_starts(ids)[positions]
            word_of_position = np.cumsum(starts_word) - 1
            word_is_chosen = _draw_words(logits[positions], starts_word, wanted, generator)
            is_target = word_is_chosen[word_of_position]
            targets = positions[is_target]
            fate_of_word = generator.random(len(word_is_chosen))
            fates = fate_of_word[word_of_position[is_target]]
        return self._hide(ids, targets, fates, generator), targets

    def _hide(
        self, ids: np.ndarray, targets: np.ndarray, fates: np.ndarray, generator: np.random.Generator
    ) -> np.ndarray:
        """Return a copy of ``ids`` with the targets hidden.

        A target's fate is a uniform number in [0, 1). The lowest give a random token, the next leave the token as it
        is, and the rest give the mask.
        """
        replaced = targets[fates < self.rates.random_token_prob]
        masked = targets[fates >= self.rates.random_token_prob + self.rates.leave_unmasked_prob]
        inputs = ids.copy()
        inputs[masked] = self.mask_id
        total_weight = self._cumulative_weights[-1]
        draws = generator.random(len(replaced)) * total_weight
        inputs[replaced] = np.searchsorted(self._cumulative_weights, draws, "right")
        return inputs


def _draw_order(logits: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Return the order in which the entries come when drawn without replacement, in proportion to ``exp(logits)``.

    Sorting by logit plus Gumbel noise gives that distribution with no ``exp`` to overflow.
    """
    return np.argsort(-(logits + generator.gumbel(size=len(logits))))


def _draw_words(logits: np.ndarray, starts_word: np.ndarray, wanted: int, generator: np.random.Generator) -> np.ndarray:
    """Draw words until their tokens come nearest to ``wanted``, and return for each word whether it was drawn.

    A word is as likely as its likeliest token. At least one is drawn.
    """
    first_tokens = np.flatnonzero(starts_word)
    word_logits = np.maximum.reduceat(logits, first_tokens)
    order = _draw_order(word_logits, generator)
    lengths = np.diff(first_tokens, append=len(starts_word))[order]
    midpoints = np.cumsum(lengths) - lengths / 2  # a word brings the total nearer if more than half of it fits
    drawn = max(1, int(np.searchsorted(midpoints, wanted)))
    is_chosen = np.zeros(len(first_tokens), bool)
    is_chosen[order[:drawn]] = True
    return is_chosen
