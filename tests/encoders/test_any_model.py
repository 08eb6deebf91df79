"""Models of the types that our forward pass does not know, against Transformers."""

import csv
import io

import numpy as np
import pytest
import torch
from helpers import PACKAGE, SAMPLE, logged, masked_lm_options, nbmlm, refusal, run, task_from, train_refusal
from torch.nn.functional import cross_entropy

from nbmlm_fairseq.encoders import pretrained
from nbmlm_fairseq.encoders.families import Encoder
from nbmlm_fairseq.encoders.prediction import EncoderClassifier
from nbmlm_fairseq.encoders.sentences import SentenceEncoder
from nbmlm_fairseq.encoders.tracing import converted

CLOSE = {"rtol": 2e-3, "atol": 2e-4}
LENGTHS = (30, 9, 9, 17, 3)
SHAPE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
RELATIVE = {"relative_attention": True, "position_biased_input": False, "pos_att_type": ["p2c", "c2p"]}
V3 = {**RELATIVE, "position_buckets": 16, "share_att_key": True, "norm_rel_ebd": "layer_norm"}
# Each name's type, and what its config has beside SHAPE.
CONFIGS = {
    "mpnet": ("mpnet", {}),
    "electra": ("electra", {"embedding_size": 16}),
    "deberta": ("deberta", RELATIVE),
    "deberta-v2": ("deberta-v2", {**V3, "conv_kernel_size": 3}),
    "deberta-v3": ("deberta-v2", V3),
    "deberta-v3-own-head": ("deberta-v2", {**V3, "legacy": False}),  # it multiplies by the embeddings
    "albert": ("albert", {"embedding_size": 16}),
    "esm": ("esm", {"position_embedding_type": "rotary"}),  # it adds a bias after its last linear layer
    "longformer": ("longformer", {"attention_window": 8}),
    "mobilebert": ("mobilebert", {"embedding_size": 16, "intra_bottleneck_size": 16}),
    "fnet": ("fnet", {}),  # it takes no mask
    "eurobert": ("eurobert", {"num_key_value_heads": 2, "bos_token_id": 0, "eos_token_id": 2, "mask_token_id": 4}),
    "xlm-roberta": ("xlm-roberta", {}),  # its classifier lists its head before its layers
    "xmod": ("xmod", {}),  # it needs to be told a language
    "bart": ("bart", {"decoder_layers": 1, "decoder_attention_heads": 2, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}),
}
MAIN = ["mpnet", "electra", "deberta", "deberta-v2", "deberta-v3"]


@pytest.fixture(scope="module")
def folder_of(bpe, tmp_path_factory):
    """Return a function that gives the folder of a model with random weights, biases too."""
    import transformers

    root = tmp_path_factory.mktemp("types")

    def make(name, auto_class="AutoModelForMaskedLM"):
        folder = root / f"{name}-{auto_class}"
        if not folder.exists():
            model_type, fields = CONFIGS[name]
            sizes = {"vocab_size": len(bpe), "pad_token_id": bpe.pad_token_id, "max_position_embeddings": 130}
            config = transformers.AutoConfig.for_model(model_type, **sizes, **SHAPE, **fields)
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(0)
                model = getattr(transformers, auto_class).from_config(config)
                for parameter in model.parameters():
                    parameter.data += 0.1 * torch.randn_like(parameter)
            model.save_pretrained(folder)
            bpe.save_pretrained(folder)
        return folder

    return make


def padded_batch(pad):
    """The second document has no target."""
    real = torch.arange(max(LENGTHS)) < torch.tensor(LENGTHS)[:, None]
    ids = torch.randint(10, 600, real.shape).masked_fill(~real, pad)
    wanted = real & (torch.rand(real.shape) < 0.3)
    wanted[1] = False
    return ids, wanted


def logits_one_by_one(model, ids):
    """Return Transformers' logits for each document on its own, as it is given in prediction."""
    return [model(ids[row : row + 1, :length]).logits[0] for row, length in enumerate(LENGTHS)]


def with_gradients(model, value):
    model.zero_grad()
    value.backward()
    return value.detach(), {name: p.grad for name, p in model.named_parameters() if p.grad is not None}


