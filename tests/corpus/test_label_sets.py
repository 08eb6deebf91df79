"""Reading several labels on a text, under --multi-label."""

import json

import numpy as np
import pytest
from helpers import ROOT, nbmlm, refusal, shared, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st

from nbmlm_fairseq import NbmlmError
from nbmlm_fairseq.corpus.documents import ReadOptions
from nbmlm_fairseq.corpus.draws import draw_dev, draw_folds
from nbmlm_fairseq.corpus.label_sets import split_cell
from nbmlm_fairseq.corpus.reader import read
from nbmlm_fairseq.datadir.directory import DataDirectory

CASES = ROOT / "tests/cases/several-labels-in-a-cell"
TEXTS = ["the first of the texts", "here is a second one", "and this is the third"]
WANTED = [("a", "b"), ("b",), ()]


def label_sets(path, **options):
    return [document.labels for document in read(path, ReadOptions(multi_label=True, **options), labelled=True)]


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.mark.parametrize(
    "cell",
    ["a,b", "a; b", "a|b", "['a', 'b']", '["a","b"]', "('a', 'b',)", "{'a', 'b'}", "['a' 'b']", "[a, b]", "a,b,A,"],
)
def test_every_spelling_of_a_cell(cell, tmp_path):
    assert label_sets(write_csv(tmp_path / "a.csv", zip(TEXTS, [cell, "b", ""], strict=True))) == WANTED


names = st.text(st.characters(exclude_categories=["Cs"]), min_size=1).map(str.strip).filter(bool)


@settings(derandomize=True, max_examples=150)
@given(st.lists(names.filter(str.isascii) | st.sampled_from(["é, ü", "😀", 'it\'s "so"']), max_size=5))
def test_what_python_and_json_write_is_read_back(labels):
    assert split_cell(repr(labels), "here") == labels
    assert split_cell(json.dumps(labels), "here") == labels


@settings(derandomize=True, max_examples=300)
@given(st.text("[](){}'\"\\,;| \nax1"))
def test_any_cell_is_split_or_refused(cell):
    try:
        assert all(item == item.strip() != "" for item in split_cell(cell, "here"))
    except NbmlmError as error:
        assert str(error).startswith("here: ")


@pytest.mark.parametrize(("name", "labels"), [("commas.tsv", {"0", "1", "7"}), ("tuples.csv", {"0", "1", "2"})])
def test_the_cases_have_three_labels(name, labels):
    assert set().union(*label_sets(CASES / name)) == labels


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        (["[0, 1]", "[1]", "[]"], [("0", "1"), ("1",), ()]),
        (["[0, 1]", "[1, 0]", "[0, 0]"], [("1",), ("0",), ()]),
        (["[1. 1. 0.]", "[0. 1. 0.]", ""], [("0", "1"), ("1",), ()]),
        (["[True, True]", "[false, true]", "set()"], [("0", "1"), ("1",), ()]),
        (["[4 27]", "[4]", "4.0"], [("4", "27"), ("4",), ("4.0",)]),
    ],
)
def test_zeros_and_ones_are_told_from_numbered_labels(cells, wanted, tmp_path):
    assert label_sets(write_csv(tmp_path / "a.csv", zip(TEXTS, cells, strict=True))) == wanted


def task(text, *answers):
    results = [{"result": [{"value": {"choices": choices}}]} for choices in answers]
    return {"data": {"text": text}, "annotations": results}


@pytest.mark.parametrize(
    "record",
    [
        lambda text, labels: {"text": text, "tags": labels},
        lambda text, labels: {"text": text, "label": ";".join(labels)},
        lambda text, labels: {"text": text, "cats": {name: float(name in labels) for name in "ab"}},
        lambda text, labels: {"text": text, "accept": labels, "answer": "accept"},
        lambda text, labels: {"text": text, "label": {"choices": labels} if len(labels) > 1 else "".join(labels)},
        lambda text, labels: task(text, labels, labels[::-1]),
    ],
)
def test_json_and_the_tools_exports(record, tmp_path):
    records = [record(text, list(labels)) for text, labels in zip(TEXTS, WANTED, strict=True)]
    assert label_sets(write_jsonl(tmp_path / "a.jsonl", records * 2)) == WANTED * 2


def test_a_label_in_a_json_list_keeps_its_comma(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"text": "a", "meta": {"tags": ["Food, drink"]}}] * 2)
    assert label_sets(path, label_column="meta.tags") == [("Food, drink",)] * 2


def test_fasttext_and_parallel_files(tmp_path):
    (tmp_path / "a.txt").write_text("__label__a __label__b one\n__label__b two\nthree\n")
    (tmp_path / "b.txt").write_text("__label__a __label__b\tone\n__label__b\ttwo\n")
    (tmp_path / "c.texts").write_text("one\ntwo\nthree\n")
    (tmp_path / "c.labels").write_text("a,b\nb\n\n")
    assert label_sets(tmp_path / "a.txt") == label_sets(tmp_path / "c.texts") == WANTED
    assert label_sets(tmp_path / "b.txt") == WANTED[:2]


