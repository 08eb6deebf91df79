"""The part sentence, and --method auto. Most tests use a tiny random encoder, which knows only which words occur."""

import json
import logging
import pickle
import shutil
from collections import Counter

import numpy as np
import pytest
from helpers import SAMPLE, nbmlm, read_by, refusal, run, shared, word_order, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression

from nbmlm_fairseq import TextClassifier
from nbmlm_fairseq.classifier.encoder import OnnxEncoder
from nbmlm_fairseq.classifier.rows import Texts
from nbmlm_fairseq.classifier.saved import Referral
from nbmlm_fairseq.evaluation.kinds import OneLabel
from nbmlm_fairseq.fit import tune
from nbmlm_fairseq.fit.finish import lowest_threshold
from nbmlm_fairseq.fit.held_out import HeldOut, Prior
from nbmlm_fairseq.linear.dense import DenseRegression
from nbmlm_fairseq.parts import sentence
from nbmlm_fairseq.parts.examples import Examples, held_rows
from nbmlm_fairseq.parts.frozen import finetuning
from nbmlm_fairseq.parts.frozen.caches import converted_once
from nbmlm_fairseq.parts.frozen.head import GuessLearner, Standardizer, discriminant
from nbmlm_fairseq.parts.frozen.language import is_english
from nbmlm_fairseq.parts.frozen.reading import Reading, select

AFTER_QUICK_PARTS = Prior.firm([tune._SCALE_OF_QUICK_PARTS, 1])


@pytest.fixture
def encoded(monkeypatch):
    """Counts how often the encoder reads each sample, in eight bits."""
    counts = Counter()

    def run(self, samples, *args, original=OnnxEncoder.run, **options):
        if b"MatMulIntegerToFloat" in self.files["encoder.onnx"]:
            (warm_up,) = self.framing.windows(["a"]).items
            counts.update(sample.tobytes() for sample in samples if not np.array_equal(sample, warm_up))
        return original(self, samples, *args, **options)

    monkeypatch.setattr(OnnxEncoder, "run", run)
    return counts


def samples_of(texts, fitted):
    framing = fitted._classifier.parts["sentence"].encoder.framing
    (warm_up,) = framing.windows(["a"]).items
    return {sample.tobytes() for sample in framing.passages(texts).items} - {warm_up.tobytes()}


def clusters(count, seed):
    generator = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    centres = 5 + 0.4 * generator.normal(size=(3, 60))
    return (generator.normal(size=(count, 60)) + centres[labels]).astype(np.float32), labels


def head_on(rows, targets, weights, c):
    return DenseRegression(rows, OneLabel(targets.shape[1])).fit(targets, weights, c)


def examples_with(labels):
    ids = [str(row) for row in range(len(labels))]
    return Examples(Texts(ids, ids), labels, [str(label) for label in range(labels.max() + 1)])


def test_the_regression_is_scikit_learns():
    features, labels = clusters(200, seed=0)
    weights = np.random.default_rng(0).uniform(0.5, 2, 200)
    standardizer = Standardizer.of(features)
    rows = standardizer(features)
    head = standardizer.for_raw_features(head_on(rows, np.eye(3)[labels], weights, c=3))
    peer = LogisticRegression(C=3, tol=1e-8).fit(rows, labels, weights)
    np.testing.assert_allclose(softmax(head.logits(features), 1), peer.predict_proba(rows), atol=0.005)


def test_unlabelled_texts_help_a_few_labels():
    features, labels = clusters(1000, seed=0)
    rows = Standardizer.of(features)(features)
    few = (rows[:9], np.eye(3)[labels[:9]], np.ones(9), 10)
    alone, helped = head_on(*few), GuessLearner(*few, unlabeled=rows[9:500]).self_trained()
    before, after = ((head.logits(rows[500:]).argmax(axis=1) == labels[500:]).mean() for head in (alone, helped))
    assert after > before + 0.02


