import csv
import gzip
import io
import json
from collections import Counter

import numpy as np
import pytest
from helpers import pairs, shared, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st

from nbmlm_fairseq import NbmlmError
from nbmlm_fairseq.corpus.cleaning import Cleaning
from nbmlm_fairseq.corpus.documents import ReadOptions
from nbmlm_fairseq.corpus.draws import draw_dev, draw_folds
from nbmlm_fairseq.corpus.labels import Classes
from nbmlm_fairseq.corpus.reader import read

ROWS = [("A café; with “quotes”, and commas", "pos"), ('He said "no" twice', "neg"), ("plain words here", "pos")]
AWKWARD = st.text(st.sampled_from(list("ab \"',;\t\n\\\x85\u2028\x0cé中😀")), min_size=1, max_size=20).filter(str.strip)


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([("text", "label"), *rows])
    return text.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "windows-1252", "utf-16"])
@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.csv", ";"), ("a.tsv", "\t")])
def test_tables_as_spreadsheets_write_them(tmp_path, name, delimiter, encoding):
    (tmp_path / name).write_bytes(table(ROWS, delimiter=delimiter).encode(encoding))
    assert pairs(tmp_path / name) == ROWS


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(st.lists(st.tuples(AWKWARD, st.sampled_from(["x", "y"])), min_size=1, max_size=6), st.sampled_from(",;"))
def test_any_text_survives_csv_and_json(tmp_path_factory, rows, delimiter):
    folder = tmp_path_factory.mktemp("any")
    (folder / "a.csv").write_bytes(table(rows, delimiter=delimiter).encode())
    lines = "".join(json.dumps({"text": text, "label": label}, ensure_ascii=False) + "\n" for text, label in rows)
    (folder / "a.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    assert pairs(folder / "a.csv") == pairs(folder / "a.jsonl.gz") == rows


def test_a_pair_of_files_keeps_unicode_breaks_inside_a_text(tmp_path):
    (tmp_path / "a.texts").write_text("one\x85two\nthree\u2028four\n", encoding="utf-8")
    (tmp_path / "a.labels").write_text("1\n2\n")
    assert pairs(tmp_path / "a.texts") == pairs(tmp_path / "a") == [("one\x85two", "1"), ("three\u2028four", "2")]
    (tmp_path / "a.labels").write_text("1\n")
    with pytest.raises(NbmlmError, match="line 2: no label"):
        pairs(tmp_path / "a.texts")


def test_class_folders_leave_out_unsup_and_loose_files(tmp_path):
    for name in ("pos/1.txt", "neg/1.txt", "unsup/1.txt", "urls_pos.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"text\nof {name}")
    documents = read(tmp_path, ReadOptions(), labelled=True)
    assert [d[:3] for d in documents] == [(f"{c}/1.txt", f"text\nof {c}/1.txt", c) for c in ("neg", "pos")]


def test_ids_are_line_numbers_even_with_blank_lines(tmp_path):
    (tmp_path / "a.txt").write_text("first, with a comma\n\nthird\n")
    documents = read(tmp_path / "a.txt", ReadOptions(), labelled=False)
    assert [d[:2] for d in documents] == [("1", "first, with a comma"), ("2", ""), ("3", "third")]


def test_columns_by_name_or_number(tmp_path):
    path = write_csv(tmp_path / "a.csv", [("k1", "Title", "Body", "x")], ("key", "head", "rest", "kind"))
    options = ReadOptions(("head", "3"), "kind", "1")
    assert [d[:3] for d in read(path, options, labelled=True)] == [("k1", "Title\nBody", "x")]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("text,label\na b,x\nc d,\n", {}, "line 3: no label"),
        ("text,label\na b,x\nc,d,y\n", {}, "line 3: 3 fields"),
        ("text,label\na b,x\n", {"label_column": "stars"}, "no column 'stars'.*'text', 'label'"),
        ("id,text,label\n1,a,x\n1,b,y\n", {"id_column": "id"}, "line 3: the id '1' is repeated"),
        ("text,label\n", {}, "no documents"),
        ("\0\0\1\2PK", {}, "not a text file"),
    ],
)
def test_faults_name_their_place(tmp_path, content, options, message):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(NbmlmError, match=message):
        pairs(tmp_path / "a.csv", **options)


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("uci_sentences/imdb_labelled.txt", {"0": 500, "1": 500}),
        ("rt-polarity", {"neg": 5331, "pos": 5331}),
        ("ag_news/test.csv", dict.fromkeys("1234", 1900)),
    ],
)
def test_public_sets_are_read_whole_without_flags(name, counts):
    assert Counter(label for _, label in pairs(shared(name))) == counts


