"""Each kind of input in tests/cases gives its right result."""

import csv
import json
from collections import Counter

import pytest
from helpers import ROOT, nbmlm, pairs, shared

from nbmlm_fairseq import NbmlmError
from nbmlm_fairseq.corpus.documents import ReadOptions
from nbmlm_fairseq.corpus.labels import Classes
from nbmlm_fairseq.corpus.reader import read

CASES = ROOT / "tests/cases"
FIRST = "The backpack is a real bargain"
HALVES = {"neg": 30, "pos": 30}


def classes_of(labels):
    classes = Classes()
    for label in labels:
        classes.add(label)
    return classes.finish("source")[0]


@pytest.mark.parametrize(
    ("name", "options", "text", "counts"),
    [
        ("nested-label-studio/data.json", {}, FIRST, HALVES),
        ("nested-spacy-cats/plain.jsonl", {}, FIRST, HALVES),
        ("nested-spacy-cats/with_source.jsonl", {}, FIRST, HALVES),
        ("one-item-label-list/data.jsonl", {}, FIRST, HALVES),
        ("fasttext-label-with-space/space.txt", {}, FIRST, {"very good": 30, "very bad": 15, "broken item": 15}),
        ("fasttext-named-csv/space.csv", {}, FIRST, HALVES),
        ("fasttext-named-csv/tab.csv", {}, FIRST, HALVES),
        ("text-and-labels-files/train_text.txt", {}, FIRST, HALVES),
        ("one-txt-a-class", {}, "The teapot is a waste of money", {"negative": 30, "positive": 30}),
        ("other-separators/at.txt", {"separator": "@"}, f"{FIRST} .", HALVES),
        ("other-separators/prefix.label", {"separator": " "}, FIRST, {"NEG:item": 30, "POS:item": 30}),
        ("other-separators/unquoted.csv", {"separator": ","}, f"{FIRST}, really", {"0": 30, "4": 30}),
        ("short-first-row/data.csv", {"header": False}, "Loved it", {"great": 1, "good": 12, "bad": 12}),
    ],
)
def test_the_documents_and_their_classes(name, options, text, counts):
    documents = pairs(CASES / name, **options)
    assert documents[0][0] == text
    assert Counter(label for _, label in documents) == counts


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("short-first-row/data.csv", "Loved it.*--header"),
        ("json-of-splits/data.json", r"'val', 'train', 'test'.*data\.json/train"),
        ("json-of-splits/data.json/dev", "no 'dev'.*'val', 'train', 'test'"),
        ("other-separators/at.txt", f"'{FIRST} .@pos'.*--separator"),
        ("other-separators/prefix.label", f"'POS:item {FIRST}'.*--separator"),
        ("other-separators/unquoted.csv", f"'4,{FIRST}, really'.*--separator"),
        ("other-separators/data.arff", "ARFF"),
    ],
)
def test_a_refusal_shows_the_way_forward(name, message):
    with pytest.raises(NbmlmError, match=message):
        pairs(CASES / name)


@pytest.mark.parametrize("name", ["tabs.txt", "commas.txt"])
def test_plain_lines_stay_whole(name):
    path = CASES / "plain-lines" / name
    assert [text for text, _ in pairs(path, labelled=False)] == path.read_text().splitlines()


def test_a_source_leads_into_a_file_of_splits():
    path = CASES / "json-of-splits/data.json"
    documents = pairs(path / "train")
    assert len(documents) == 35 and documents == [tuple(row) for row in json.loads(path.read_text())["train"]]


