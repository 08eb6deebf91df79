"""``--classes``: guesses labels for the unlabelled texts, from the classes' names and from any true labels.

The guesses are lessons, like a teacher's. ``self_training.py`` has the mathematics.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from nbmlm_fairseq.classifier.rows import Texts
from nbmlm_fairseq.corpus.class_names import ClassNames, phrasings
from nbmlm_fairseq.corpus.documents import digest, quoted
from nbmlm_fairseq.corpus.draws import DEV_SHARE, first_of_each
from nbmlm_fairseq.corpus.lessons import FROM_NAMES, USES, Lessons, Material, Sketch, Teacher, surest_of_each_class
from nbmlm_fairseq.errors import NbmlmError, worded
from nbmlm_fairseq.fit.self_training import Pile, View, corrected_by_labels, guessed_from_names
from nbmlm_fairseq.linear.bags import presence
from nbmlm_fairseq.parts.examples import Examples
from nbmlm_fairseq.parts.frozen.language import is_english
from nbmlm_fairseq.parts.frozen.reading import Reading, in_stratified_order
from nbmlm_fairseq.parts.sentence import ENGLISH_ENCODER, MULTILINGUAL_ENCODER
from nbmlm_fairseq.parts.settings import FitSettings
from nbmlm_fairseq.tokens.copies import originals
from nbmlm_fairseq.tokens.ngrams import RESERVED, NgramVocabulary
from nbmlm_fairseq.tokens.words import WordIndexer

log = logging.getLogger(__name__)

SECOND_ENGLISH_ENCODER = "sentence-transformers/all-mpnet-base-v2"  # it only guesses, and is not in the saved model
_CHARACTERS_FOR_SECOND = 300  # of each text, as that encoder is four times as slow

# As many texts are guessed as have so many characters, within these bounds.
_CHARACTERS = 750_000
_FEWEST_TEXTS, _MOST_TEXTS = 1500, 6000
_TEXTS_WHATEVER_THE_BUDGET = 200
_SHARE_OF_BUDGET = 0.5
_MOST_LABELS = 2000  # that correct the guesses; the model itself learns from all

_MOST_WORDS = 1500  # the commonest, which are compared with the names one by one
_LEAST_TEXTS_OF_NGRAM = 3
_LABELS_FOR_DEV = 500  # with fewer, a fifth would be missed in learning, and would give a noisy score
_LABELS_FOR_DEV_WITHOUT_GUESSES = 30
_LABELS_A_CLASS_FOR_DEV = 5
_LABELS_THAT_REPLACE_NAMES = 50  # in every class
_TEXTS_A_CLASS = 10  # on average; with fewer, the user is warned
_WORDS_SHOWN = 6
_TEXTS_SHOWN = 3


def guess(examples: Examples, settings: FitSettings, test_texts: Sequence[str]) -> Examples:
    """Return the examples with lessons, with each name as a text of its class, and with one dev split.

    Where the true labels are too few to spare a fifth, the dev split is of guesses. It then serves for tuning alone.
    """
    assert settings.classes
    train_sizes = np.bincount(examples.labels[: len(examples.labels) - examples.given_dev], None, len(examples.classes))
    if train_sizes.min() >= _LABELS_THAT_REPLACE_NAMES:
        log.info("Every class has %d labels or more, so the names have nothing to add", _LABELS_THAT_REPLACE_NAMES)
        return examples

    rows = _rows_to_guess(examples.unlabeled, [*examples.labelled.texts, *test_texts, *examples.strangers])
    examples = _with_any_true_dev_split(examples, len(rows), settings.seed)
    train = len(examples.labels) - examples.given_dev
    material = Material(
        train_texts=examples.labelled.texts[:train],
        train_labels=examples.labels[:train],
        train_groups=None,
        classes=examples.classes,
        unlabeled_ids=examples.unlabeled_ids,
        unlabeled_texts=examples.unlabeled,
        rows=rows,
    )
    _check_material(material, settings.classes)
    student = examples.with_first_rows(*_names_as_texts(settings.classes))
    if settings.abstain and not (len(rows) or examples.given_dev):  # the names are no sample of the texts to come
        raise NbmlmError(
            "To learn when to abstain, some of your texts must be held out, and these labels are too few. "
            f"{worded('Give --unlabeled', 'Pass unlabelled texts')}, or add labels."
        )
    if not len(rows):
        return student if examples.given_dev else student.with_guessed_dev(*_names_as_texts(settings.classes, "dev"))

    readings = _open_encoders([*material.train_texts, *(examples.unlabeled[row] for row in rows)], settings)
    rows, scores, sketches = _guesses(material, readings, settings)
    is_dev = np.zeros(len(rows), bool)
    if not examples.given_dev:  # at random, and not the surest, so that they are like the texts to come
        is_dev[np.random.default_rng(settings.seed).permutation(len(rows))[:: round(1 / DEV_SHARE)]] = True
        dev = Texts([f"guessed:{row}" for row in rows[is_dev]], [examples.unlabeled[row] for row in rows[is_dev]])
        student = student.with_guessed_dev(dev, scores[is_dev].argmax(axis=1))
    student = student.with_lessons(_lessons(rows[~is_dev], scores[~is_dev], USES, sketches))
    return replace(student, reading=readings[0])


def guesser_of(names: ClassNames, uses: tuple[str, ...], seed: int, sentence_encoder: str | None) -> Teacher:
    """Return what labels the unlabelled texts of a data directory."""
    settings = FitSettings(classes=names, seed=seed, sentence_encoder=sentence_encoder)

    def label(material: Material) -> Lessons:
        texts = [material.unlabeled_texts[row] for row in material.rows]
        material = replace(material, rows=material.rows[_rows_to_guess(texts, [])])
        _check_material(material, names)
        rows, scores, sketches = _guesses(material, _open_encoders(texts, settings), settings)
        return _lessons(rows, scores, uses, sketches)

    return label


def _rows_to_guess(unlabeled: Sequence[str], spoken_for: Sequence[str]) -> np.ndarray:
    """Return the rows of the distinct texts that are not blank, and are no copy of a text that is spoken for."""
    digests = np.array([digest(text) for text in unlabeled], np.uint64)
    is_new = ~np.isin(digests, np.array([digest(text) for text in spoken_for], np.uint64))
    has_text = np.array([bool(text.strip()) for text in unlabeled], bool)
    return np.flatnonzero(first_of_each(digests) & is_new & has_text)


def _with_any_true_dev_split(examples: Examples, texts_to_guess: int, seed: int) -> Examples:
    enough = np.clip(texts_to_guess / 2, _LABELS_FOR_DEV_WITHOUT_GUESSES, _LABELS_FOR_DEV)
    needed = max(enough, _LABELS_A_CLASS_FOR_DEV * len(np.unique(examples.labels)))
    if examples.given_dev or len(examples.labels) < needed:
        return examples
    (fold,) = examples.folds(seed, needs_dev_split=True)
    return examples.only(np.append(fold.fit, fold.held), given_dev=len(fold.held))


def _check_material(material: Material, names: ClassNames) -> None:
    give_texts = worded("Give --unlabeled", "Pass more unlabelled texts")
    if not len(material.rows) and not len(material.train_labels):
        raise NbmlmError(
            "To learn from names, there must be unlabelled texts that are not blank, and are no copies of dev or test "
            f"texts. {give_texts}, with some hundreds of the texts that the model is for."
        )
    without_labels = [name for label, name in enumerate(names) if label not in material.train_labels]
    for name in without_labels:
        if not names[name] and not name.strip("0123456789+-._ "):
            raise NbmlmError(
                f"The name {quoted(name)} says nothing of its class, and no text has that label. Give it a description."
            )
    if without_labels and len(material.rows) < _TEXTS_A_CLASS * len(without_labels):
        log.warning(
            "%s unlabelled texts are too few to learn %d classes well from their names alone. %s, with some thousands",
            len(material.rows),
            len(without_labels),
            give_texts,
        )


def _names_as_texts(names: ClassNames, prefix: str = "name") -> tuple[Texts, np.ndarray]:
    """Return the phrasings of each name, with their classes. They give every class an example."""
    by_class = [phrasings(*entry) for entry in names.items()]
    texts = [text for own in by_class for text in own]
    labels = np.repeat(np.arange(len(names)), len(by_class[0]))
    return Texts([f"{prefix}:{row}" for row in range(len(texts))], texts), labels


def _open_encoders(texts: Sequence[str], settings: FitSettings) -> list[Reading]:
    """Return the encoder that the part ``sentence`` would choose, and for English a second one."""
    if settings.sentence_encoder:
        names = [settings.sentence_encoder]
    else:
        names = [ENGLISH_ENCODER, SECOND_ENGLISH_ENCODER] if is_english(texts) else [MULTILINGUAL_ENCODER]
    log.info("Guessing labels from the names, with %s", " and ".join(map(str, names)))
    try:
        return [Reading.open(str(name), settings) for name in names]
    except ImportError as error:
        raise NbmlmError(f"Names are read by a sentence encoder, which needs {error.name}. Install it.") from None
    except NbmlmError as error:
        flag = worded("--sentence-encoder", "sentence_encoder=")
        raise NbmlmError(f"{error} Names need a sentence encoder. With {flag}, no other one is used.") from None


def _guesses(
    material: Material, readings: Sequence[Reading], settings: FitSettings
) -> tuple[np.ndarray, np.ndarray, list[Sketch]]:
    """Return the rows of the unlabelled texts that were guessed, their scores, and a sketch of each class."""
    assert settings.classes
    generator = np.random.default_rng(settings.seed)
    labelled = in_stratified_order(np.arange(len(material.train_labels)), material.train_labels, generator)
    rows = material.rows[_stable_shuffle([material.unlabeled_texts[row] for row in material.rows], settings.seed)]
    count = _affordable([material.unlabeled_texts[row] for row in rows[:_FEWEST_TEXTS]], readings, settings)
    labelled, rows = labelled[: min(count, _MOST_LABELS)], np.sort(rows[:count])
    texts = [*(material.train_texts[row] for row in labelled), *(material.unlabeled_texts[row] for row in rows)]

    words, ngrams = _words_and_ngrams(texts)
    held_words = ngrams[:, RESERVED : RESERVED + len(words)]
    names, _ = _names_as_texts(settings.classes)
    views = []
    for reading, readable in zip(readings, _as_read(texts), strict=False):
        of_names = reading.mean_features(names.texts).reshape(len(material.classes), 2, -1).mean(axis=1)
        views.append(View(reading.mean_features(readable), of_names, reading.mean_features(words[:_MOST_WORDS])))
    pile = Pile.of(views, held_words[:, :_MOST_WORDS], ngrams)
    scores = guessed_from_names(pile)
    if len(labelled):
        scores = corrected_by_labels(pile, scores, material.train_labels[labelled])

    scores = scores[len(labelled) :]
    sketches = _sketches(rows, scores, words, _of_originals(held_words[len(labelled) :], texts[len(labelled) :]))
    _tell_of_guesses(material, len(rows), sketches)
    return rows, scores, sketches


def _stable_shuffle(texts: Sequence[str], seed: int) -> np.ndarray:
    """Return a random order that is kept when other texts come or go, so that next week's fit finds these cached."""
    return np.argsort(np.array([digest(f"{seed} {text}") for text in texts], np.uint64), kind="stable")


