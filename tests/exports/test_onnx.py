"""``convert --onnx``, run by onnxruntime and tokenizers alone, and ``--only``."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import ROOT, nbmlm, refusal, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

from nbmlm_fairseq import TextClassifier
from nbmlm_fairseq.classifier.encoder import OnnxEncoder

STORED = ROOT / "tests/stored"
ODD_TEXTS = ["", " ", "<b>good</b> &amp; <s>bad</s> [SEP]", "café 中文。", "x" * 3000, "good! " * 200]


class Served:
    def __init__(self, folder):
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.session = onnxruntime.InferenceSession(folder / "model.onnx")
        self.config = json.loads((folder / "config.json").read_text())

    def __call__(self, texts, output="probabilities"):
        encodings = self.tokenizer.encode_batch(texts)
        inputs = {
            "input_ids": [one.ids for one in encodings],
            "attention_mask": [one.attention_mask for one in encodings],
        }
        return self.session.run([output], {name: np.array(rows, np.int64) for name, rows in inputs.items()})[0]


def exported(model, dest, *options):
    result = nbmlm("convert", model, dest, "--onnx", *options)
    assert result.status == 0, result.err
    assert sorted(path.name for path in dest.glob("[!.]*")) == ["config.json", "model.onnx", "tokenizer.json"]
    return Served(dest)


def fitted(folder, rows, encoder, *options):
    train = write_csv(folder / "train.csv", rows)
    result = nbmlm("fit", "--train", train, "--sentence-encoder", encoder, *options, "--out", folder / "model")
    assert result.status == 0, result.err
    return folder / "model"


def marked(texts):
    """Return three classes that the encoder can learn, of which one is rare."""
    words = ["good", "bad", "good", "bad", "good", "bad", "long"]
    return [(f"{text} {words[row % 7]} {words[row % 7]}", words[row % 7]) for row, text in enumerate(texts[:140])]


@pytest.fixture(scope="module", params=["bert", "roberta"])
def both(request, tiny_model, texts, tmp_path_factory):
    """A model that cleans its texts, and its export. One has end tokens and a prompt, and the other has none."""
    folder = tmp_path_factory.mktemp("exported")
    encoder = tiny_model(request.param)
    if request.param == "roberta":
        encoder = folder / "e5-small"
        encoder.symlink_to(tiny_model("roberta"))
    model = fitted(folder, marked(texts), encoder, "--method", "sentence", "--strip-html")
    return TextClassifier.load(model), exported(model, folder / "onnx")


def test_the_export_gives_the_models_probabilities_for_raw_texts_of_any_length(both, texts):
    model, served = both
    some = [*texts[200:220], " ".join(texts[:30]), "<br>".join(texts[30:50]), *ODD_TEXTS]
    expected = model.predict_proba(some)
    assert expected.std(axis=0).min() > 0.02
    np.testing.assert_allclose(served(some), expected, atol=1e-4)
    np.testing.assert_allclose(served([""]), expected[-len(ODD_TEXTS) :][:1], atol=1e-4)
    assert list(served.config["id2label"].values()) == list(model.classes_)


@settings(max_examples=25)
@given(st.lists(st.sampled_from(["good", "bad ", " the", "ing", ". ", "!", "\n", " film" * 30, "q" * 50]), max_size=60))
def test_the_graph_cuts_a_text_as_predict_does(both, pieces):
    model, served = both
    text = "".join(pieces) * 3
    np.testing.assert_allclose(served([text]), model.predict_proba([text]), atol=1e-4)


def test_a_whole_is_refused_with_its_scores_and_a_part_answers_as_if_fitted_alone(tiny_model, texts, tmp_path):
    from sentence_transformers import SentenceTransformer

    model = fitted(tmp_path, marked(texts), tiny_model("bert"), "--method", "bon+sentence")
    dev = json.loads((model / "model.json").read_text())["about"]["dev"]
    message = refusal("convert", model, tmp_path / "no", "--onnx")
    assert f"the whole has accuracy {100 * dev['bon+sentence']['accuracy']:.1f}" in message
    assert "sentence alone has accuracy" in message and "--only sentence" in message and not (tmp_path / "no").exists()
    assert "only sentence can be exported" in refusal("convert", model, tmp_path / "no", "--onnx", "--only", "bon")
    assert "only an encoder" in refusal("convert", STORED / "v1/dv+bon", tmp_path / "no", "--onnx")

    (tmp_path / "alone").mkdir()
    alone = TextClassifier.load(fitted(tmp_path / "alone", marked(texts), tiny_model("bert"), "--method", "sentence"))
    served = exported(model, tmp_path / "onnx", "--only", "sentence")
    np.testing.assert_allclose(served(texts[200:]), alone.predict_proba(texts[200:]), atol=1e-3)

    assert nbmlm("convert", model, tmp_path / "library", "--only", "sentence").status == 0
    vectors = SentenceTransformer(str(tmp_path / "library"), device="cpu").encode(texts[:5])
    np.testing.assert_allclose(vectors, alone._classifier.embed(texts[:5]), atol=0.05)
    in_torch = TextClassifier.load(tmp_path / "library").predict_proba(texts[200:])
    assert np.abs(in_torch - served(texts[200:])).mean() < 0.02


def test_a_masked_model_is_exported_with_its_template(tiny_model, texts, tmp_path, monkeypatch):
    monkeypatch.setattr("nbmlm_fairseq.encoders.devices.cpu_has_bf16", lambda: False)  # each CPU rounds it its own way
    options = ["--method", "cloze", "--encoder", tiny_model("roberta"), "--template", "{blank}: {text} So {blank}."]
    train = write_csv(tmp_path / "train.csv", marked(texts))
    assert nbmlm("fit", "--train", train, *options, "--out", tmp_path / "model").status == 0
    some = [*texts[200:220], " ".join(texts[:30]), "a <mask> film ", *ODD_TEXTS]
    expected = TextClassifier.load(tmp_path / "model").predict_proba(some)
    assert expected.std(axis=0).min() > 0.02
    served = exported(tmp_path / "model", tmp_path / "onnx")
    np.testing.assert_allclose(served(some), expected, atol=1e-4)
    served.tokenizer.add_special_tokens(["<mask>"])  # as in a tokenizer that cannot do without it
    np.testing.assert_array_equal(served(["a film<mask>"]), served(["a film"]))
    assert nbmlm("convert", tmp_path / "model", tmp_path / "folder").status == 0
    of_folder = TextClassifier.load(tmp_path / "folder").predict_proba(some)
    assert np.abs(of_folder - expected).mean() < 0.03  # torch does not round a layer's input to eight bits
    monkeypatch.setattr(OnnxEncoder, "run", lambda encoder, *arguments: encoder.under_torch.run(*arguments))
    np.testing.assert_allclose(of_folder, TextClassifier.load(tmp_path / "model").predict_proba(some), atol=1e-4)


def test_a_model_that_may_abstain_exports_its_score(tiny_model, texts, tmp_path):
    strangers = write_csv(tmp_path / "strangers.csv", [(f"{number} {number * 7} x", "") for number in range(40)])
    options = ["--method", "bon+sentence", "--out-of-scope", strangers]
    model = fitted(tmp_path, marked(texts), tiny_model("bert"), *options)
    served = exported(model, tmp_path / "onnx", "--only", "sentence")
    some = [*texts[200:230], "5 35 x", " ".join(texts[:30]), ""]
    expected = TextClassifier.load(model)._classifier.answers(some).in_scope
    assert expected.std() > 0.1 and served.config["in_scope_threshold"] == 0.5
    np.testing.assert_allclose(served(some, "in_scope"), expected, atol=1e-3)
    assert "Export it with --onnx" in refusal("convert", model, tmp_path / "no", "--only", "sentence")


def test_several_labels_get_sigmoids_and_their_thresholds(tiny_model, texts, tmp_path):
    rows = [(text, f"{word},any" if len(text) % 2 else word) for text, word in marked(texts)]
    model = fitted(tmp_path, rows, tiny_model("bert"), "--method", "sentence", "--multi-label")
    served = exported(model, tmp_path / "onnx")
    np.testing.assert_allclose(served(texts[200:]), TextClassifier.load(model).predict_proba(texts[200:]), atol=1e-4)
    assert served.config["thresholds"] == json.loads((model / "model.json").read_text())["thresholds"]


@pytest.mark.parametrize("name", ["v1/tuned.pt", "v2/sentence"])
def test_a_checkpoint_and_an_earlier_releases_model_are_exported_too(name, texts, tmp_path, monkeypatch):
    monkeypatch.setattr("nbmlm_fairseq.encoders.devices.cpu_has_bf16", lambda: False)
    served = exported(STORED / name, tmp_path / "onnx")
    onnx.checker.check_model(tmp_path / "onnx/model.onnx")
    some = [*texts[:10], " ".join(texts[:30]), *ODD_TEXTS]
    np.testing.assert_allclose(served(some), TextClassifier.load(STORED / name).predict_proba(some), atol=1e-4)
