"""Frequency and PMI masking against their formulas, and shards."""

import json
import math
from collections import Counter

import numpy as np
import pytest
from helpers import SAMPLE, masked_lm_options, nbmlm, refusal, task_from, train_refusal

from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.masking.masker import PositionLogits
from nbmlm_fairseq.masking.schemes import SCHEMES, pmi
from nbmlm_fairseq.tokens.ragged import Ragged


def make_scheme(name, temperature, data):
    return PositionLogits(SCHEMES[name].build(data, {}), temperature)


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (lambda ids: np.ones(len(ids) - 2), "one score for each token"),
        (lambda ids: np.full(len(ids), np.nan), "a number"),
    ],
)
def test_wrong_scores_are_refused_by_the_name_of_their_scheme(monkeypatch, scores, message):
    monkeypatch.setattr(pmi, "build", lambda data, pmi_min_df: scores)
    with pytest.raises(NbmlmError, match=f"scheme pmi .*{message}"):
        make_scheme("pmi", 1.0, None)(np.arange(5))


def test_frequency_is_the_inverse_count_to_one_over_t(bert_data):
    data = DataDirectory(bert_data)
    items = data.labelled("train")[0]
    counts, ids = Counter(items.ids.tolist()), items[0].astype(int)
    chances, expected = (
        np.exp(make_scheme("frequency", 2.5, data)(ids)),
        np.array([(counts[i] + 1) ** -0.4 for i in ids]),
    )
    np.testing.assert_allclose(chances / chances.sum(), expected / expected.sum())


@pytest.mark.parametrize("classes", [2, 3])
def test_unsmoothed_pmi_is_the_papers_formula(classes, monkeypatch):
    monkeypatch.setattr(pmi, "_PRIOR", 1e-7)
    generator = np.random.default_rng(0)
    labels = generator.integers(classes, size=400)
    rows = [[*(4 + generator.binomial(4, 0.3 + 0.15 * label, 12)), 2] for label in labels]
    rows[0][5] = 9  # in one document alone
    pairs = [(c, *pair) for c, row in zip(labels, rows, strict=True) for pair in zip([0, *row], row, strict=False)]

    def formula(c, word, side, neighbour):
        beside = [(label, pair[1 - side]) for label, *pair in pairs if pair[side] == neighbour]
        own = [w for label, w in beside if label == c]
        return math.log(max(own.count(word), 1e-12) / len(own) / np.mean([w == word for _, w in beside]))

    ids = np.array([0, *rows[0]])
    found = pmi.ConditionalPmi(Ragged.from_rows(rows), labels, 10, 0, 2)(ids)
    for i in (1, 2, 3, 4, 9, 10, 11, 12):
        expected = max(
            min(formula(c, ids[i], 0, ids[i - 1]), formula(c, ids[i], 1, ids[i + 1])) for c in range(classes)
        )
        assert found[i] == pytest.approx(expected, abs=1e-4)
    assert found[6] == 0


@pytest.mark.parametrize(("scheme", "temperature"), [("frequency", 3.5), ("pmi", 0.1)])
def test_the_task_draws_what_inspect_shows(scheme, temperature, bert_data):
    report = json.loads(nbmlm("inspect", bert_data, "--masking", scheme, "--json").out)
    assert (
        report["temperature"] == temperature
        and report["schemes"][1]["top_tokens"] != report["schemes"][0]["top_tokens"]
    )
    task, config = task_from(masked_lm_options(bert_data, "--arch", "roberta_base", "--masking", scheme))
    task.load_dataset("train")
    ids = task.dataset("train")[0].ids
    assert config.task.nb_temperature == temperature
    np.testing.assert_array_equal(task.dataset("train").logits(ids), make_scheme(scheme, temperature, task.data)(ids))


def test_pmi_needs_labels(stock_data, tmp_path):
    small = ["--arch", "roberta_base", "--encoder-layers", 1, "--encoder-embed-dim", 12, "--save-dir", tmp_path]
    assert "needs labels" in train_refusal(masked_lm_options(stock_data, *small, "--masking", "pmi"))


def test_shards_hold_every_text_once_and_take_turns(bert_data, tiny_model, tmp_path):
    command = ["preprocess", "--train", SAMPLE, "--holdout", 40, "--destdir", tmp_path, "--shards", 3]
    assert "--tokenizer" in refusal(*command, "--ngrams", 2)
    assert nbmlm(*command, "--tokenizer", tiny_model("bert"), "--workers", 2).status == 0
    whole, data = DataDirectory(bert_data), DataDirectory(tmp_path)
    assert (tmp_path / "dict.txt").read_bytes() == (bert_data / "dict.txt").read_bytes()
    shards = [data.items(f"{shard}/train") for shard in data.manifest.shards]
    for record, twin in zip(data.documents("train"), whole.documents("train"), strict=True):
        if record["adapt"] == "train":
            assert np.array_equal(
                shards[record["shard"]][record["adapt_item"]], whole.items("train")[twin["adapt_item"]]
            )
    for path in (tmp_path, f"{tmp_path}:{tmp_path}/shard1:{tmp_path}/shard2"):
        task, _ = task_from(masked_lm_options(path, "--arch", "roberta_base"))
        for epoch in (1, 2, 3, 4):
            task.load_dataset("train", epoch)
            assert task.dataset("train")[0].ids[1:9].tolist() == shards[(epoch - 1) % 3][0][:8].tolist()
        assert task.has_sharded_data("train")
