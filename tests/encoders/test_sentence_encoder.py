"""The frozen sentence encoder against the sentence-transformers library, and fine-tuning with its own pooling."""

import json
import pickle
import re
from fractions import Fraction

import numpy as np
import pytest
import torch
from helpers import PACKAGE, SAMPLE, nbmlm, read_by, run
from safetensors.torch import load_file, save_file

from nbmlm_fairseq import NbmlmError, TextClassifier
from nbmlm_fairseq.classifier.encoder import OnnxEncoder
from nbmlm_fairseq.encoders import devices, pretrained
from nbmlm_fairseq.encoders.folder import StoredHead
from nbmlm_fairseq.encoders.pooled_classifier import PooledClassifier
from nbmlm_fairseq.encoders.sentences import SentenceEncoder
from nbmlm_fairseq.encoders.tracing import converted
from nbmlm_fairseq.layouts import LAYOUTS

ODD_TEXTS = ["  Spaces at both ends  ", "A [SEP] and a </s> in the text", "A good start. " + "long " * 3000 + "bad end"]
CHAT = "{% for message in messages %}{{ message['role'] }} says : {{ message['content'] }} !{% endfor %}"


@pytest.fixture
def in_fp32(monkeypatch):
    monkeypatch.setattr(devices, "cpu_has_bf16", lambda: False)


def library(folder):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(folder), device="cpu", local_files_only=True)


def saved_by_the_library(
    source,
    folder,
    pooling="mean",
    prompt=None,
    include_prompt=True,
    dense=False,
    unit_length=False,
    tokenizer=(),
    truncate_dim=None,
    in_root=True,
):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer

    transformer = Transformer(str(source), max_seq_length=24, processor_kwargs=dict(tokenizer))
    transformer.save_in_root = in_root
    modules = [transformer, Pooling(32, pooling, include_prompt=include_prompt)]
    if dense:
        modules.append(Dense(32, 12))
    if unit_length:
        modules.append(Normalize())
    prompts = {"prompts": {"topic": prompt}, "default_prompt_name": "topic"} if prompt else {}
    model = SentenceTransformer(modules=modules, device="cpu", truncate_dim=truncate_dim, **prompts)
    model.save(str(folder), create_model_card=False)
    return folder


@pytest.mark.parametrize(
    ("kind", "usage"),
    [
        ("bert", {"prompt": "the film: ", "unit_length": True}),
        ("roberta", {"prompt": "the film:", "include_prompt": False, "pooling": ("mean", "weightedmean", "cls")}),
        ("distilbert", {"pooling": ("max", "mean_sqrt_len_tokens")}),
        ("modernbert", {"pooling": "lasttoken"}),
        ("bert", {"dense": True, "unit_length": True}),
        ("bert", {"tokenizer": {"chat_template": CHAT}}),
        ("bert", {"tokenizer": {"chat_template": CHAT}, "prompt": "the film"}),
        ("roberta", {"tokenizer": {"truncation_side": "left"}}),
        ("bert", {"truncate_dim": 8, "unit_length": True}),
        ("bert", {"in_root": False}),
    ],
    ids=lambda value: value if isinstance(value, str) else "+".join(value),
)
def test_the_vectors_are_the_librarys_in_both_directions(kind, usage, tiny_model, texts, tmp_path, in_fp32):
    some = [*texts[:30], *ODD_TEXTS]
    theirs = saved_by_the_library(tiny_model(kind), tmp_path / "theirs", **usage)
    expected = library(theirs).encode(some)
    encoder = SentenceEncoder(str(theirs))
    np.testing.assert_allclose(read_by(encoder, some, "vectors"), expected, atol=2e-5)

    in_onnx = OnnxEncoder(converted(encoder))
    np.testing.assert_allclose(read_by(in_onnx, some, "vectors"), expected, atol=2e-5)
    np.testing.assert_allclose(read_by(in_onnx, some), read_by(encoder, some), atol=2e-5)

    ours = tmp_path / "ours"
    encoder.save(ours)
    np.testing.assert_allclose(library(ours).encode(some), expected, atol=2e-5)
    np.testing.assert_array_equal(read_by(SentenceEncoder(str(ours)), some), read_by(encoder, some))
    (layout,) = (layout for layout in LAYOUTS if layout.marker == "config.json")
    files = [path.relative_to(ours).as_posix() for path in ours.rglob("*") if path.is_file()]
    assert [file for file in (*files, *in_onnx.files) if not re.fullmatch(layout.internal, file)] == []


