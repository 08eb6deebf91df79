"""The frozen sentence encoder against the sentence-transformers library, and fine-tuning with its own pooling."""

import json
import shutil

import numpy as np
import pytest
from helpers import PACKAGE, SAMPLE, nbmlm, run

from nbmlm_fairseq import NbmlmError, TextClassifier
from nbmlm_fairseq.classifier.sentence import Sentences
from nbmlm_fairseq.encoders import sentences
from nbmlm_fairseq.encoders.head_file import StoredHead
from nbmlm_fairseq.encoders.sentences import SentenceEncoder
from nbmlm_fairseq.encoders.usage import Usage

ODD_TEXTS = ["  Spaces at both ends  ", "A [SEP] and a </s> in the text", "long " * 3000]


@pytest.fixture
def in_fp32(monkeypatch):
    monkeypatch.setattr(sentences, "cpu_has_bf16", lambda: False)


def saved_by_the_library(source, folder, pooling="mean", prompt=None, include_prompt=True, unit_length=False):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer

    modules = [Transformer(str(source), max_seq_length=24), Pooling(32, pooling, include_prompt=include_prompt)]
    prompts = {"prompts": {"topic": prompt}, "default_prompt_name": "topic"} if prompt else {}
    model = SentenceTransformer(modules=modules + [Normalize()] * unit_length, device="cpu", **prompts)
    model.save(str(folder), create_model_card=False)
    return model


@pytest.mark.parametrize(
    ("kind", "usage"),
    [
        ("bert", {"prompt": "the film: ", "unit_length": True}),
        ("roberta", {"prompt": "the film:", "include_prompt": False, "pooling": ("mean", "weightedmean", "cls")}),
        ("roberta", {"pooling": "cls"}),
        ("distilbert", {"pooling": ("max", "mean_sqrt_len_tokens")}),
        ("modernbert", {"pooling": "lasttoken"}),  # this one runs on Transformers' own forward pass
    ],
)
def test_the_vectors_are_the_librarys_in_both_directions(kind, usage, tiny_model, texts, tmp_path, in_fp32):
    from sentence_transformers import SentenceTransformer

    some = [*texts[:30], *ODD_TEXTS]
    expected = saved_by_the_library(tiny_model(kind), tmp_path / "theirs", **usage).encode(some)
    encoder = SentenceEncoder(str(tmp_path / "theirs"))
    np.testing.assert_allclose(encoder.embed(some), expected, atol=2e-5)

    encoder.save(tmp_path / "ours")
    from_ours = SentenceTransformer(str(tmp_path / "ours"), device="cpu").encode(some)
    np.testing.assert_allclose(from_ours, expected, atol=2e-5)
    assert Usage.of(str(tmp_path / "ours")) == encoder.usage


def test_a_texts_features_do_not_depend_on_the_texts_beside_it(tiny_model, texts):
    encoder = SentenceEncoder(str(tiny_model("bert")))
    alone = np.concatenate([encoder.features([text]) for text in texts[:20]])
    np.testing.assert_allclose(encoder.features(texts)[:20], alone, atol=1e-5)
    assert encoder.features([]).shape == (0, 64) and encoder.features([""]).shape == (1, 64)


def test_a_model_of_another_family_gets_a_window_that_it_can_take(wordpiece, tmp_path):
    from transformers import MPNetConfig, MPNetModel

    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    MPNetModel(MPNetConfig(vocab_size=len(wordpiece), max_position_embeddings=20, **shape)).save_pretrained(tmp_path)
    wordpiece.save_pretrained(tmp_path)
    encoder = SentenceEncoder(str(tmp_path))
    assert encoder.window == 18 and encoder.embed(["long " * 100]).shape == (1, 16)


@pytest.mark.parametrize(("name", "prompt"), [("e5-small-v2", "query: "), ("base5-small", ""), ("my-model", "")])
def test_e5_gets_the_prompt_of_its_model_card(name, prompt, tiny_model, tmp_path):
    assert Usage.of(str(shutil.copytree(tiny_model("bert"), tmp_path / name))).prompt == prompt


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("modules.json", "[{", "Cannot read the settings"),
        ("modules.json", json.dumps([{"type": "x.StaticEmbedding", "path": ""}]), "not a transformer with a pooling"),
        ("1_Pooling/config.json", json.dumps({"pooling_mode": "median"}), "pools by median"),
        ("model.safetensors", "", "Cannot load the sentence encoder"),
    ],
)
def test_a_folder_that_cannot_serve_is_refused(file, content, message, tiny_model, tmp_path):
    SentenceEncoder(str(tiny_model("bert"))).save(tmp_path)
    (tmp_path / file).write_text(content)
    with pytest.raises(NbmlmError, match=message):
        SentenceEncoder(str(tmp_path))


def test_finetuning_starts_from_the_head_and_reads_texts_as_the_encoder_does(tiny_model, roberta_data, texts, tmp_path):
    """At a rate of 0, fairseq's validation and the checkpoint must both give the frozen classifier's answers."""
    saved_by_the_library(tiny_model("roberta"), tmp_path / "start", prompt="the film:")
    encoder = SentenceEncoder(str(tmp_path / "start"))
    weights = np.random.default_rng(0).normal(size=(64, 2))
    head = StoredHead(["negative", "positive"], weights, -encoder.features(texts).mean(axis=0) @ weights)
    Sentences(encoder, head).save(tmp_path / "start")
    frozen = TextClassifier.load(tmp_path / "start").predict_proba(texts)
    assert frozen.std() > 0.1

    options = "--task nb_classify --criterion sentence_prediction --arch hf_encoder --pooling own --optimizer adam "
    options += "--lr 0 --batch-size 16 --max-update 2 --log-format json --num-workers 0 --no-epoch-checkpoints"
    options = [*options.split(), "--hf-model", tmp_path / "start", "--save-dir", tmp_path]
    output = run("fairseq-train", roberta_data, "--user-dir", PACKAGE, *options)
    tuned = TextClassifier.load(tmp_path / "checkpoint_last.pt")
    np.testing.assert_allclose(tuned.predict_proba(texts), frozen, atol=1e-5)

    dev = [json.loads(line) for line in (roberta_data / "documents/valid.jsonl").read_text().splitlines()]
    chances = [frozen[int(one["id"]) - 1, head.classes.index(one["label"])] for one in dev]
    (validation,) = (json.loads(line[line.index("{") :]) for line in output.splitlines() if '"valid_loss"' in line)
    assert float(validation["valid_loss"]) == pytest.approx(-np.log2(chances).mean(), rel=0.03)
    assert nbmlm("predict", tmp_path / "checkpoint_last.pt", SAMPLE).status == 0
