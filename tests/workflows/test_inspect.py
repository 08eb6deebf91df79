import json

import pytest
from helpers import nbmlm, refusal


def test_the_report_compares_the_schemes(bert_data, tmp_path):
    result = nbmlm("inspect", bert_data, "--json", "--temperature", 0.8, "--plot", tmp_path / "masks.png")
    uniform, nb = json.loads(result.out)["schemes"]
    assert uniform["repeat"] == pytest.approx(0.15, abs=0.01) and nb["repeat"] > uniform["repeat"] + 0.02
    assert dict(nb["top_tokens"]).get("the", 0) < dict(uniform["top_tokens"])["the"]
    assert "[" in nb["example"] and "warning" not in result.err
    assert (tmp_path / "masks.png").read_bytes().startswith(b"\x89PNG")


def test_a_low_temperature_is_warned_of(bert_data):
    result = nbmlm("inspect", bert_data, "--temperature", 0.02)
    assert result.status == 0 and "raise the temperature" in result.err and "Tokens masked most" in result.out


def test_bad_input(bert_data, roberta_data, ngram_data):
    assert "above zero" in refusal("inspect", bert_data, "--temperature", 0)
    assert "another dictionary" in refusal("inspect", bert_data, "--nb-weights", roberta_data / "nb_weights.tsv")
    assert "--tokenizer" in refusal("inspect", ngram_data)


def test_with_few_labels_the_verdict_suggests_a_teacher(bert_data):
    hot, cold = (" ".join(nbmlm("inspect", bert_data, "--temperature", value).out.split()) for value in (20, 0.1))
    assert hot.startswith("nb, T = 20 is hardly different") and "--teacher auto" in hot and "--temperature 5" in hot
    assert cold.startswith("nb, T = 0.1 differs clearly") and "--teacher" not in cold