def test_the_discriminant_is_scikit_learns():
    """A weight of three is as good as three copies."""
    features, labels = clusters(300, seed=0)
    copies = 1 + 2 * (np.arange(300) < 100)
    weights, bias = discriminant(features, copies[:, None] * np.eye(3)[labels], ridge=0)
    peer = LinearDiscriminantAnalysis("lsqr").fit(features.repeat(copies, axis=0), labels.repeat(copies))
    with_equal_shares = peer.decision_function(features) - np.log(peer.priors_)
    np.testing.assert_allclose(softmax(features @ weights + bias, 1), softmax(with_equal_shares, 1), atol=1e-4)


def test_a_taught_head_does_not_just_copy_a_skewed_boundary():
    """The classes differ along the first axis, and the teacher heeds the second too, which is only noise."""
    generator = np.random.default_rng(0)
    labels = np.arange(2000) % 2
    rows = generator.normal(size=(2000, 2)) * [0.15, 0.8] + np.outer(labels - 0.5, [0.8, 0])
    logits = np.outer(rows @ [5, 2], [-1, 1])
    learner = GuessLearner(rows[:16], np.eye(2)[labels[:16]], np.ones(16), 10, unlabeled=rows[16:])
    answers = logits, learner.taught(logits[16:]).logits(rows)
    teacher, student = (np.mean(own.argmax(axis=1) == labels) for own in answers)
    assert student > teacher + 0.05


def test_with_few_labels_a_part_that_is_lucky_does_not_take_over():
    """The quick parts' logits are noise, but the best of 200 draws on these 32 documents."""
    generator = np.random.default_rng(0)
    labels = np.arange(32) % 2
    held = HeldOut(examples_with(labels), np.arange(32), np.ones(32), "accuracy")
    lucky = max(generator.normal(size=(200, 32, 2)), key=held.value)
    stacked = np.stack([lucky, 0.5 * (generator.normal(size=(32, 2)) + np.eye(2)[labels])])
    assert held.value(lucky) > 0.7
    quick_scale, own_scale = held.fit_mix(stacked, AFTER_QUICK_PARTS)[0].scales
    assert quick_scale < own_scale / 3


def test_a_perfect_quick_part_wins_even_on_a_few_documents():
    labels = np.arange(20) % 2
    held = HeldOut(examples_with(labels), np.arange(20), np.ones(20), "accuracy")
    stacked = np.stack([3 * np.eye(2)[labels], np.random.default_rng(0).normal(size=(20, 2))])
    assert held.value(held.fit_mix(stacked, AFTER_QUICK_PARTS)[0].logits(stacked)) >= 0.9


@settings(max_examples=40)
@given(st.integers(0, 1000), st.integers(2, 9), st.integers(0, 1500), st.booleans())
def test_a_selection_keeps_to_its_budget_and_its_folds(seed, classes, affordable, one_fold):
    labels = np.append(np.arange(classes), np.random.default_rng(seed).geometric(0.6, 1000).clip(max=classes) - 1)
    folds = examples_with(labels).folds(seed, one_fold)
    chosen = select(labels, folds, affordable, seed)
    assert len(chosen.read) == np.clip(affordable, 200, len(labels)) and set(labels[chosen.read]) == set(range(classes))
    assert len(held_rows(chosen.folds)) >= 100 and set(held_rows(chosen.folds)) <= set(chosen.read)
    for fold in chosen.folds:
        assert any(set(fold.held) <= set(whole.held) and set(fold.fit) <= set(whole.fit) for whole in folds)


@pytest.mark.parametrize(("quick_signal", "least", "most"), [(3.0, 0.01, 0.3), (0.3, 0.9, 1.0)])
def test_the_threshold_spares_texts_only_where_that_costs_no_accuracy(quick_signal, least, most):
    generator = np.random.default_rng(0)
    labels = generator.integers(2, size=20_000)
    quick, slow = (
        signal * (generator.normal(size=(20_000, 2)) + signal * np.eye(2)[labels]) for signal in (quick_signal, 2.0)
    )
    mixed = quick + slow  # these are the true log probabilities
    referred = Referral([], lowest_threshold(quick[:2000], mixed[:2000]), 1.0).takes(quick)
    assert least < referred.mean() <= most
    with_threshold = np.where(referred[:, None], mixed, quick)
    assert (with_threshold.argmax(axis=1) == labels).mean() > (mixed.argmax(axis=1) == labels).mean() - 0.004