def classify_options(data, folder, *more):
    usual = "--task nb_classify --arch hf_encoder --optimizer adam --lr 2e-3 --batch-size 16 --log-format json"
    usual += " --no-epoch-checkpoints --num-workers 0"
    return list(map(str, [data, "--user-dir", PACKAGE, *usual.split(), "--save-dir", folder, *more]))


@pytest.mark.parametrize("name", [*MAIN, "deberta-v3-own-head", "albert", "esm", "longformer", "mobilebert", "fnet"])
def test_losses_and_gradients_are_those_of_transformers(name, folder_of):
    from transformers import AutoModelForMaskedLM, AutoModelForSequenceClassification

    model = AutoModelForMaskedLM.from_pretrained(folder_of(name))
    pad = model.config.pad_token_id
    ids, wanted = padded_batch(pad)
    true_ids = torch.randint(10, 600, ids.shape)
    logits = torch.cat(logits_one_by_one(model, ids))[wanted[ids != pad]]
    theirs = with_gradients(model, cross_entropy(logits, true_ids[wanted], reduction="sum"))
    encoder = Encoder(model, pad)
    torch.testing.assert_close(with_gradients(model, encoder.masked_loss(ids, wanted, true_ids)), theirs, **CLOSE)
    torch.testing.assert_close(encoder.masked_logits(ids, wanted), logits, **CLOSE)
    assert encoder.masked_loss(ids, torch.zeros_like(wanted), true_ids) == 0

    model = AutoModelForSequenceClassification.from_pretrained(folder_of(name))
    weights = torch.randn(len(LENGTHS), 2)
    theirs = with_gradients(model, (weights * torch.stack(logits_one_by_one(model, ids))).sum())
    ours = with_gradients(model, (weights * Encoder(model, pad).classify(ids)).sum())
    torch.testing.assert_close(ours, theirs, **CLOSE)


def test_a_bias_after_the_last_layer_is_noticed_while_it_is_still_zero(folder_of):
    """A resumed run looks at the model before its weights are loaded."""
    fresh = {name: pretrained.new_model(pretrained.load_config(str(folder_of(name)))) for name in ("esm", "mpnet")}
    assert Encoder(fresh["esm"], pad=1).projection is None
    assert Encoder(fresh["mpnet"], pad=1).projection is fresh["mpnet"].lm_head.decoder


@pytest.mark.parametrize("name", ["mpnet", "electra", "longformer"])
def test_the_window_is_the_longest_text_that_the_model_takes(name, folder_of):
    config = pretrained.load_config(str(folder_of(name)))
    model, window = pretrained.new_model(config), pretrained.max_positions(config)
    model(torch.full((1, window), 10))
    with pytest.raises((IndexError, RuntimeError)):
        model(torch.full((1, window + 1), 10))


@pytest.mark.parametrize("name", [*MAIN, "eurobert", "xlm-roberta"])
def test_a_classifier_predicts_as_in_transformers_and_is_traced(name, folder_of, bpe, texts):
    classifier = EncoderClassifier(folder_of(name, "AutoModelForSequenceClassification"))
    with torch.no_grad():
        theirs = [classifier.model(torch.tensor([bpe(text).input_ids])).logits[0] for text in texts[:3]]
    np.testing.assert_allclose(classifier(texts[:3]).logits, torch.stack(theirs), atol=1e-4)
    if name in MAIN:
        assert converted(classifier)  # this compares the graph with torch, and raises if they differ


