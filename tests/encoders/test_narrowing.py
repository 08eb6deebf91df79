"""An encoder in eight bits, under ONNX Runtime: against torch, in any batch, on any CPU, and kept for the next fit."""

import json
import pickle
import shutil

import numpy as np
import onnx
import pytest
from helpers import SAMPLE, nbmlm, read_by

from nbmlm_fairseq import TextClassifier
from nbmlm_fairseq.classifier import encoder as encoder_module
from nbmlm_fairseq.classifier.encoder import OnnxEncoder
from nbmlm_fairseq.encoders import devices, narrowing, tracing
from nbmlm_fairseq.encoders.blanks import BlankEncoder
from nbmlm_fairseq.encoders.sentences import SentenceEncoder
from nbmlm_fairseq.parts.conversion import in_both_widths
from nbmlm_fairseq.parts.frozen import caches, reading


@pytest.fixture(scope="module")
def wide(tiny_model):
    return OnnxEncoder(tracing.converted(SentenceEncoder(str(tiny_model("roberta")))))


@pytest.fixture(autouse=True)
def _in_fp32(monkeypatch):
    monkeypatch.setattr(devices, "cpu_has_bf16", lambda: False)


def matrices(encoder):
    graph = onnx.load_from_string(encoder.files["encoder.onnx"]).graph
    return {one.name: onnx.numpy_helper.to_array(one) for one in graph.initializer if one.name.startswith("matrix:")}


@pytest.mark.parametrize("integer_products", [False, True])
def test_eight_bits_give_nearly_the_same_features_whatever_the_batch(integer_products, wide, texts):
    narrow = OnnxEncoder(narrowing.narrowed(wide.files, integer_products))
    assert len(matrices(narrow)) == 15 and {matrix.dtype for matrix in matrices(narrow).values()} == {np.dtype("int8")}
    exact, found = read_by(wide, texts), read_by(narrow, texts)
    assert 0 < np.linalg.norm(found - exact) < 0.1 * np.linalg.norm(exact - exact.mean(axis=0))
    alone = np.vstack(
        [read_by(pickle.loads(pickle.dumps(narrow)), texts[:1]), *(read_by(narrow, [t]) for t in texts[1:])]
    )
    np.testing.assert_allclose(alone, found, atol=1e-5)
    np.testing.assert_array_equal(narrow.run(narrow.framing.windows(texts).items, threads=3), found)


def test_no_pair_of_products_can_overflow_sixteen_bits(wide):
    narrow = OnnxEncoder(narrowing.narrowed(wide.files, integer_products=True))
    layers = [matrix.astype(int) for name, matrix in matrices(narrow).items() if name.endswith("transposed")]
    largest = max((np.abs(matrix[::2]) + np.abs(matrix[1::2])).max() for matrix in layers)
    assert len(layers) == 12 and 32_000 < 255 * largest < 2**15


def test_torch_gets_the_same_weights_back_and_takes_large_jobs_on_a_gpu(wide, texts, monkeypatch):
    narrow = OnnxEncoder(narrowing.narrowed(wide.files, integer_products=False))
    expected = read_by(narrow, texts)
    monkeypatch.setattr(encoder_module, "has_gpu", lambda: True)
    read_by(narrow, texts[:5])
    assert "under_torch" not in vars(narrow)
    monkeypatch.setattr(narrow, "session", None)
    np.testing.assert_allclose(read_by(narrow, texts * 20)[: len(texts)], expected, atol=2e-5)

    with_products = OnnxEncoder(narrowing.narrowed(wide.files, integer_products=True))
    np.testing.assert_allclose(read_by(with_products.under_torch, texts), expected, atol=0.1)


def test_an_encoder_is_converted_once_unless_it_or_the_cache_changes(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    folder = shutil.copytree(tiny_model("bert"), tmp_path / "encoder")
    conversions = []
    monkeypatch.setattr(tracing, "converted", lambda one, own=tracing.converted: conversions.append(one) or own(one))
    first, second = (caches.converted_once(str(folder)) for _ in range(2))
    assert (second.narrow.files, second.wide().files) == (first.narrow.files, first.wide().files)
    assert len(conversions) == 1

    (kept,) = (tmp_path / "caches/nbmlm/encoders").glob("*-8.zip")
    kept.write_bytes(kept.read_bytes().replace(b"MatMul", b"MatMux"))
    assert caches.converted_once(str(folder)).narrow.files == first.narrow.files and len(conversions) == 2
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "layer_norm_eps": 0.5}))
    assert caches.converted_once(str(folder)).narrow.notes["layer_norm_eps"] == 0.5