def test_a_few_documents_that_happen_to_need_no_encoder_do_not_switch_it_off():
    generator = np.random.default_rng(0)
    labels = generator.integers(2, size=20_000)
    quick, slow = (2 * (generator.normal(size=(20_000, 2)) + 2 * np.eye(2)[labels]) for _ in range(2))
    mixed = quick + slow
    for few in np.arange(640).reshape(20, 32):
        referred = Referral([], lowest_threshold(quick[few], mixed[few]), 1.0).takes(quick)
        with_threshold = np.where(referred[:, None], mixed, quick)
        assert (with_threshold.argmax(axis=1) == labels).mean() > (mixed.argmax(axis=1) == labels).mean() - 0.015


def test_identical_texts_do_not_make_new_ones_certain():
    same = np.ones((50, 8), np.float32) + np.random.default_rng(0).normal(0, 1e-7, (50, 8)).astype(np.float32)
    standardizer = Standardizer.of(same)
    head = head_on(standardizer(same), np.eye(2)[np.arange(50) % 2], np.ones(50), 10)
    assert softmax(head.logits(standardizer(same[:1] * 1.1))).max() < 0.9


def test_auto_keeps_what_the_old_default_gave_and_stands_alone(tiny_model, texts, labels, tmp_path, encoded):
    encoder = shutil.copytree(tiny_model("bert"), tmp_path / "encoder")
    data = {"X": texts[:150], "y": labels[:150], "unlabeled": texts[150:]}
    auto = TextClassifier(sentence_encoder=encoder, epochs=3, threads=1).fit(**data)
    assert set(encoded) == samples_of(texts, auto) and set(encoded.values()) == {1}
    shutil.rmtree(encoder)

    old = TextClassifier("dv+bon", epochs=3, threads=1).fit(**data)
    assert list(auto.dev_scores_) == [*old.dev_scores_, "sentence", "dv+bon+sentence"]
    assert {name: auto.dev_scores_[name] for name in old.dev_scores_} == old.dev_scores_
    np.testing.assert_array_equal(auto._classifier.embed(texts), old._classifier.embed(texts))

    probabilities = auto.predict_proba(texts)
    assert np.abs(probabilities - old.predict_proba(texts)).max() > 0.1
    auto.save(tmp_path / "model")
    for copy in (TextClassifier.load(tmp_path / "model"), pickle.loads(pickle.dumps(auto))):
        assert copy.method == "auto"
        np.testing.assert_array_equal(copy.predict_proba(texts), probabilities)


def test_the_part_alone_learns_and_embeds(tiny_model, texts, tmp_path):
    rows = [(f"{text} {'good ' * 8}", "a") for text in texts[:40]] + [
        (f"{text} {'bad ' * 8}", "b") for text in texts[40:80]
    ]
    train, test = write_csv(tmp_path / "train.csv", rows[::2]), write_csv(tmp_path / "test.csv", rows[1::2])
    options = ["--method", "sentence", "--sentence-encoder", tiny_model("roberta"), "--out", tmp_path / "model"]
    assert nbmlm("fit", "--train", train, "--test", test, *options).status == 0
    assert json.loads((tmp_path / "model/model.json").read_text())["about"]["test"]["accuracy"] > 0.9
    assert nbmlm("embed", tmp_path / "model", test, "--out", tmp_path / "v.npz").status == 0
    assert np.load(tmp_path / "v.npz")["vectors"].shape == (40, 32)


