"""The part cloze: its features against Transformers, its templates, and its training through the real fairseq."""

import json
import pickle
import re

import numpy as np
import pytest
import torch
from helpers import (
    PACKAGE,
    SAMPLE,
    logged,
    masked_lm_options,
    nbmlm,
    read_by,
    refusal,
    run,
    sample_rows,
    topics,
    write_csv,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from nbmlm_fairseq import TextClassifier
from nbmlm_fairseq.classifier.encoder import OnnxEncoder
from nbmlm_fairseq.encoders import devices, tracing
from nbmlm_fairseq.encoders.blanks import BlankEncoder
from nbmlm_fairseq.parts import cloze
from nbmlm_fairseq.parts.cloze import choosing
from nbmlm_fairseq.tokens.templates import BUILT_IN, Template

TWO_BLANKS = "a {blank} film:{text} It is {blank}!"
HEADS = {  # what each family's head makes of a state, short of the vocabulary
    "bert": lambda model, states: model.cls.predictions.transform(states),
    "roberta": lambda model, states: model.lm_head.layer_norm(torch.nn.functional.gelu(model.lm_head.dense(states))),
    "modernbert": lambda model, states: model.head(states),
}


@pytest.fixture(autouse=True)
def _in_fp32(monkeypatch):
    monkeypatch.setattr(devices, "cpu_has_bf16", lambda: False)


@pytest.fixture(scope="module")
def encoder(tiny_model):
    return BlankEncoder(str(tiny_model("roberta")), TWO_BLANKS)


@pytest.mark.parametrize("kind", HEADS)
def test_the_features_are_what_transformers_makes_of_the_blanks(kind, tiny_model):
    from transformers import AutoModelForMaskedLM, AutoTokenizer

    folder, texts = str(tiny_model(kind)), ["the plot was dull.", "good.", "Why not see it twice?"]
    model, tokenizer = AutoModelForMaskedLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    expected = []
    for text in texts:
        filled = TWO_BLANKS.replace(" {blank}", tokenizer.mask_token).replace("{text}", text)
        ids = tokenizer(filled, add_special_tokens=False).input_ids
        ends = tokenizer.convert_tokens_to_ids(["[CLS]", "[SEP]"] if kind == "bert" else ["<s>", "</s>"])
        ids = torch.tensor([[ends[0], *ids, ends[1]]])
        states = HEADS[kind](model, model.base_model(ids).last_hidden_state[ids == tokenizer.mask_token_id]).detach()
        expected.append((states / states.square().mean(1, keepdim=True).sqrt()).flatten())

    converted = OnnxEncoder(tracing.converted(BlankEncoder(folder))).with_template(Template(TWO_BLANKS))
    for ours in (pickle.loads(pickle.dumps(BlankEncoder(folder, TWO_BLANKS))), converted):
        np.testing.assert_allclose(read_by(ours, texts), expected, atol=1e-4)


@settings(max_examples=40)
@given(st.lists(st.sampled_from(["<mask>", "{blank}", "{text}", " film" * 70, ". ", "\n", " ", "é"]), max_size=12))
def test_every_passage_has_the_templates_blanks_and_no_other(encoder, pieces):
    text, framing = "".join(pieces), encoder.framing
    samples = framing.passages([text]).items
    assert all((sample == framing.blank).sum() == 2 and len(sample) <= framing.window for sample in samples)
    padded = framing.passages([f" {text} \n"]).items
    assert [sample.tolist() for sample in padded] == [sample.tolist() for sample in samples]


def test_what_cannot_fill_a_blank_is_refused(tiny_model, tmp_path):
    from transformers import AutoModel, AutoTokenizer

    def refusal_of(*options):
        return refusal("fit", "--train", SAMPLE, "--out", tmp_path / "model", *options)

    for template in ("{text} is good", "It is {blank}", "{text}{text}{blank}", ""):
        assert "must have {text} once" in refusal_of("--method", "cloze", "--template", template)
    assert "for the method cloze" in refusal_of("--template", BUILT_IN[0])
    options = ["--method", "cloze", "--encoder", tiny_model("bert")]
    assert "Shorten it" in refusal_of(*options, "--template", "{text} {blank}" + " film" * 125)
    AutoModel.from_pretrained(tiny_model("bert")).save_pretrained(tmp_path / "headless")
    AutoTokenizer.from_pretrained(tiny_model("bert")).save_pretrained(tmp_path / "headless")
    assert "cannot fill a blank" in refusal_of("--method", "cloze", "--encoder", tmp_path / "headless")


@pytest.mark.parametrize(("lead", "chosen"), [(0.0, 0), (0.05, 0), (2.0, 1)])
def test_a_later_template_must_lead_by_more_than_chance(lead, chosen, tiny_model, texts, labels, monkeypatch):
    def logits(examples, reading, rows):
        place = BUILT_IN.index(reading.encoder.notes["nbmlm_template"])
        noise = np.random.default_rng(place).permutation(np.linspace(-2, 2, len(rows)))
        return (noise + place * lead)[:, None] * np.eye(2)[examples.labels[rows]]

    monkeypatch.setattr(choosing, "cross_validated_logits", logits)
    fitted = TextClassifier("cloze", encoder=tiny_model("bert")).fit(texts[:40], labels[:40])
    assert fitted._classifier.about["cloze"]["template"] == BUILT_IN[chosen]


def test_the_part_learns_and_is_served_like_any_other(tiny_model, roberta_checkpoint, texts, tmp_path):
    words = ["good", "bad"]
    rows = [(f"{text[:30]} {(words[row % 2] + ' ') * 8}", words[row % 2]) for row, text in enumerate(texts[:160])]
    train, test = write_csv(tmp_path / "train.csv", rows[:100]), write_csv(tmp_path / "test.csv", rows[100:])
    more = write_csv(tmp_path / "more.csv", [(text[:40],) for text in texts[200:260]], header=("text",))
    options = ["--method", "bon+cloze", "--encoder", roberta_checkpoint, "--template", TWO_BLANKS, "--abstain"]
    outputs = ["--report", tmp_path / "report", "--out", tmp_path / "model"]
    result = nbmlm("fit", "--train", train, "--unlabeled", more, *options, *outputs)
    assert result.status == 0 and "needs 500 texts" in result.err

    model, new = TextClassifier.load(tmp_path / "model"), [text for text, _ in rows[100:]]
    assert model.dev_scores_["cloze"]["accuracy"] > 0.9 and model.template == TWO_BLANKS
    assert not list((tmp_path / "model/cloze").glob("model.safetensors")) and not (tmp_path / "model.stages").exists()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(new), model.predict_proba(new))
    assert model._classifier.embed(new).shape == (60, 64)
    assert "good" in nbmlm("predict", tmp_path / "model", test, "--explain", 1).out.splitlines()[1].rsplit(",", 1)[1]


