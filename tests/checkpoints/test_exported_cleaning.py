"""An exported tokenizer cleans texts as its model did, and our own commands do not clean them twice."""

import html
import json
import shutil
from dataclasses import asdict, replace
from functools import cache
from html.entities import html5

import numpy as np
import pytest
import torch
import transformers
from helpers import ROOT, read_by
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import normalizers
from transformers import AutoTokenizer, pipeline

from nbmlm_fairseq import NbmlmError, TextClassifier
from nbmlm_fairseq.checkpoints.checkpoint import Notes
from nbmlm_fairseq.checkpoints.exported import add_cleaning, cleaning_steps
from nbmlm_fairseq.classifier.saved import Classifier
from nbmlm_fairseq.corpus.cleaning import Cleaning
from nbmlm_fairseq.encoders.sentences import SentenceEncoder
from nbmlm_fairseq.tokens.subwords import load_subwords
from nbmlm_fairseq.workflows.convert import convert

STORED = ROOT / "tests/stored/v1"
ALL = Cleaning(strip_html=True, unescape=True, compose_accents=True)
RAW = [
    '<div class="review"><p>An <b>excellent</b> film &amp; a fine cast</p></div> ',
    'It was <s>good</s> awful,<br /><br />isn&#39;t it?\\nA \\"cafe\u0301\\" &#x1F602;',
    "&amp;lt;b&amp;gt; and &lt;i&gt; are dull tags",  # a second cleaning would change it
]
PIECES = [
    *"<>/=\"'\\&;nrt é\t\n\x1c\xa0\u0301",
    "e",
    "<b>",
    "</p>",
    "<br />",
    "<a href=",
    "<!--",
    "-->",
    "  ",
    "&amp;",
    "&amp",
]
PIECES += [
    "lt;",
    "&lt",
    "&not",
    "in;",
    "&nbsp;",
    "&#105;",
    "&#59",
    "&#X3C;",
    "&#0146",
    "&#1;",
    "&#0;",
    "&#128514;",
    "&#x;",
]


@cache
def normalizer(cleaning):
    return normalizers.Sequence(cleaning_steps(cleaning))


@settings(max_examples=200)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), st.builds(Cleaning, *[st.booleans()] * 3))
def test_the_normalizers_do_what_the_cleaning_does(text, cleaning):
    assert normalizer(cleaning).normalize_str(text) == cleaning(text)


def test_every_named_entity_and_the_numbers_of_latin_letters_are_decoded():
    text = "".join(f"&{name}x" for name in html5) + "".join(f"&#{number};&#x{number:X};" for number in range(0x250))
    assert normalizer(Cleaning(strip_html=True)).normalize_str(text) == html.unescape(text)


@pytest.mark.parametrize("source", ["model", "tuned.pt"])
def test_transformers_gives_our_probabilities_on_raw_texts(source, tmp_path):
    if source == "model":
        stored = TextClassifier.load(STORED / "nb-mlm+bon")._classifier
        part = replace(stored.parts["nb-mlm"], scale=50.0, weights=None)
        Classifier(stored.classes, {"nb-mlm": part}, stored.bias, ALL, about=stored.about).save(
            tmp_path / source, False
        )
    else:
        state = torch.load(STORED / source, weights_only=False)
        notes = replace(Notes.from_task_state(state["task_state"], source), cleaning=asdict(ALL))
        torch.save({**state, "task_state": notes.to_task_state()}, tmp_path / source)
    convert(str(tmp_path / source), tmp_path / "export", None, None)

    ours = TextClassifier.load(tmp_path / source).predict_proba(RAW)
    classify = pipeline("text-classification", str(tmp_path / "export"), top_k=None)
    answers = [sorted(answer, key=lambda one: one["label"]) for answer in classify(RAW, truncation=True)]
    np.testing.assert_allclose([[one["score"] for one in answer] for answer in answers], ours, atol=1e-5)
    np.testing.assert_allclose(TextClassifier.load(tmp_path / "export").predict_proba(RAW), ours, atol=1e-5)
    assert classify.tokenizer(RAW).input_ids == classify.tokenizer([ALL(text) for text in RAW[:2]] + RAW[2:]).input_ids


@pytest.fixture
def folder_with_class(tiny_model, tmp_path):
    """Return a model's folder whose tokenizer has its family's own class, as on the hub."""

    def make(kind):
        folder = shutil.copytree(tiny_model(kind), tmp_path / kind)
        model = json.loads((folder / "tokenizer.json").read_text())["model"]
        if kind == "bert":
            transformers.BertTokenizer(model["vocab"]).save_pretrained(folder)
        else:
            transformers.RobertaTokenizer(model["vocab"], list(map(tuple, model["merges"]))).save_pretrained(folder)
        return folder

    return make


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_the_cleaning_survives_loading_and_our_own_loaders_leave_it_out(kind, folder_with_class):
    folder = folder_with_class(kind)
    expected = dict(AutoTokenizer.from_pretrained(folder)([ALL(text) for text in RAW]))
    ids, vectors = load_subwords(str(folder)).encode(RAW).ids, read_by(SentenceEncoder(str(folder)), RAW, "vectors")
    add_cleaning(folder, ALL)

    AutoTokenizer.from_pretrained(folder).save_pretrained(folder)  # as after more training with Transformers
    assert dict(AutoTokenizer.from_pretrained(folder)(RAW)) == expected
    np.testing.assert_array_equal(read_by(SentenceEncoder(str(folder)), RAW, "vectors"), vectors)
    load_subwords(str(folder)).save(folder)  # as preprocess does with the tokenizer of an --encoder
    np.testing.assert_array_equal(load_subwords(str(folder)).encode(RAW).ids, ids)


def test_a_masked_model_keeps_its_mask_and_the_space_after_it(folder_with_class):
    folder = folder_with_class("roberta")
    expected = AutoTokenizer.from_pretrained(folder)("A<mask> film & cast").input_ids
    add_cleaning(folder, ALL, fills_masks=True)
    assert AutoTokenizer.from_pretrained(folder)("<p>A<mask> film &amp; cast</p>").input_ids == expected


def test_a_tokenizer_whose_tokens_would_be_cleaned_away_is_refused(tiny_model, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(tiny_model("roberta"))
    tokenizer.add_tokens(["   "])
    tokenizer.save_pretrained(tmp_path)
    with pytest.raises(NbmlmError, match="has the token '   ', which the cleaning changes"):
        add_cleaning(tmp_path, ALL)
