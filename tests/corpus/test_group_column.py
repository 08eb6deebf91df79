"""Reading ``--group-column``."""

import json

import pytest

from nbmlm_fairseq import NbmlmError
from nbmlm_fairseq.corpus.documents import ReadOptions
from nbmlm_fairseq.corpus.sources import SourceReader, Sources

ROWS = [("ann", "a fine film indeed", "pos"), ("ann", "far too long for me", "neg"), ("", "I liked it a lot", "pos")]
EXPECTED = [(group or None, text, label) for group, text, label in ROWS]
LINES = "".join(",".join(row) + "\n" for row in ROWS)
NESTED = "".join(json.dumps({"by": {"name": by}, "text": text, "label": label}) + "\n" for by, text, label in ROWS)


def splits(group_column, train, **others):
    sources = Sources(str(train), options=ReadOptions(group_column=group_column), **others)
    return [[(one.group, one.text, one.label) for one in split.documents] for split in SourceReader(sources).inputs()]


@pytest.mark.parametrize(
    ("name", "content", "column"),
    [
        ("a.csv", "customer,text,label\n" + LINES, "Customer"),
        ("a.csv", "category,text,verdict\n" + LINES, "category"),  # a usual name of labels
        ("a.csv", "document,words,label\n" + LINES, "document"),  # a usual name of texts
        ("a.csv", LINES, "1"),
        ("a.jsonl", NESTED, "by.name"),
    ],
)
def test_groups_are_read_and_never_taken_for_the_text_or_the_label(tmp_path, name, content, column):
    (tmp_path / name).write_text(content)
    assert splits(column, tmp_path / name) == [EXPECTED]


@pytest.mark.parametrize("column", ["customer", "1"])
@pytest.mark.parametrize("header", ["text,label\n", ""])
def test_other_sources_need_no_groups(tmp_path, column, header):
    (tmp_path / "train.csv").write_text("customer,text,label\n" + LINES)
    other = tmp_path / "other.csv"
    other.write_text(header + "".join(f"{text},{label}\n" for _, text, label in ROWS * 3))
    _, valid, unlabeled = splits(column, tmp_path / "train.csv", valid=str(other), unlabeled=(str(other),))
    assert valid == [(None, text, label) for _, text, label in ROWS * 3]
    assert unlabeled == [(None, text, None) for _, text, _ in ROWS * 3]


def test_a_train_source_without_the_column_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("customer,text,label\n" + LINES)
    with pytest.raises(NbmlmError, match=r"no column 'client' for --group-column\. Its columns are 'customer'"):
        splits("client", tmp_path / "a.csv")
    (tmp_path / "a.texts").write_text("good\nbad\n")
    (tmp_path / "a.labels").write_text("pos\nneg\n")
    with pytest.raises(NbmlmError, match="is not a table with a column for --group-column"):
        splits("client", tmp_path / "a.texts")
