"""fit --corrections, and the same in Python."""

import csv
import json

import openpyxl
import pandas as pd
import pytest
from helpers import nbmlm, refusal, sample_rows, write_csv

from nbmlm_fairseq import NbmlmError, TextClassifier
from nbmlm_fairseq.corpus.cleaning import Cleaning
from nbmlm_fairseq.corpus.corrections import Correction, read_corrections
from nbmlm_fairseq.corpus.documents import Document
from nbmlm_fairseq.corpus.splits import Split, SplitInput
from nbmlm_fairseq.evaluation.predictions import as_cells, write_table
from nbmlm_fairseq.fit.correct import corrected

ROWS = sample_rows()
AWKWARD = ["=1+1 is two", "'tis café\rtime", 'two\nlines,  "quoted"; and 🎉', "<b>bold</b> claim", "-so naïve"]
HEADER = ("id", "text", "new_label")


def table(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def fit(out, *options):
    result = nbmlm("fit", "--method", "bon", "--threads", 1, "--out", out, *options)
    assert result.status == 0, result.err
    return result


def applied(corrections, multi_label=False, **splits):
    """Return ``(split, id, labels)`` for each document. A split is given as ``{id: (text, label)}``."""
    inputs = [
        SplitInput(Split[name.upper()], name, [Document(id_, *row, name) for id_, row in rows.items()])
        for name, rows in splits.items()
    ]
    result = corrected(inputs, corrections, Cleaning(strip_html=True), multi_label)
    return [(str(one.split), document.id, *document.all_labels) for one in result for document in one.documents]


def typed(*rows):
    return [Correction(id_, label, "".join(text), "here") for id_, label, *text in rows]


def test_two_weeks_of_corrections_give_the_model_of_a_mended_file(tmp_path):
    train = write_csv(tmp_path / "train.csv", ROWS[:40])
    sources = ["--train", train, "--unlabeled", write_csv(tmp_path / "more.csv", ROWS[40:60])]
    fit(tmp_path / "first", *sources, "--report", tmp_path / "report")
    new_labels = {"train:3": "spam", "train:4": "slip", "unlabeled:2": "spam", "unlabeled:7": "slip"}
    files = []
    for name in ("held_out.csv", "to_label.csv"):
        rows = [row | {"new_label": new_labels.get(row["id"], "")} for row in table(tmp_path / "report" / name)]
        files.append(write_csv(tmp_path / name, [row.values() for row in rows], rows[0]))
    later = [("train:4", "negative"), ("train:unlabeled:7", "spam")]
    files.append(write_csv(tmp_path / "later.csv", later, ("id", "new_label")))

    second = fit(tmp_path / "second", *sources, "--corrections", *files, "--report", tmp_path / "again")
    assert "label 2 unlabelled texts" in second.err and "no document had: 'spam' 3" in second.err
    assert "train:unlabeled:7" in [row["id"] for row in table(tmp_path / "again/held_out.csv")]
    assert len(table(tmp_path / "again/to_label.csv")) == 18

    mended = [*ROWS[:2], (ROWS[2][0], "spam"), (ROWS[3][0], "negative"), *ROWS[4:40]]
    mended += [(ROWS[41][0], "spam"), (ROWS[46][0], "spam")]
    fit(tmp_path / "mended", "--train", write_csv(tmp_path / "mended.csv", mended))
    assert nbmlm("predict", tmp_path / "second", train).out == nbmlm("predict", tmp_path / "mended", train).out

    write_csv(train, ROWS[1:41])  # every row has moved up
    message = refusal("fit", "--method", "bon", *sources, "--corrections", *files, "--out", tmp_path / "no")
    assert "held_out.csv, line" in message and "is not that of the id 'train:" in message
    inside = ["--corrections", tmp_path / "report/held_out.csv", "--report", tmp_path / "report", "--overwrite"]
    assert "held_out.csv" in refusal("fit", *sources, *inside, "--out", tmp_path / "no")


def as_a_workbook(path, rows):
    book = openpyxl.Workbook()
    for row in [HEADER, *rows]:
        book.active.append(row)
    book.save(path.with_suffix(".xlsx"))
    return path.with_suffix(".xlsx")


def as_csv(encoding, change=lambda cell: cell, **dialect):
    def save(path, rows):
        with open(path, "w", encoding=encoding, errors="replace", newline="") as file:
            csv.writer(file, **dialect).writerows([HEADER, *([id_, change(text), label] for id_, text, label in rows)])
        return path

    return save


@pytest.mark.parametrize(
    "save",
    [
        as_a_workbook,
        as_csv("utf-8-sig", lambda text: text.replace("\n", "\r\n"), delimiter=";"),
        as_csv("utf-16", lambda text: text.removeprefix("'"), delimiter="\t"),
        as_csv("cp1252"),
        as_csv("utf-8-sig", lambda text: text.encode().decode("cp1252", "ignore")),
    ],
)
def test_a_table_still_matches_after_a_spreadsheet_has_saved_it(save, tmp_path):
    cleaning = Cleaning(strip_html=True)
    rows = [as_cells([f"train:00{row}", cleaning(text), "=new"]) for row, text in enumerate(AWKWARD)]
    corrections = read_corrections(save(tmp_path / "back.csv", rows))
    train = {f"00{row}": (text, "old") for row, text in enumerate(AWKWARD)}
    assert applied(corrections, train=train) == [("train", id_, "=new") for id_ in train]
    with pytest.raises(NbmlmError, match="is not that of the id"):
        applied(corrections, train=dict(zip(train, reversed(train.values()), strict=True)))


def test_typed_ids_need_their_split_only_where_two_have_them():
    splits = {"train": {"1": ("a", "x"), "2": ("b", "x")}, "unlabeled": {"1": ("c", None)}}
    assert applied(typed(("2.0", "y"), ("1", "z", "c")), **splits) == [
        ("train", "1", "x"),
        ("train", "2", "y"),
        ("train", "unlabeled:1", "z"),
    ]
    with pytest.raises(NbmlmError, match="could be 'train:1' or 'unlabeled:1'"):
        applied(typed(("1", "z")), **splits)


def test_ids_outlive_the_adding_of_a_second_source():
    unlabeled = {"1:1": ("b", None), "2:1": ("c", None)}
    result = applied(typed(("train:1", "y"), ("unlabeled:1", "z")), train={"train1:1": ("a", "x")}, unlabeled=unlabeled)
    assert result == [("train", "train1:1", "y"), ("train", "unlabeled:1:1", "z"), ("unlabeled", "2:1")]


def test_dev_documents_stay_unless_their_class_is_new_and_test_documents_are_out_of_reach():
    splits = {"train": {"1": ("a", "x")}, "valid": {"1": ("b", "y"), "2": ("c", "x")}, "test": {"9": ("d", "x")}}
    assert applied(typed(("valid:1", "X"), ("valid:2", "new")), **splits) == [
        ("train", "1", "x"),
        ("train", "valid:2", "new"),
        ("valid", "1", "X"),
        ("test", "9", "x"),
    ]
    for id_ in ("test:9", "9"):
        with pytest.raises(NbmlmError, match="no document to learn from has the id"):
            applied(typed((id_, "y")), **splits)


def test_several_labels_or_none():
    corrections = typed(("unlabeled:1", "a|b"), ("unlabeled:2", "[]"))
    result = applied(corrections, True, train={}, unlabeled={"1": ("one", None), "2": ("two", None)})
    assert result == [("train", "unlabeled:1", "a", "b"), ("train", "unlabeled:2")]


def test_a_copy_that_keeps_the_old_label_is_pointed_out(tmp_path):
    train = write_csv(tmp_path / "train.csv", [*ROWS[:20], ROWS[0]])
    corrections = write_csv(tmp_path / "c.csv", [("train:1", "spam")], ("id", "new_label"))
    assert "such as 'train:21'" in fit(tmp_path / "model", "--train", train, "--corrections", corrections).err


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        (("id", "label"), [("train:1", "a")], "must be a table with the columns id and new_label"),
        (("text", "new_label"), [("some text", "a")], "must be a table with the columns id and new_label"),
        (("id", "new_label"), [("train:1", "a"), ("train:1", "b")], "line 3: the id 'train:1' is repeated. Keep"),
    ],
)
def test_other_tables_are_refused(header, rows, message, tmp_path):
    write_table(tmp_path / "c.csv", header, rows)
    with pytest.raises(NbmlmError, match=message):
        read_corrections(tmp_path / "c.csv")


def test_the_loop_in_python(tmp_path):
    texts, labels = [text for text, _ in ROWS[:50]], [int(label == "positive") for _, label in ROWS[:40]]
    model = TextClassifier("bon", threads=1, cache=tmp_path / "cache")
    model.fit(texts[:40], labels, unlabeled=texts[40:], report=tmp_path / "report")
    frame = pd.read_csv(tmp_path / "report/to_label.csv")
    frame.loc[frame["id"].isin(["unlabeled:0", "unlabeled:1"]), "new_label"] = 7
    corrections = [tmp_path / "report/held_out.csv", frame, {"train:0": 7}]
    model.fit(texts[:40], labels, unlabeled=texts[40:], corrections=corrections, sample_weight=[1] * 40)
    mended = TextClassifier("bon", threads=1).fit(texts[:42], [7, *labels[1:], 7, 7])
    assert model.classes_.tolist() == [0, 1, 7]
    assert model.predict_proba(texts) == pytest.approx(mended.predict_proba(texts))
    model.save(tmp_path / "model")
    assert "cache" not in json.loads((tmp_path / "model/model.json").read_text())["about"]["settings"]