@pytest.mark.parametrize(
    ("seen", "names"),
    [
        ("2 1 2 1", ["1", "2"]),
        ("pos neg pos", ["neg", "pos"]),
        ("1.0 0.0 1.0", ["0.0", "1.0"]),
        ("10 9 9", ["9", "10"]),
    ],
)
def test_classes_keep_their_spelling_and_gain_no_filler(seen, names):
    classes = Classes()
    provisional = [classes.add(label) for label in seen.split()]
    found, final = classes.finish("source")
    assert found == names
    assert [found[i] for i in final[provisional]] == seen.split()


def test_the_dev_split_is_seeded_stratified_and_keeps_copies_together():
    labels = np.repeat([0, 1, 2], [800, 200, 1])
    digests = np.arange(len(labels), dtype=np.uint64)
    digests[:100] //= 2
    dev = draw_dev(labels, digests, 1)
    assert np.bincount(labels[dev], minlength=3).tolist() == [160, 40, 0]
    assert not set(digests[dev]) & set(digests[~dev])
    assert (dev == draw_dev(labels, digests, 1)).all() and (dev != draw_dev(labels, digests, 2)).any()


def test_folds_are_stratified_keep_copies_together_and_spare_a_lone_text():
    labels = np.repeat([0, 1, 2], [80, 20, 2])
    digests = np.arange(len(labels), dtype=np.uint64) // 2  # every text comes twice
    folds = draw_folds(labels, digests, 5, 1)
    assert (folds[0::2] == folds[1::2]).all() and folds[labels == 2].tolist() == [-1, -1]
    assert np.bincount(folds[labels == 0]).tolist() == [16] * 5
    assert np.bincount(folds[labels == 1]).tolist() == [4] * 5


def test_cleaning_acts_only_when_asked():
    text = r"a<br /><br />b &amp; 1 <2\nc"
    assert Cleaning()(text) == text
    assert Cleaning(strip_html=True, unescape=True)(text) == "a b & 1 <2\nc"


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.csv", 'text\none two\n""\nthree\n\nfour\n""\n\n', ["one two", "", "three", "", "four", ""]),
        ("a.csv", "text,label\none,x\n,\ntwo,y\n", ["one", "two"]),
        ("a.csv", "Great\nIt was a very dull film\n", ["Great", "It was a very dull film"]),
        ("piped", 'text\n"one\ntwo"\n', ["one\ntwo"]),
    ],
)
def test_tables_without_labels_lose_no_document(tmp_path, name, content, texts):
    (tmp_path / name).write_text(content)
    assert [document.text for document in read(tmp_path / name, ReadOptions(), labelled=False)] == texts


def test_a_stray_nul_is_text(tmp_path):
    (tmp_path / "a.csv").write_text("text,label\na\0b,x\nc,y\n")
    assert pairs(tmp_path / "a.csv") == [("a\0b", "x"), ("c", "y")]


def test_a_stray_line_feed_in_an_old_mac_file_is_text(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"a\nb c d,x\rsome more words,y\rand some more,x\r")
    assert pairs(tmp_path / "a.csv") == [("a\nb c d", "x"), ("some more words", "y"), ("and some more", "x")]


def test_an_open_quote_above_what_looks_like_row_names(tmp_path):
    (tmp_path / "a.csv").write_text('"a\n"0","b\\')
    with pytest.raises(NbmlmError, match=r"a\.csv"):
        pairs(tmp_path / "a.csv")


def test_ids_and_labels_are_not_taken_for_a_missing_text(tmp_path):
    (tmp_path / "a.csv").write_text("id,label\nr1,positive\nr2,negative\n")
    with pytest.raises(NbmlmError, match="--text-column"):
        list(read(tmp_path / "a.csv", ReadOptions(), labelled=False))


def test_a_stop_makes_no_class_and_other_marks_are_pointed_out(caplog):
    classes = Classes()
    for label in ("pos", "pos", "Pos.", "Pos;", "neg", "neg"):
        classes.add(label)
    assert len(classes.finish("a.csv")[0]) == 3 and "'pos' and 'Pos;' are two classes" in caplog.text