def test_nb_classify_reads_an_adapted_checkpoint_at_the_blank(tiny_model, roberta_data, tmp_path):
    model = ["--arch", "hf_encoder", "--hf-model", tiny_model("roberta")]
    run(
        "fairseq-train", *masked_lm_options(roberta_data, *model, "--max-update", 2, "--save-dir", tmp_path / "adapted")
    )
    options = "--task nb_classify --arch hf_encoder --optimizer adam --lr 3e-3 --batch-size 16 --max-epoch 2"
    quiet = "--log-format json --num-workers 0 --no-epoch-checkpoints --max-positions 24"
    start = ["--finetune-from-model", tmp_path / "adapted/checkpoint_last.pt", "--template", TWO_BLANKS]
    command = ["fairseq-train", roberta_data, "--user-dir", PACKAGE, *options.split(), *quiet.split(), *start]
    output = run(*command, "--save-dir", tmp_path / "tuned")

    dev = [json.loads(line) for line in (roberta_data / "documents/valid.jsonl").read_text().splitlines()]
    classifier = TextClassifier.load(tmp_path / "tuned/checkpoint_last.pt")
    assert list(classifier._classifier.parts) == ["cloze"]
    dev_texts, dev_labels = zip(*(sample_rows()[int(record["id"]) - 1] for record in dev), strict=True)
    truth = np.searchsorted(classifier.classes_, dev_labels)
    loss = -np.log2(classifier.predict_proba(dev_texts)[np.arange(len(truth)), truth]).mean()
    assert loss == pytest.approx(logged(output, "valid", "loss")[-1], abs=0.01)


@pytest.mark.long
def test_with_a_budget_it_is_adapted_and_then_finetuned_from_its_frozen_head(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(cloze, "_RATE", 1e-7)  # so low that only the frozen head can make the loss small
    monkeypatch.setattr("nbmlm_fairseq.pipeline.schedule.ADAPT_EPOCHS", 1)
    monkeypatch.setattr("nbmlm_fairseq.parts.frozen.finetuning._MOST_EPOCHS", 2)
    texts, labels = topics(700, seed=0)
    rows = [
        (text[:40] + [" good", " bad", " long"][label] * 6, label) for text, label in zip(texts, labels, strict=True)
    ]
    dev = write_csv(tmp_path / "dev.csv", rows[::7])
    del rows[::7]
    sources = ["--train", write_csv(tmp_path / "train.csv", rows), "--valid", dev]
    options = ["--method", "cloze", "--encoder", tiny_model("bert"), "--minutes", 30, "--threads", 1, "--keep-stages"]
    result = nbmlm("fit", *sources, *options, "--out", tmp_path / "model")
    assert result.status == 0, result.err
    assert json.loads((tmp_path / "model/model.json").read_text())["about"]["cloze"]["adapted"]
    assert "Masking: nb, at T = 0.1" in (tmp_path / "model.stages/cloze-adapt.log").read_text()
    losses = re.findall(r"loss=([\d.]+)", (tmp_path / "model.stages/cloze-finetune.log").read_text())
    assert float(losses[0]) < 1.0  # in bits, of which chance has 1.58
    assert float(re.search(r"With the fine-tuned encoder.* accuracy ([\d.]+)", result.err)[1]) > 95
    history = json.loads((tmp_path / "model/cloze/config.json").read_text())["nbmlm_history"]
    assert history["adaptation"]["scheme"] == "nb"

    options = ["--method", "cloze", "--encoder", tmp_path / "model.stages/cloze-adapted"]
    assert "adapted already" in nbmlm("fit", "--train", dev, *options, "--out", tmp_path / "again").err
    assert nbmlm("fit", "--train", dev, "--method", "bon", "--out", tmp_path / "model", "--overwrite").status == 0
    assert not (tmp_path / "model.stages").exists()  # every file of the stages is known as ours