@pytest.mark.parametrize("name", [*MAIN, "deberta-v3-own-head"])
def test_a_checkpoint_converts_back(name, folder_of, roberta_data, tmp_path):
    from transformers import AutoModelForMaskedLM

    options = masked_lm_options(roberta_data, "--arch", "hf_encoder", "--hf-model", folder_of(name))
    task, config = task_from([*options, "--save-dir", str(tmp_path), "--max-update", "1"])
    model = task.build_model(config.model).eval()
    assert config.distributed_training.find_unused_parameters
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    torch.save({"model": model.state_dict(), "task_state": task.state_dict()}, tmp_path / "trained.pt")
    assert nbmlm("convert", tmp_path / "trained.pt", tmp_path / "hf").status == 0
    exported, report = AutoModelForMaskedLM.from_pretrained(tmp_path / "hf", output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    ids = torch.randint(10, 600, (2, 9))
    torch.testing.assert_close(exported(ids).logits, model(ids)[0])


def test_fairseq_adapts_and_fine_tunes_an_electra_discriminator(folder_of, roberta_data, texts, tmp_path):
    """It has no head for masked tokens, so that starts at random."""
    from transformers import pipeline

    start = ["--arch", "hf_encoder", "--hf-model", folder_of("electra", "AutoModelForPreTraining")]
    output = run("fairseq-train", *masked_lm_options(roberta_data, *start, "--max-update", 12, "--save-dir", tmp_path))
    assert "no weights for generator_" in output
    losses = logged(output, "train_inner", "loss")
    assert losses[-1] < losses[0] - 0.2

    adapted = ["--finetune-from-model", tmp_path / "checkpoint_last.pt", "--max-update", 4]
    run("fairseq-train", *classify_options(roberta_data, tmp_path / "tuned", *adapted))
    assert nbmlm("convert", tmp_path / "tuned/checkpoint_last.pt", tmp_path / "hf").status == 0
    results = pipeline("text-classification", str(tmp_path / "hf"))(texts[:5], top_k=None, truncation=True)
    theirs = [entry["score"] for result in results for entry in result if entry["label"] == "positive"]
    _, *rows = csv.reader(io.StringIO(nbmlm("predict", tmp_path / "tuned/checkpoint_last.pt", SAMPLE).out))
    np.testing.assert_allclose([float(row[-1]) for row in rows[:5]], theirs, atol=1e-4)


@pytest.mark.parametrize("name", ["mpnet", "fnet"])
def test_own_pooling_trains_on_the_frozen_features(name, folder_of, roberta_data, tmp_path, monkeypatch):
    monkeypatch.setattr("nbmlm_fairseq.encoders.pooled_classifier.cpu_has_bf16", lambda: False)
    folder = folder_of(name, "AutoModel")
    options = ["--hf-model", folder, "--pooling", "own", "--attention-dropout", 0, "--max-update", 1]
    task, config = task_from(classify_options(roberta_data, tmp_path, *options))
    model = task.build_model(config.model).eval()
    ids, _ = padded_batch(pad=1)
    logits, _ = model(ids)
    frozen = SentenceEncoder(str(folder))
    features = [frozen.outputs(ids[row : row + 1, :length])["features"] for row, length in enumerate(LENGTHS)]
    torch.testing.assert_close(logits, model.model.head(torch.cat(features)), **CLOSE)
    logits.sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters() if parameter.requires_grad)


def test_deberta_v1_which_fails_under_autocast_runs_in_fp32_there(folder_of):
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained(folder_of("deberta"))
    encoder, frozen = Encoder(model, pad=1), SentenceEncoder(str(folder_of("deberta")))
    ids = torch.randint(10, 600, (2, 9))
    with torch.autocast("cpu", torch.bfloat16):
        logits, features = encoder.classify(ids), frozen.run(list(ids.numpy()))
    torch.testing.assert_close(logits, model(ids).logits)
    np.testing.assert_allclose(features, frozen.outputs(ids)["features"].detach(), atol=1e-5)


def test_what_cannot_be_trained_gets_one_message(folder_of, roberta_data, tmp_path):
    def message(name, *more):
        start = ["--arch", "hf_encoder", "--hf-model", folder_of(name), "--save-dir", tmp_path]
        return train_refusal(masked_lm_options(roberta_data, *start, *more))

    assert "is an encoder with a decoder" in message("bart")
    assert "fails on a plain text" in message("xmod")
    assert "no rate for --attention-dropout" in message("fnet", "--attention-dropout", 0.1)
    assert "does not run in half precision" in message("fnet", "--bf16", "--max-update", 1)
    fit = ["fit", "--train", SAMPLE, "--method", "nb-mlm", "--out", tmp_path / "model"]
    assert "is an encoder with a decoder" in refusal(*fit, "--encoder", folder_of("bart"))