def test_a_slow_encoder_reads_a_sample_and_then_only_unsure_texts(tiny_model, texts, labels, encoded, monkeypatch):
    monkeypatch.setattr(Reading, "seconds_a_text", lambda *_: 100.0)
    fitted = TextClassifier("bon+sentence", sentence_encoder=tiny_model("bert"), minutes=5).fit(texts, labels)
    assert 100 < len(encoded) <= 200
    quick = TextClassifier("bon").fit(texts, labels)

    new = [text[: len(text) // 3] for text in texts]
    encoded.clear()
    probabilities, quick_probabilities = fitted.predict_proba(new), quick.predict_proba(new)
    unsure = quick_probabilities.max(axis=1) < fitted._classifier.referral.below
    assert 0 < unsure.sum() < len(new) and set(encoded) == samples_of(np.array(new)[unsure], fitted)
    np.testing.assert_array_equal(probabilities[~unsure], quick_probabilities[~unsure])
    one_by_one = np.concatenate([fitted.predict_proba([text]) for text in new[:30]])
    np.testing.assert_allclose(one_by_one, probabilities[:30], atol=1e-5)


def test_without_its_encoder_auto_stops_at_once_and_says_what_to_do(tmp_path):
    command = ["fit", "--train", SAMPLE, "--out", tmp_path / "model"]
    output = run("nbmlm", *command, ok=False, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path / "empty"))
    assert f"hf download {sentence.ENGLISH_ENCODER}" in output and "--method dv+bon" in output
    assert "Traceback" not in output and "Tuning" not in output and not list(tmp_path.glob("model*"))


def test_a_sentence_encoder_that_cannot_serve_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sentence, "ENGLISH_ENCODER", str(tmp_path / "missing"))
    command = ["fit", "--train", SAMPLE, "--out", tmp_path / "model"]
    assert "no such folder" in refusal(*command, "--sentence-encoder", tmp_path / "missing")
    assert "no such folder" in refusal(*command, "--method", "sentence")
    assert "Add +sentence" in refusal(*command, "--method", "bon", "--sentence-encoder", tmp_path)
    assert "no method" in refusal(*command, "--method", "auto+bon")


def test_the_language_chooses_the_encoder(texts):
    german = ["Der Film war viel zu lang.", "Meine Karte ist noch nicht angekommen", "Ich würde es wieder kaufen!"]
    assert is_english(texts) and is_english(["Where is my card?", "I want a refund"])
    assert not is_english(german) and not is_english(["这部电影太长了", "我很喜欢"])
    assert not is_english(texts[:200] + 100 * german)


def test_jargon_is_still_english():
    lines = shared("chemprot/train.txt").read_text(encoding="utf-8").splitlines()
    assert is_english([json.loads(line)["text"] for line in lines])


@pytest.mark.parametrize(("rate", "kept"), [(5e-3, "fine-tuned"), (3.0, "frozen")])
def test_with_a_budget_auto_finetunes_and_keeps_what_dev_prefers(rate, kept, tiny_model, caplog, monkeypatch):
    monkeypatch.setattr(sentence, "_RATE", rate)  # a tiny model needs a high rate, and the second one ruins it
    caplog.set_level(logging.INFO, "nbmlm_fairseq")
    texts, labels = word_order(900)
    fitted = TextClassifier(sentence_encoder=tiny_model("bert"), minutes=30, epochs=1, threads=1)
    fitted.fit(texts[:600], labels[:600], valid=(texts[600:800], labels[600:800]))
    assert f"Keeping the {kept} one" in caplog.text and "model.pooling=own" in caplog.text
    start = read_by(converted_once(str(tiny_model("bert"))).narrow, texts[:5], "vectors")
    is_unchanged = np.array_equal(fitted._classifier.parts["sentence"].embed(texts[:5]), start)
    assert is_unchanged == (kept == "frozen")
    assert kept == "frozen" or fitted.score(texts[800:], labels[800:]) > 0.95


def test_without_fairseq_auto_stays_frozen_and_says_so(tiny_model, said, monkeypatch):
    monkeypatch.setattr(finetuning, "has_fairseq", lambda: False)
    TextClassifier(sentence_encoder=tiny_model("bert"), minutes=30, epochs=1).fit(*word_order(600))
    assert "frozen, as fine-tuning needs fairseq" in said.text


@pytest.mark.long
def test_a_finetuning_that_fails_is_an_error_that_keeps_its_log_and_its_stages(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(finetuning, "_BATCH", -1)  # which fairseq refuses
    train = write_csv(tmp_path / "train.csv", zip(*word_order(600), strict=True))
    options = ["--sentence-encoder", tiny_model("bert"), "--minutes", 30, "--epochs", 1]
    message = refusal("fit", "--train", train, *options, "--out", tmp_path / "model")
    log = tmp_path / "model.stages/sentence-finetune.log"
    assert "Fine-tuning failed" in message and str(log) in message and log.read_text()
    assert (tmp_path / "model.stages/vectors").is_dir() and not (tmp_path / "model").exists()