def marked(texts):
    labels = np.arange(len(texts)) % 2
    return [f"{text[:40]} {('bad ', 'good ')[label] * 4}" for text, label in zip(texts, labels, strict=True)], labels


@pytest.mark.parametrize(("top", "bits"), [(127, "int8"), (0.4, "float32")])
def test_the_weights_stay_wide_where_eight_bits_lose(top, bits, tiny_model, texts, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(narrowing, "_TOP", top)  # at 0.4, every weight is rounded to zero
    some, labels = marked(texts[:160])
    fitted = TextClassifier("sentence", sentence_encoder=tiny_model("bert")).fit(some[:120], labels[:120])
    assert {matrix.dtype.name for matrix in matrices(fitted._classifier.parts["sentence"].encoder).values()} == {bits}
    assert fitted.score(some[120:], labels[120:]) > 0.95


def test_an_encoder_that_cannot_be_traced_stays_with_torch(tiny_model, texts, tmp_path, monkeypatch, said):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(tracing, "_TOLERANCE", -1)
    some, labels = marked(texts[:60])
    TextClassifier("sentence", sentence_encoder=tiny_model("bert")).fit(some, labels).save(tmp_path / "model")
    assert "so the model will need torch" in said.text and (tmp_path / "model/sentence/model.safetensors").exists()
    assert TextClassifier.load(tmp_path / "model").score(some, labels) > 0.95


def test_a_later_fit_with_a_cache_reads_only_new_texts(tiny_model, texts, labels, tmp_path, monkeypatch):
    def fit(count, **options):
        model = TextClassifier("sentence", sentence_encoder=tiny_model("roberta"), **options)
        return model.fit(texts[:count], labels[:count]).predict_proba(texts)

    expected = fit(150)
    fit(140, cache=tmp_path / "cache")
    (tmp_path / "cache" / next((tmp_path / "cache").iterdir()) / "cut short.npz").write_bytes(b"PK")
    read = {"int8": [], "float32": []}

    def noted(encoder, samples, threads, timed=reading._timed_features):
        read[next(iter(matrices(encoder).values())).dtype.name] += samples
        return timed(encoder, samples, threads)

    monkeypatch.setattr(reading, "_timed_features", noted)
    np.testing.assert_allclose(fit(150, cache=tmp_path / "cache"), expected, atol=1e-3)  # the solver's tolerance
    new = caches.converted_once(str(tiny_model("roberta"))).narrow.framing.passages(texts[140:150]).items
    assert sorted(map(tuple, read["int8"])) == sorted(map(tuple, new))
    assert len(read["float32"]) < 20  # of the sample on which the widths are compared, which changes a little


def test_a_saved_encoder_can_start_another_fit(tiny_model, tmp_path):
    for encoder, out in ((tiny_model("bert"), "first"), (tmp_path / "first/sentence", "second")):
        options = ["--method", "sentence", "--sentence-encoder", encoder, "--out", tmp_path / out]
        assert nbmlm("fit", "--train", SAMPLE, *options).status == 0
    first, second = (TextClassifier.load(tmp_path / out)._classifier.embed(["good"]) for out in ("first", "second"))
    np.testing.assert_allclose(second, first, atol=0.05)


def test_a_few_outsize_channels_do_not_round_the_others_away(tiny_model, texts):
    """As in RoBERTa, one channel of a layer's input is far larger than the rest. Its weights are as much smaller."""
    encoder = BlankEncoder(str(tiny_model("roberta")))
    norm, head = encoder.model.roberta.encoder.layer[-1].output.LayerNorm, encoder.model.lm_head.dense
    norm.weight.data[0] *= 100
    norm.bias.data[0] *= 100
    head.weight.data[:, 0] /= 100
    exact, widths = read_by(encoder, texts[:50]), in_both_widths(encoder, "it", integer_products=True)
    plain = OnnxEncoder(narrowing.narrowed(widths.wide().files, integer_products=True))

    def error(own):
        return np.linalg.norm(read_by(own, texts[:50]) - exact)

    assert error(widths.narrow) < error(plain) / 2 and error(widths.narrow.under_torch) < error(plain) / 2