def test_a_chat_template_takes_room_in_the_window(tiny_model, tmp_path):
    saved_by_the_library(tiny_model("bert"), tmp_path, tokenizer={"chat_template": CHAT})
    assert SentenceEncoder(str(tmp_path)).framing.before and not SentenceEncoder(str(tiny_model("bert"))).framing.before


def test_the_features_are_two_pooled_layers_before_any_dense_layer(tiny_model, texts, tmp_path, in_fp32):
    model = library(saved_by_the_library(tiny_model("bert"), tmp_path, dense=True, truncate_dim=8))
    with torch.no_grad():
        ids = model.preprocess(texts[:1])["input_ids"]
        pooled = model.transformers_model.eval()(ids).last_hidden_state.mean(1).numpy()
    layer = pooled / np.sqrt((pooled**2).mean())  # of two layers, both depths fall on the last
    np.testing.assert_allclose(read_by(SentenceEncoder(str(tmp_path)), texts[:1]), np.hstack([layer, layer]), atol=1e-5)


def test_a_plain_folder_gets_mean_pooling_even_if_it_holds_a_decoder(wordpiece, tmp_path, in_fp32):
    from transformers import LlamaConfig, LlamaForCausalLM

    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(wordpiece), **shape))
    model.save_pretrained(tmp_path)
    wordpiece.save_pretrained(tmp_path)
    expected = model.model(wordpiece("a good film", return_tensors="pt").input_ids).last_hidden_state.mean(1)
    np.testing.assert_allclose(
        read_by(SentenceEncoder(str(tmp_path)), ["a good film"], "vectors"), expected.detach(), atol=1e-5
    )


def test_a_saved_copy_still_lowers_the_case(tiny_model, tmp_path):
    from transformers import RobertaTokenizer

    theirs = saved_by_the_library(tiny_model("roberta"), tmp_path / "theirs")
    model = json.loads((theirs / "tokenizer.json").read_text())["model"]
    RobertaTokenizer(model["vocab"], list(map(tuple, model["merges"]))).save_pretrained(theirs)
    (theirs / "sentence_bert_config.json").write_text(json.dumps({"do_lower_case": True}))
    SentenceEncoder(str(theirs)).save(tmp_path / "ours")
    upper, lower = read_by(SentenceEncoder(str(tmp_path / "ours")), ["GOOD FILM", "good film"], "vectors")
    np.testing.assert_allclose(upper, lower, atol=1e-6)


def test_an_encoder_can_be_sent_to_another_process_after_use(tiny_model, texts):
    encoder = SentenceEncoder(str(tiny_model("bert")))
    features = read_by(encoder, texts[:3])
    np.testing.assert_array_equal(read_by(pickle.loads(pickle.dumps(encoder)), texts[:3]), features)


def test_a_texts_features_do_not_depend_on_the_texts_beside_it(tiny_model, texts):
    encoder = SentenceEncoder(str(tiny_model("bert")))
    alone = np.concatenate([read_by(encoder, [text]) for text in texts[:20]])
    np.testing.assert_allclose(read_by(encoder, texts)[:20], alone, atol=1e-5)
    assert read_by(encoder, []).shape == (0, 64) and read_by(encoder, [""]).shape == (1, 64)


def test_a_model_of_another_family_gets_a_window_that_it_can_take(wordpiece, tmp_path, in_fp32):
    from transformers import MPNetConfig, MPNetModel

    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    MPNetModel(MPNetConfig(vocab_size=len(wordpiece), max_position_embeddings=20, **shape)).save_pretrained(tmp_path)
    wordpiece.save_pretrained(tmp_path)
    encoder = SentenceEncoder(str(tmp_path))
    assert encoder.window == 18 and read_by(encoder, ["long " * 100], "vectors").shape == (1, 16)
    np.testing.assert_allclose(
        read_by(OnnxEncoder(converted(encoder)), ["a film"]), read_by(encoder, ["a film"]), atol=2e-5
    )


@pytest.mark.parametrize(
    ("name", "prompt"),
    [
        ("e5-small-v2", "query: "),
        (f"models--intfloat--e5-small-v2/snapshots/{'0' * 40}", "query: "),
        ("base5-small", ""),
        ("e5-small/my-model", ""),
    ],
)
def test_e5_gets_the_prompt_of_its_model_card(name, prompt, tiny_model, texts, tmp_path, in_fp32):
    folder = saved_by_the_library(tiny_model("bert"), tmp_path / name)
    expected = library(folder).encode(texts[:5], prompt=prompt)
    np.testing.assert_allclose(read_by(SentenceEncoder(str(folder)), texts[:5], "vectors"), expected, atol=2e-5)