def _as_read(texts: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """Return what the first encoder reads of the texts, and what the second does."""
    return texts, [text[:_CHARACTERS_FOR_SECOND] for text in texts]


def _affordable(sample: Sequence[str], readings: Sequence[Reading], settings: FitSettings) -> int:
    """Return how many texts to guess. The clock has a say only under a budget, so that a fit repeats."""
    count = int(np.clip(_CHARACTERS / np.mean([len(text) for text in sample]), _FEWEST_TEXTS, _MOST_TEXTS))
    if not settings.minutes:
        return count
    seconds = sum(reading.seconds_a_text(own) for reading, own in zip(readings, _as_read(sample), strict=False))
    return min(count, max(_TEXTS_WHATEVER_THE_BUDGET, int(_SHARE_OF_BUDGET * 60 * settings.minutes / seconds)))


def _words_and_ngrams(texts: Sequence[str]) -> tuple[list[str], sparse.csr_matrix]:
    """Return the words, the commonest first, and mark the words and pairs that each text shares with some others."""
    indexer = WordIndexer()
    items = indexer.encode(texts)
    vocabulary = NgramVocabulary.build(items, indexer.words, order=2, min_count=1)
    marks = presence(vocabulary.transform(items), len(vocabulary))
    is_common = marks.getnnz(axis=0) >= _LEAST_TEXTS_OF_NGRAM
    is_common[:RESERVED] = True
    words = [word for word, is_kept in zip(vocabulary.words, is_common[RESERVED:], strict=False) if is_kept]
    return words, marks[:, is_common]


def _lessons(rows: np.ndarray, scores: np.ndarray, uses: tuple[str, ...], sketches: list[Sketch]) -> Lessons:
    kept = surest_of_each_class(scores) if len(rows) else np.empty(0, int)
    return Lessons(FROM_NAMES, uses, rows[kept], scores[kept].argmax(axis=1), sketches=sketches)


def _of_originals(held_words: sparse.csr_matrix, texts: Sequence[str]) -> sparse.csr_matrix:
    """Count near-copies as one text, and leave out the words of only one, as a saved model names typical words."""
    indexer = WordIndexer()
    is_original = originals(indexer.encode(texts), indexer.words) == np.arange(len(texts))
    kept = sparse.diags(is_original, dtype=float) @ held_words
    kept = sparse.csr_matrix(kept @ sparse.diags(kept.getnnz(axis=0) > 1, dtype=float))
    kept.eliminate_zeros()
    return kept


def _sketches(rows: np.ndarray, scores: np.ndarray, words: list[str], held_words: sparse.csr_matrix) -> list[Sketch]:
    """A word is typical if it is in many of a class's texts, and in a far larger share of them than of all."""
    labels = scores.argmax(axis=1)
    overall_rates = (held_words.getnnz(axis=0) + 1) / (len(rows) + 1)
    is_word = np.array([any(map(str.isalpha, word)) for word in words], bool)
    sketches = []
    for label in range(scores.shape[1]):
        members = np.flatnonzero(labels == label)
        holders = held_words[members].getnnz(axis=0)
        expected = overall_rates * len(members)
        evidence = is_word * (holders * np.log((holders + 1) / (expected + 1)) - (holders - expected) / 2)
        best = np.argsort(-evidence, kind="stable")[:_WORDS_SHOWN]
        typical = [words[word] for word in best if evidence[word] > 0 and holders[word] > expected[word]]
        surest = members[np.argsort(-scores[members, label], kind="stable")[:_TEXTS_SHOWN]]
        sketches.append(Sketch(len(members) / len(rows), typical, rows[surest].tolist()))
    return sketches


def _tell_of_guesses(material: Material, guessed: int, sketches: Sequence[Sketch]) -> None:
    lines = []
    for name, sketch in zip(material.classes, sketches, strict=True):
        if sketch.surest:
            lines.append(
                f"  {quoted(name)} {sketch.share:.1%}: {quoted(material.unlabeled_texts[sketch.surest[0]], 90)}"
            )
    log.info(
        "Guessed the labels of %s of the %s unlabelled texts. Each class's share, and its surest text:\n%s",
        f"{guessed:,}",
        f"{len(material.unlabeled_texts):,}",
        "\n".join(lines),
    )
    if empty := [quoted(name) for name, sketch in zip(material.classes, sketches, strict=True) if not sketch.surest]:
        log.warning(
            "No text was guessed to be of %s, so the model will seldom answer that. If there are such texts, describe "
            "the class in their words, or label a few",
            " or ".join(empty),
        )