def test_rejected_rows_are_left_out_and_counted(said):
    path = CASES / "rejected-labels/data.jsonl"
    records = [json.loads(line) for line in path.read_text().splitlines()]
    assert pairs(path) == [(record["text"], record["label"]) for record in records if record["answer"] == "accept"]
    assert "left out 28 rows" in said.text
    assert len(pairs(path, labelled=False)) == len(pairs(path, label_column="answer")) == 60


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("several-labels-in-a-cell/commas.tsv", "To take each label apart, pass --multi-label"),
        ("several-labels-in-a-cell/tuples.csv", "To take each label apart, pass --multi-label"),
        ("scores-as-classes/data.csv", "look like scores"),
        ("second-text-column/data.csv", "column 'text_pair' is left out (repeat --text-column"),
    ],
)
def test_what_may_be_a_mistake_is_pointed_out(name, warning, said):
    classes_of(label for _, label in pairs(CASES / name))
    assert warning in said.text


@pytest.mark.parametrize("names", [["Food, drink", "Home, garden"], ["1.0", "2.0", "3.0", "4.0", "5.0", "6.0"]])
def test_ordinary_classes_get_no_warning(names, said):
    assert classes_of(names * 2) == names and not said.text


@pytest.mark.parametrize("folder", ["cyrillic-among-ids", "two-encodings"])
def test_each_file_has_its_own_encoding(folder, tmp_path):
    files = ["--train", CASES / folder / "train.csv", "--test", CASES / folder / "test.csv"]
    result = nbmlm("fit", "--method", "bon", *files, "--out", tmp_path / "model")
    assert "windows-1251 (if 'лампа'" in result.err
    assert json.loads((tmp_path / "model/model.json").read_text())["about"]["test"]["accuracy"] == 1


def test_a_flag_that_would_garble_utf8_gets_a_warning(said):
    pairs(CASES / "two-encodings/train.csv", encoding="cp1251")
    assert "looks like UTF-8" not in said.text
    pairs(CASES / "two-encodings/test.csv", encoding="cp1251")
    assert "test.csv looks like UTF-8" in said.text


def test_a_turkish_capital_is_the_same_word(tmp_path):
    folder = CASES / "turkish-capitals"
    assert nbmlm("fit", "--method", "bon", "--train", folder / "train.csv", "--out", tmp_path / "model").status == 0
    _, small, capital, *_ = csv.reader(nbmlm("predict", tmp_path / "model", folder / "new.txt").out.splitlines())
    assert small[1:] == capital[1:] and small[1] == "pos"


@pytest.mark.parametrize(
    ("name", "options", "documents", "classes"),
    [
        ("trec/TREC.train", {"separator": " "}, 5452, 50),
        ("trec/TREC.test", {"separator": " "}, 500, 42),
        ("tweeteval_emotion/train_text.txt", {}, 3257, 4),
        ("tweeteval_emotion/val_text.txt", {}, 374, 4),
        ("tweeteval_emotion/test_text.txt", {}, 1421, 4),
        ("tweets_german/train_text.txt", {}, 1839, 3),
        ("tweets_german/val_text.txt", {}, 324, 3),
        ("tweets_german/test_text.txt", {}, 870, 3),
        ("chemprot/train.txt", {}, 4169, 13),
        ("banking77/test.csv", {}, 3080, 77),
    ],
)
def test_public_sets_have_their_counts(name, options, documents, classes):
    counts = Counter(label for _, label in pairs(shared(name), **options))
    assert (counts.total(), len(counts)) == (documents, classes)


def class_counts(name, **options):
    """Return the number of documents, and that of each label."""
    documents = list(read(CASES / name, ReadOptions(**options), labelled=True))
    return len(documents), Counter(label for document in documents for label in document.all_labels)


SEVERAL = {"multi_label": True}
INTENTS = {"billing", "shipping", "access"}


