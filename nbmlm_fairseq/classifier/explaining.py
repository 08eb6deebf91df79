"""Names the words that moved a classifier's decision most.

A word's effect is what it adds to the log odds of the predicted class, summed over the parts that took part in the
decision. A part that is linear in its n-grams gives that exactly. Any other is run again without the word.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nbmlm_fairseq.classifier.rows import FittedPart, Texts
from nbmlm_fairseq.classifier.saved import Classifier
from nbmlm_fairseq.tokens.ngrams import NgramVocabulary
from nbmlm_fairseq.tokens.words import LATEST_RULE, word_spans

_MOST_CANDIDATES = 64  # words of a text; each costs one more run of the parts that are not linear


class WordEffect(NamedTuple):
    word: str
    effect: float  # above zero if the word speaks for the predicted class


def explain(classifier: Classifier, text: str, count: int) -> list[WordEffect]:
    """Return the ``count`` words with the largest effects of either sign, the largest first."""
    text = unicodedata.normalize("NFC", classifier.cleaning(text))
    spans = word_spans(text, _word_rule(classifier))
    words = list(dict.fromkeys(word for word, _, _ in spans))
    if not words:
        return []
    logits, deciders = classifier.decision(text)
    direction = classifier.kind.toward_the_best(logits)

    effects = dict.fromkeys(words, 0.0)
    linear = [(part, scale) for part, scale in deciders if hasattr(part, "logits_by_word")]
    for part, scale in linear:
        for word, own_logits in part.logits_by_word(text).items():
            effects[word] = effects.get(word, 0.0) + scale * float(own_logits @ direction)

    others = [(part, scale) for part, scale in deciders if not hasattr(part, "logits_by_word")]
    if others:
        # Of a long text, the words that the linear parts rate highest are tried, and failing those the first ones.
        words = sorted(words, key=lambda word: -abs(effects[word]))[: max(count, _MOST_CANDIDATES)]
        variants = [text, *(_without(word, text, spans) for word in words)]
        for part, scale in others:
            with_all, *without_each = _logits_of(part, variants) @ direction
            for word, without in zip(words, without_each, strict=True):
                effects[word] += scale * float(with_all - without)

    ranked = sorted(words, key=lambda word: -abs(effects[word]))
    return [WordEffect(word, effects[word]) for word in ranked[:count] if effects[word]]


def _word_rule(classifier: Classifier) -> int:
    """Return the rule by which the classifier's n-grams split words. Document vectors keep theirs in ``model``."""
    for part in classifier.parts.values():
        vocabulary = getattr(getattr(part, "model", part), "vocabulary", None)
        if isinstance(vocabulary, NgramVocabulary):
            return vocabulary.word_rule
    return LATEST_RULE


def _without(word: str, text: str, spans: Sequence[tuple[str, int, int]]) -> str:
    kept = []
    position = 0
    for own, start, end in spans:
        if own == word:
            kept.append(text[position:start])
            position = end
    return " ".join(piece.strip() for piece in (*kept, text[position:]) if piece.strip())


def _logits_of(part: FittedPart, texts: list[str]) -> np.ndarray:
    ids = [str(row) for row in range(len(texts))]
    return part(Texts(ids, texts)).in_order_of(ids).values