def test_repeated_label_columns_add_up_only_under_the_flag(tmp_path):
    rows = [(f"good text {n}", 1, "0.0") for n in range(9)] + [(f"bad text {n}", "TRUE", 1) for n in range(9)]
    path = write_csv(tmp_path / "a.csv", [*rows, ("plain", 0, 0)], ("text", "a", "b"))
    command = [
        "preprocess",
        "--train",
        path,
        "--valid",
        path,
        "--ngrams",
        1,
        "--label-column",
        "a",
        "--label-column",
        "b",
    ]
    assert nbmlm(*command, "--destdir", tmp_path / "both", "--multi-label").status == 0
    data = DataDirectory(tmp_path / "both")
    assert data.labelled("train")[1].tolist() == [[True, False]] * 9 + [[True, True]] * 9 + [[False, False]]
    assert [record["label"] for record in data.documents("train")][8:] == [["a"], *[["a", "b"]] * 9, []]
    assert json.loads((data.path / "manifest.json").read_text())["format_version"] == 3

    assert "only the last --label-column counts" in nbmlm(*command, "--destdir", tmp_path / "last").err
    assert DataDirectory(tmp_path / "last").manifest.classes == ["0.0", "1"]


def test_an_empty_cell_is_unlabelled_under_partly_labeled_but_zeros_are_not(tmp_path):
    rows = [("good", 1, 0), ("bad", 0, 1), ("plain", 0, 0), ("unknown", "", "")] * 5
    path = write_csv(tmp_path / "a.csv", rows, ("text", "a", "b"))
    flags = ["--multi-label", "--label-column", "a", "--label-column", "b", "--partly-labeled", "--method", "bon"]
    said = nbmlm("fit", "--train", path, *flags, "--out", tmp_path / "model").err
    assert "15 documents ('a' 5, 'b' 5), 5 to which no label applies, and 5 more without a label" in said


@pytest.mark.parametrize(
    ("records", "options", "message"),
    [
        ([{"text": "x", "label": ["a|b"]}], {}, r"line 1: the label 'a\|b' holds"),
        ([{"text": "x", "label": [{"name": "a"}, {"name": "b"}]}], {}, "not a list of labels"),
        ([{"text": "x", "label": "[['a'], 'b']"}], {}, "not a list of labels"),
        ([{"text": "x", "label": "{'a': 1, 'b': 0}"}], {}, "not a list of labels"),
        ([{"text": "x", "label": 'c("a", "b")'}], {}, "not a list of labels"),
        ([{"text": "x", "label": "['a', 'b'"}], {}, "not a list of labels"),
        ([{"text": "x", "label": ""}] * 2, {}, "No document of .* has a label"),
        ([{"text": "x", "t": {"a": [1, 2]}}, {"text": "x", "t": "b"}], {"label_column": "t.a"}, "'t' has no fields"),
        ([task("x", ["a"]), task("y")], {}, "line 2: no label, as it has not been annotated"),
        ([{"text": "x", "a": 1, "b": 0.7}], {"mark_columns": ("a", "b")}, "the column 'b' holds '0.7'"),
        ([{"text": "x", "label": [1, 0]}] * 500 + [{"text": "x", "label": [2]}], {}, "line 501: the cells above"),
    ],
)
def test_refusals(records, options, message, tmp_path):
    with pytest.raises(NbmlmError, match=message):
        label_sets(write_jsonl(tmp_path / "a.jsonl", records), **options)


def test_a_task_with_nothing_ticked_is_kept_where_one_without_annotations_is_skipped(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [task("x", ["a"]), task("y"), task("z", [])])
    assert label_sets(path, skip_unlabeled=True) == [("a",), ()]


def test_what_looks_misread_is_pointed_out(tmp_path, said):
    path = write_csv(tmp_path / "a.csv", zip(TEXTS, [1, 0, 0], [0, 1, 1], [0, 0, 0], strict=True), ("text", *"abc"))
    with pytest.raises(NbmlmError, match="repeat it if each label has a column"):
        label_sets(path)
    label_sets(path, label_column="a")
    label_sets(path, mark_columns=("a", "b", "c"))
    assert said.text.count("no document has two labels") == 1 and "no document has the label 'c'" in said.text


def test_without_the_flag_a_refusal_names_it_and_compare_refuses_it(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"text": "x", "label": ["a", "b"]}] * 2)
    assert "pass --multi-label" in refusal("fit", "--train", path, "--out", tmp_path / "model")
    command = ["compare", "--train", path, "--multi-label", "--encoder", "any", "--out", tmp_path / "out"]
    assert "cannot take --multi-label" in refusal(*command)


def test_goemotions_has_its_28_labels():
    rows = label_sets(shared("goemotions/dev.tsv"))
    assert len(rows) == 5426 and set().union(*rows) == set(map(str, range(28)))


@pytest.mark.parametrize("seed", range(20))
def test_no_draw_holds_out_every_document_of_a_label(seed):
    generator = np.random.default_rng(seed)
    marks = generator.random((60, 12)) < np.geomspace(0.5, 0.01, 12)
    marks = marks[:, marks.any(axis=0)]
    digests = generator.integers(50, size=60)
    folds = draw_folds(marks, digests, 5, seed)
    for is_held in [draw_dev(marks, digests, seed), *(folds == number for number in range(5))]:
        assert is_held.any() and marks[~is_held].any(axis=0).all()