@pytest.mark.parametrize(
    ("name", "options", "documents", "labels"),
    [
        ("imported-label-beside-answer/prodigy.jsonl", {}, 60, {"pos", "neg"}),
        ("imported-label-beside-answer/label-studio-min.json", {}, 60, {"pos", "neg"}),
        ("rows-not-yet-annotated/doccano.jsonl", SEVERAL | {"skip_unlabeled": True}, 30, {"pos", "neg", "long"}),
        (
            "rows-not-yet-annotated/label-studio-min.json",
            SEVERAL | {"skip_unlabeled": True},
            30,
            {"pos", "neg", "long"},
        ),
        ("yes-or-no-answers/one-label.jsonl", {}, 60, {"POSITIVE", "not POSITIVE"}),
        ("yes-or-no-answers/two-labels.jsonl", SEVERAL, 60, {"POSITIVE", "LONG"}),
        ("several-choices-in-csv/doccano.csv", SEVERAL, 60, {"pos", "neg", "long"}),
        ("several-choices-in-csv/label-studio.csv", SEVERAL, 60, {"pos", "neg", "long"}),
        ("two-annotators/label-studio.csv", {}, 48, {"pos", "neg"}),
        ("parquet-class-label/train.parquet", {"skip_unlabeled": True}, 15, INTENTS),
        ("texts-grouped-by-label/intents.json", {"text_columns": ("patterns",), "label_column": "tag"}, 15, INTENTS),
        ("rasa-yaml/nlu.yml", {}, 15, INTENTS),
        ("labels-file-beside-plain-name/train.txt", {}, 15, INTENTS),
        ("fasttext-label-then-comma/train.txt", {}, 24, {"negative", "positive"}),
    ],
)
def test_the_labels_that_people_gave(name, options, documents, labels):
    count, by_label = class_counts(name, **options)
    assert (count, set(by_label)) == (documents, labels)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("rows-not-yet-annotated/doccano.jsonl", SEVERAL, "line 2: no label.*does not tell.*--empty-means-none"),
        ("rows-not-yet-annotated/label-studio-min.json", SEVERAL, "no label.*--skip-unlabeled"),
        ("yes-or-no-answers/two-labels.jsonl", {}, "--multi-label"),
        ("several-choices-in-csv/doccano.csv", {}, "line 2.*--multi-label"),
        ("several-choices-in-csv/label-studio.csv", {}, "line 2.*--multi-label"),
        ("parquet-class-label/train.parquet", {}, "no label.*--skip-unlabeled"),
    ],
)
def test_what_would_be_a_wrong_label_is_refused(name, options, message):
    with pytest.raises(NbmlmError, match=message):
        class_counts(name, **options)


@pytest.mark.parametrize(
    ("name", "options", "count"),
    [
        ("two-annotators/label-studio.csv", {}, "left out 12 texts whose annotators are tied"),
        ("parquet-class-label/train.parquet", {"skip_unlabeled": True}, "left out 3 rows"),
        ("yes-or-no-answers/two-labels.jsonl", SEVERAL, "to which no label applies"),
    ],
)
def test_what_has_no_label_is_counted(name, options, count, said):
    class_counts(name, **options)
    assert count in said.text


def test_a_text_has_the_labels_that_were_accepted_for_it():
    path = CASES / "yes-or-no-answers/two-labels.jsonl"
    records = [json.loads(line) for line in path.read_text().splitlines()]
    accepted = {(record["text"], record["label"]) for record in records if record["answer"] == "accept"}
    documents = read(path, ReadOptions(multi_label=True), labelled=True)
    assert {(one.text, label) for one in documents for label in one.labels} == accepted


def test_test_labels_mean_what_their_own_file_says(tmp_path):
    folder = CASES / "class-names-in-another-order"
    files = ["--train", folder / "train.parquet", "--test", folder / "test.parquet"]
    assert nbmlm("fit", "--method", "bon", *files, "--out", tmp_path / "model").status == 0
    assert json.loads((tmp_path / "model/model.json").read_text())["about"]["test"]["accuracy"] > 0.9


@pytest.mark.parametrize("encoding", ["cp1251", "cp1257", "gbk"])
def test_a_few_foreign_rows_decide_the_encoding(encoding):
    path = CASES / f"a-few-foreign-rows/{encoding}.csv"
    with open(path, encoding=encoding, newline="") as file:
        assert pairs(path) == [tuple(row) for row in csv.reader(file)][1:]