def modules_file(kind, path=""):
    return json.dumps([{"name": "0", "type": kind, "path": path}])


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("modules.json", "[{", "Cannot load the sentence encoder"),
        ("modules.json", modules_file("sentence_transformers.models.Transformer"), "not a transformer with a pooling"),
        ("modules.json", modules_file("custom.Module"), "needs code of its own, which is never run"),
        ("1_Pooling/config.json", json.dumps({"embedding_dimension": 32, "pooling_mode": "median"}), "'median'"),
        ("model.safetensors", "", "Cannot load the sentence encoder"),
    ],
)
def test_a_folder_that_cannot_serve_is_refused(file, content, message, tiny_model, tmp_path):
    SentenceEncoder(str(tiny_model("bert"))).save(tmp_path)
    (tmp_path / file).write_text(content)
    with pytest.raises(NbmlmError, match=message):
        SentenceEncoder(str(tmp_path))


def test_missing_weights_are_refused(tiny_model, tmp_path):
    SentenceEncoder(str(tiny_model("bert"))).save(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    del weights["encoder.layer.1.output.dense.bias"]
    save_file(weights, tmp_path / "without")
    (tmp_path / "without").replace(tmp_path / "model.safetensors")
    with pytest.raises(NbmlmError, match=r"has no weights for encoder\.layer\.1\.output\.dense\.bias"):
        SentenceEncoder(str(tmp_path))


def test_a_pickle_is_loaded_safely_whatever_the_models_settings_say(tiny_model, tmp_path):
    SentenceEncoder(str(tiny_model("bert"))).save(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    torch.save({**weights, "no tensor": Fraction(1, 2)}, tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    (tmp_path / "sentence_bert_config.json").write_text(json.dumps({"model_args": {"weights_only": False}}))
    with pytest.raises(NbmlmError, match="Weights only load failed"):
        SentenceEncoder(str(tmp_path))


def test_a_checkpoint_without_the_librarys_files_is_exported_as_its_notes_say(tiny_model, texts, tmp_path, in_fp32):
    usage = {"prompt": "the film:", "include_prompt": False, "pooling": ("max", "cls"), "unit_length": True}
    source = SentenceEncoder(str(saved_by_the_library(tiny_model("roberta"), tmp_path, **usage)))
    config = pretrained.load_config(str(tmp_path))
    noted = {"pooling": ["max", "cls"], "prompt": "the film:", "pools_prompt": False, "window": 24}
    noted |= {"lowercase": False, "unit_length": True}
    config.nbmlm_sentence = {"usage": noted, "prompt_ids": source.prompt_ids}
    classifier = PooledClassifier(config)
    classifier.encoder.load_state_dict(source.model.state_dict())
    classifier.save_pretrained(tmp_path / "exported")
    library(tmp_path).tokenizer.save_pretrained(tmp_path / "exported")
    np.testing.assert_array_equal(
        read_by(SentenceEncoder(str(tmp_path / "exported")), texts[:5], "vectors"),
        read_by(source, texts[:5], "vectors"),
    )


def test_finetuning_a_model_with_a_chat_template_exports_one_without(tiny_model, tmp_path):
    source = SentenceEncoder(str(saved_by_the_library(tiny_model("bert"), tmp_path, tokenizer={"chat_template": CHAT})))
    classifier = PooledClassifier.starting_from(source, pretrained.load_config(str(tmp_path)))
    classifier.save_pretrained(tmp_path / "exported")
    library(tmp_path).tokenizer.save_pretrained(tmp_path / "exported")
    assert len(SentenceEncoder(str(tmp_path / "exported")).framing.windows(["the film"]).items[0]) == 2


def test_finetuning_starts_from_the_head_and_reads_texts_as_the_encoder_does(tiny_model, roberta_data, texts, tmp_path):
    """At a rate of 0, fairseq's validation and the checkpoint must both give the frozen classifier's answers."""
    saved_by_the_library(tiny_model("roberta"), tmp_path / "start", prompt="the film:", dense=True, truncate_dim=8)
    encoder = SentenceEncoder(str(tmp_path / "start"))
    weights = np.random.default_rng(0).normal(size=(64, 2))
    head = StoredHead(["negative", "positive"], weights, -read_by(encoder, texts).mean(axis=0) @ weights)
    head.save(tmp_path / "start")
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

    assert nbmlm("convert", tmp_path / "checkpoint_last.pt", tmp_path / "exported").status == 0
    expected = library(tmp_path / "start").encode(texts[:5])
    np.testing.assert_allclose(library(tmp_path / "exported").encode(texts[:5]), expected, atol=2e-5)
