"""Python takes what the command takes: tables, other libraries' columns, and weights."""

import csv
import json
import pickle

import numpy as np
import pandas as pd
import pyarrow
import pytest
import torch
from helpers import nbmlm, sample_rows, write_csv

from nbmlm_fairseq import DocumentVectorizer, NbmlmError, TextClassifier
from nbmlm_fairseq.api.inputs import as_groups, as_label_sets, as_labels, as_texts, as_weights, holds_label_sets

TEXTS, LABELS = map(list, zip(*sample_rows()[:60], strict=True))
FRAME = pd.DataFrame({"title": [None, *(text[:12] for text in TEXTS[1:])], "body": TEXTS, "label": LABELS})


def bon(**settings):
    return TextClassifier("bon", threads=1, **settings)


def test_a_table_of_text_columns_gives_the_commands_model(tmp_path):
    FRAME.to_csv(path := tmp_path / "a.csv", index=False)
    flags = ["--text-column", "title", "--text-column", "body", "--method", "bon", "--threads", 1]
    assert nbmlm("fit", "--train", path, *flags, "--out", tmp_path / "command").status == 0
    model = bon().fit(FRAME[["title", "body"]], FRAME["label"])
    model.save(tmp_path / "python")
    assert nbmlm("predict", tmp_path / "python", path).out == nbmlm("predict", tmp_path / "command", path).out
    reordered = pyarrow.Table.from_pandas(FRAME[["label", "body", "title"]])
    assert np.array_equal(model.predict_proba(reordered), model.predict_proba(FRAME))
    with pytest.raises(NbmlmError, match=r"Pass the columns \['title', 'body'\]"):
        model.predict(FRAME[["body", "label"]])


def test_the_vectorizer_remembers_its_columns():
    vectorizer = DocumentVectorizer(4, epochs=1, threads=1)
    vectors = vectorizer.fit_transform(FRAME[["title", "body"]])
    joined = [TEXTS[0], *(f"{text[:12]}\n{text}" for text in TEXTS[1:])]
    assert np.array_equal(vectors, vectorizer.transform(joined))
    assert np.array_equal(vectors, pickle.loads(pickle.dumps(vectorizer)).transform(FRAME))


@pytest.mark.parametrize(
    ("table", "message"), [(FRAME, "'label', which holds the labels"), (FRAME.assign(label=7), "holds 7")]
)
def test_a_column_that_is_no_text_is_refused(table, message):
    with pytest.raises(NbmlmError, match=message):
        bon().fit(table, LABELS)


@pytest.mark.parametrize("column", [pyarrow.array, lambda values: pyarrow.chunked_array([values]), torch.tensor])
def test_columns_of_other_libraries(column):
    labels = as_labels(column([3, 1]), 2)
    assert labels == [3, 1] and {type(label) for label in labels} == {int}
    assert as_groups(column([3, 1]), 2) == ["3", "1"]
    assert as_weights(column([0.5, 2.0]), 2).tolist() == [0.5, 2.0]
    marks = column([[1, 0], [1, 1]])
    assert holds_label_sets(marks) and as_label_sets(marks, 2).rows == [[0], [0, 1]]


def test_texts_of_pyarrow_and_a_list_of_tensors():
    assert (
        as_texts(pyarrow.chunked_array([["a"], ["b"]]), "X")
        == as_texts(pyarrow.table({"t": ["a", "b"]}), "X")
        == ["a", "b"]
    )
    assert as_labels(list(torch.tensor([3, 1])), 2) == [3, 1]


@pytest.mark.parametrize("odds", [0.25, 4])
def test_weights_set_the_odds_where_the_texts_say_nothing(odds):
    """The best constant answer under a weighted log loss is each class's share of the weight."""
    generator = np.random.default_rng(0)
    texts = [" ".join(f"w{word}" for word in generator.integers(40, size=8)) for _ in range(500)]
    labels = np.arange(400) % 2
    model = bon(metric="accuracy").fit(texts[:400], labels, sample_weight=np.where(labels, odds, 1))
    assert model.predict_proba(texts[400:])[:, 1].mean() == pytest.approx(odds / (1 + odds), abs=0.04)


def test_of_two_annotators_who_contradict_each_other_the_weightier_is_learned():
    generator = np.random.default_rng(0)
    is_good = np.arange(300) % 2 == 0
    texts = [
        " ".join(["good" if good else "bad", *(f"w{n}" for n in generator.integers(40, size=6))]) for good in is_good
    ]
    is_honest = np.arange(300) % 6 < 2  # the other has twice as many texts
    labels = is_good == is_honest
    new = ["good", "bad"]
    assert bon().fit(texts, labels).predict(new).tolist() == [False, True]
    assert bon().fit(texts, labels, sample_weight=np.where(is_honest, 20, 1)).predict(new).tolist() == [True, False]


def test_a_weight_of_zero_leaves_a_text_out_and_the_scale_does_not_matter():
    weighted = bon().fit([*TEXTS, "noise"], [*LABELS, "other"], sample_weight=[4] * 60 + [0])
    assert np.array_equal(weighted.predict_proba(TEXTS), bon().fit(TEXTS, LABELS).predict_proba(TEXTS))


@pytest.mark.parametrize("weights", [[1, 2], [-1] * 60, [0] * 60, [np.nan] * 60, ["a"] * 60])
def test_bad_weights_are_refused(weights):
    with pytest.raises(NbmlmError, match="sample_weight"):
        bon().fit(TEXTS, LABELS, sample_weight=weights)


def test_predict_remembers_the_id_column(tmp_path):
    rows = [(f"k{number}", *row) for number, row in enumerate(zip(TEXTS, LABELS, strict=True))]
    train = write_csv(tmp_path / "a.csv", rows, ("key", "text", "label"))
    assert nbmlm("fit", "--train", train, "--id-column", 1, "--method", "bon", "--out", tmp_path / "m").status == 0

    assert nbmlm("predict", tmp_path / "m", train, "--out", tmp_path / "p.csv").status == 0
    assert json.loads(nbmlm("evaluate", tmp_path / "p.csv", "--gold", train, "--json").out)["accuracy"] > 0.95

    def ids(header, *flags):
        path = write_csv(tmp_path / "b.csv", [("so good", "x", "y")], header)
        return [row["id"] for row in csv.DictReader(nbmlm("predict", tmp_path / "m", path, *flags).out.splitlines())]

    assert ids(("text", "key", "other")) == ["x"]
    assert ids(("text", "key", "other"), "--id-column", "other") == ["y"]
    assert ids(("text", "name", "other")) == ["1"]
