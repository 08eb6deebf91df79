"""What auto does with few labels and a budget. Tiny models stand in for the large ones."""

from dataclasses import replace

import numpy as np
import pytest

from nbmlm_fairseq import TextClassifier
from nbmlm_fairseq.classifier.rows import Texts
from nbmlm_fairseq.fit import large, tune
from nbmlm_fairseq.fit.plan import context_of
from nbmlm_fairseq.parts import cloze, sentence
from nbmlm_fairseq.parts.cloze import adapting, choosing
from nbmlm_fairseq.parts.examples import Examples, Fold
from nbmlm_fairseq.parts.settings import FitSettings


@pytest.fixture(autouse=True)
def _tiny_models(tiny_model, monkeypatch):
    monkeypatch.setattr(sentence, "ENGLISH_ENCODER", str(tiny_model("distilbert")))
    monkeypatch.setattr(sentence, "LARGE_ENGLISH_ENCODER", str(tiny_model("bert")))
    monkeypatch.setattr(choosing, "ENGLISH_MODEL", str(tiny_model("roberta")))


@pytest.fixture(scope="module")
def marked(texts):
    """Texts that end in the word of their class, which even a random model sees."""
    labels = np.arange(200) % 2
    return [f"{text[:60]}{[' good', ' bad'][label] * 6}" for text, label in zip(texts, labels, strict=False)], labels


def fitted_on(marked, **settings):
    texts, labels = marked
    return TextClassifier(epochs=2, threads=1, **settings).fit(texts[:20], labels[:20], unlabeled=texts[20:150])


def test_with_a_budget_auto_takes_both_large_models(marked, tiny_model, tmp_path, monkeypatch):
    lessons = []
    monkeypatch.setattr(adapting, "_LEAST_TEXTS", 100)
    monkeypatch.setattr(
        cloze, "adapted", lambda context, *_: lessons.append(adapting._with_guessed_weights(context).lessons)
    )
    fitted = fitted_on(marked, minutes=15)
    texts, labels = marked
    assert list(fitted._classifier.parts) == ["dv", "bon", "sentence", "cloze"]
    assert fitted._classifier.about["sentence"]["encoder"] == str(tiny_model("bert"))
    assert fitted.score(texts[150:], labels[150:]) > 0.95
    (guessed,) = lessons  # the masks follow the sentence encoder's guesses
    assert guessed.uses == ("weights",) and len(guessed.rows) > 100
    assert np.mean(guessed.labels == labels[20 + guessed.rows]) > 0.95

    fitted.save(tmp_path / "model")
    loaded = TextClassifier.load(tmp_path / "model")
    assert loaded.method == "auto" and loaded.sentence_encoder is None
    np.testing.assert_array_equal(loaded.predict_proba(texts), fitted.predict_proba(texts))


@pytest.mark.parametrize("settings", [{}, {"minutes": 2}, {"minutes": 15, "method": "dv+bon+sentence"}])
def test_otherwise_no_large_model_is_opened(settings, marked, tiny_model, monkeypatch):
    monkeypatch.delattr(sentence, "LARGE_ENGLISH_ENCODER")
    fitted = fitted_on(marked, **settings)
    assert list(fitted._classifier.parts) == ["dv", "bon", "sentence"]


def test_a_masked_model_that_adds_little_is_left_out(marked, tiny_model, monkeypatch):
    def contrary(self, fold, own=cloze.ClozePart._held_out_logits):
        return (-logits for logits in own(self, fold))

    monkeypatch.setattr(cloze.ClozePart, "_held_out_logits", contrary)
    texts, labels = marked
    classifier = TextClassifier(epochs=2, threads=1, minutes=15).fit(texts, labels)._classifier
    assert "cloze" not in classifier.parts and classifier.about["sentence"]["encoder"] == str(tiny_model("bert"))


def test_without_the_large_models_auto_goes_on_and_says_so(marked, tiny_model, tmp_path, said, monkeypatch):
    monkeypatch.setattr(choosing, "ENGLISH_MODEL", str(tmp_path / "missing"))
    assert fitted_on(marked, minutes=15)._classifier.about["sentence"]["encoder"] == str(tiny_model("distilbert"))
    assert "auto keeps to its small encoder" in said.text and "no such folder" in said.text


def test_on_long_texts_they_only_teach(marked, tiny_model, monkeypatch):
    """The teachers are made to give the wrong class, so that only a student of theirs would."""

    def contrary(context, own=large._guesses):
        guesses = own(context)
        return replace(guesses, logits=lambda rows: -guesses.logits(rows))

    monkeypatch.setattr(large, "LONG_TEXTS", 5)
    monkeypatch.setattr(large, "_guesses", contrary)
    classifier = fitted_on(marked, minutes=15)._classifier
    assert list(classifier.parts) == ["dv", "bon", "sentence"] and classifier.about["guessed_by_large_models"] == 130
    assert classifier.about["sentence"]["encoder"] == str(tiny_model("distilbert"))
    assert classifier.about["scales"]["sentence"] < 0.3 and classifier.about["dev"]["dv"]["accuracy"] < 0.7


def test_a_folds_guesses_do_not_depend_on_its_held_out_labels(marked, tmp_path):
    texts, labels = marked
    settings = FitSettings("sentence", threads=1)

    def guesses_given(labels):
        examples = Examples(Texts.numbered(texts[:20]), labels, ["a", "b"], unlabeled=texts[20:150])
        return large._guesses(context_of(examples, settings, tmp_path)).logits

    changed = np.append(labels[:14], 1 - labels[14:20])
    first, second = guesses_given(labels[:20]), guesses_given(changed)
    np.testing.assert_array_equal(first(np.arange(14)), second(np.arange(14)))
    assert np.abs(first(np.arange(20)) - second(np.arange(20))).max() > 0.1


def test_slow_parts_are_tuned_on_the_documents_that_all_have_read():
    def fold(fit, held):
        return Fold(np.array(fit), np.array(held))

    every, fewer = [fold([0, 1, 2], [3, 4]), fold([3, 4], [0, 1, 2])], [fold([0, 2], [4]), fold([4], [0, 2])]
    assert tune._shared_folds([every, every]) is every
    (shared,) = tune._shared_folds([every[:1], fewer])
    assert (shared.fit.tolist(), shared.held.tolist()) == ([0, 2], [4])


def test_on_a_gpu_auto_takes_the_larger_sentence_encoder(texts, tiny_model, monkeypatch):
    monkeypatch.setattr(sentence, "has_gpu", lambda: True)
    assert sentence.open_encoder(texts, FitSettings())[0].name == str(tiny_model("bert"))
    assert sentence.open_encoder(texts, FitSettings("sentence"))[0].name == str(tiny_model("distilbert"))
