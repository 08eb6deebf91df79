"""Names the words that moved a classifier's decision most.

A word's effect is what it adds to the log odds of the predicted class, summed over the parts that took part in the
decision. A part that is linear in its n-grams gives that exactly. Any other first guesses at every word, and is then
run again without each of the few likeliest.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nbmlm_fairseq.classifier.rows import DocumentRows, Texts
from nbmlm_fairseq.classifier.saved import Answers, Classifier
from nbmlm_fairseq.progress import progress
from nbmlm_fairseq.tokens.ngrams import NgramVocabulary
from nbmlm_fairseq.tokens.words import LATEST_RULE, word_spans

_SPARE_CANDIDATES = 1  # words that are tested beyond those asked for; each costs about one more prediction
_WEIGHT_OF_A_GUESS_AGAINST = 0.3  # a word that is guessed to speak against the answer is less often a telling one
_TEXTS_AT_ONCE = 512


class WordEffect(NamedTuple):
    word: str
    effect: float  # above zero if the word speaks for the predicted class


def explain(classifier: Classifier, texts: Sequence[str], count: int) -> tuple[Answers, list[list[WordEffect]]]:
    """Return the answers, and for each text ``count`` words with large effects of either sign, the largest first."""
    witnesses = {name: _Witness(part) for name, part in classifier.parts.items()}
    witnessed: Classifier = replace(classifier, parts=dict(witnesses))  # type: ignore[arg-type]
    answers = witnessed.answers(texts)
    for witness in witnesses.values():
        witness.has_answered = True
    explanations = []
    with progress("Explaining", "documents", len(texts)) as bar:
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            cleaned = map(classifier.cleaning, texts[start : start + _TEXTS_AT_ONCE])
            some = [unicodedata.normalize("NFC", text) for text in cleaned]
            explanations += _explanations(witnessed, witnesses, some, count, _word_rule(classifier))
            bar.update(len(some))
    return answers, explanations


@dataclass(eq=False)
class _Case:
    """One text while it is being explained."""

    text: str
    spans: list[tuple[str, int, int]]
    direction: np.ndarray  # takes logits to the predicted class's log odds
    effects: dict[str, float]  # by word, as far as they are known
    guesses: dict[str, float]  # of the rest
    tested: list[str]  # the words whose effects will be whole

    def choose_words(self, count: int) -> None:
        def promise(word: str) -> float:
            expected = self.effects[word] + self.guesses[word]
            return max(expected, -_WEIGHT_OF_A_GUESS_AGAINST * expected)

        self.tested = sorted(self.effects, key=promise, reverse=True)[:count]

    def without(self, word: str) -> str:
        kept = []
        position = 0
        for own, start, end in self.spans:
            if own == word:
                kept.append(self.text[position:start])
                position = end
        return " ".join(piece.strip() for piece in (*kept, self.text[position:]) if piece.strip())

    def largest(self, count: int) -> list[WordEffect]:
        ranked = sorted(self.tested, key=lambda word: -abs(self.effects[word]))
        return [WordEffect(word, self.effects[word]) for word in ranked[:count] if self.effects[word]]


def _explanations(
    classifier: Classifier, witnesses: dict[str, _Witness], texts: list[str], count: int, word_rule: int
) -> list[list[WordEffect]]:
    cases = []
    for text, logits in zip(texts, classifier.logits(texts), strict=True):
        spans = word_spans(text, word_rule)
        zeros = {word: 0.0 for word, _, _ in spans}
        cases.append(_Case(text, spans, classifier.kind.toward_the_best(logits), zeros, dict(zeros), list(zeros)))

    to_run_again: list[tuple[_Witness, dict[_Case, float]]] = []
    for name, factors in classifier.factors(texts).items():
        witness = witnesses[name]
        has_a_say = {case: float(factor) for case, factor in zip(cases, factors, strict=True) if factor and case.spans}
        if hasattr(witness.part, "logits_by_word"):
            for case, factor in has_a_say.items():
                for word, logits in witness.part.logits_by_word(case.text).items():
                    if word in case.effects:
                        case.effects[word] += factor * float(logits @ case.direction)
        else:
            witness.guess(has_a_say)
            to_run_again.append((witness, has_a_say))

    for case in {case for _, has_a_say in to_run_again for case in has_a_say}:
        case.choose_words(count + _SPARE_CANDIDATES)
    for witness, has_a_say in to_run_again:
        witness.test(has_a_say)
    return [case.largest(count) for case in cases]


class _Witness:
    """Stands in for a part, and remembers what that has said, so that explaining reads no text a second time."""

    def __init__(self, part: Any) -> None:
        self.part = part
        self.has_answered = False  # from then on, only its logits are wanted
        self._logits: dict[str, np.ndarray] = {}
        self._token_logits: dict[str, np.ndarray] = {}
        self._word_logits: dict[str, np.ndarray] = {}

    def __call__(self, documents: Texts) -> DocumentRows:
        if documents.texts and all(text in self._logits for text in documents.texts) and self.has_answered:
            return DocumentRows("", documents.ids, np.array([self._logits[text] for text in documents.texts]))
        if getattr(self.part, "knows_token_logits", False):
            rows, token_logits = self.part.with_token_logits(documents)
            self._token_logits.update(zip(documents.texts, token_logits, strict=True))
        else:
            rows = self.part(documents).in_order_of(documents.ids)
        self._logits.update(zip(documents.texts, rows.values, strict=True))
        return rows

    def guess(self, cases: dict[_Case, float]) -> None:
        """Go by what each token has added to the logits. Where the part cannot tell, ask it about each word alone."""
        if self._token_logits:
            for case, factor in cases.items():
                by_token = factor * self._token_logits[case.text] @ case.direction
                starts, ends = self.part.encoder.framing.offsets(case.text)[: len(by_token)].T
                for word, start, end in case.spans:
                    own = slice(np.searchsorted(ends, start, "right"), np.searchsorted(starts, end))
                    case.guesses[word] += float(by_token[own].sum())
            return
        new = list({word: None for case in cases for word in case.guesses if word not in self._word_logits})
        self._word_logits.update(zip(new, self._ask(new), strict=True))
        for case, factor in cases.items():
            alone = np.array([self._word_logits[word] for word in case.guesses]) @ case.direction
            for word, guess in zip(case.guesses, 2 * factor * (alone - alone.mean()) / len(alone), strict=True):
                case.guesses[word] += float(guess)

    def test(self, cases: dict[_Case, float]) -> None:
        trials = [(case, word) for case in cases for word in case.tested]
        for (case, word), logits in zip(trials, self._ask([case.without(word) for case, word in trials]), strict=True):
            case.effects[word] += cases[case] * float((self._logits[case.text] - logits) @ case.direction)

    def _ask(self, texts: list[str]) -> Any:
        documents = Texts.numbered(texts)
        return self.part(documents).in_order_of(documents.ids).values if texts else []


def _word_rule(classifier: Classifier) -> int:
    """Return the rule by which the classifier's n-grams split words. Document vectors keep theirs in ``model``."""
    for part in classifier.parts.values():
        vocabulary = getattr(getattr(part, "model", part), "vocabulary", None)
        if isinstance(vocabulary, NgramVocabulary):
            return vocabulary.word_rule
    return LATEST_RULE
