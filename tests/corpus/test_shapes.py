"""Nested JSON, labelling tools' exports, separated lines, encodings, several sources, and inputs in Python."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import pairs, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st

from nbmlm_fairseq import DocumentVectorizer, NbmlmError, TextClassifier
from nbmlm_fairseq.api.inputs import as_labels, as_texts
from nbmlm_fairseq.cli import options
from nbmlm_fairseq.cli.main import build_parser
from nbmlm_fairseq.corpus.documents import ReadOptions
from nbmlm_fairseq.corpus.reader import read, source_digest
from nbmlm_fairseq.corpus.sources import SourceReader
from nbmlm_fairseq.tokens.ngrams import NgramVocabulary
from nbmlm_fairseq.tokens.words import FIRST_RULE, WordIndexer, split_words, word_spans

ROWS = [(f"film number {number} was {word}", word) for number in range(6) for word in ("good", "bad")]
WORDS = st.text(st.sampled_from("ab é中@,\"'\t{"), max_size=10).map(lambda text: f"x{text}y")
FEW = settings(max_examples=40)
KEYS = st.sampled_from(
    [
        "text",
        "label",
        "data",
        "annotations",
        "result",
        "value",
        "choices",
        "cats",
        "accept",
        "answer",
        "was_cancelled",
        "a",
    ]
)
JSON = st.recursive(
    st.sampled_from([None, True, 1, 0.5, "", "accept", "reject", "some words here"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def task(text, *labels, cancelled=False):
    annotations = [{"was_cancelled": cancelled, "result": [{"value": {"choices": [label]}}]} for label in labels]
    return {"id": 1, "data": {"review": text, "url": "x"}, "annotations": annotations, "file_upload": "a.csv"}


SHAPES = {
    "Label Studio": lambda text, label: task(text, label, label),
    "doccano": lambda text, label: {"id": 1, "text": text, "label": [label], "Comments": []},
    "old doccano": lambda text, label: {"text": text, "annotations": [{"label": label}], "annotation_approver": None},
    "Prodigy": lambda text, label: {"text": text, "options": [{"id": "a"}], "accept": [label], "answer": "accept"},
    "spaCy": lambda text, label: {"text": text, "cats": {"other": 0.0, label: 1.0}},
}


@FEW
@given(st.lists(st.tuples(WORDS, WORDS), min_size=1, max_size=4), st.sampled_from(list(SHAPES)), st.booleans())
def test_any_export_reads_back(tmp_path_factory, rows, shape, as_array):
    records = [SHAPES[shape](*row) for row in rows]
    path = write_lines(tmp_path_factory.getbasetemp() / "export.json", [records] if as_array else records)
    assert pairs(path) == rows
    assert pairs(path, labelled=False) == [(text, None) for text, _ in rows]


def test_cancelled_and_tied_tasks_keep_their_numbers(tmp_path):
    path = write_lines(tmp_path / "a.json", [task("a", "x"), task("b", "x", cancelled=True), task("c", "y")])
    skipped = []
    assert [one.id for one in read(path, ReadOptions(), labelled=True, on_skip=skipped.append)] == ["1", "3"]
    assert [one.id for one in skipped] == ["2"]
    write_lines(path, [task("a", "x", "y"), task("b", "x", "y", "y")])
    assert [one[:3] for one in read(path, ReadOptions(), labelled=True)] == [("2", "b", "y")]
    with pytest.raises(NbmlmError, match=r"--text-column.*'data\.left', 'data\.right'"):
        pairs(write_lines(path, [task("a", "x") | {"data": {"left": "a", "right": "b"}}] * 2))


@FEW
@given(st.lists(st.tuples(st.sampled_from(["a", "b c", "é"]), st.booleans()), min_size=1, max_size=4), WORDS)
def test_any_path_finds_its_value(tmp_path_factory, steps, text):
    record = text
    for key, in_a_list in reversed(steps):
        record = {key: [record] if in_a_list else record}
    path = write_lines(tmp_path_factory.getbasetemp() / "path.jsonl", [record | {"tags": ["x", "y"]}] * 2)
    column = ".".join(key for key, _ in steps)
    assert pairs(path, text_columns=(column,), label_column="tags.1") == [(text, "y")] * 2


def test_a_guess_names_the_nested_fields_that_it_passes_over(tmp_path, said):
    records = [{"text": text, "site": label, "meta": {"mood": "fine"}} for text, label in ROWS]
    assert pairs(write_lines(tmp_path / "a.jsonl", records)) == ROWS and "'meta.mood'" in said.text


@settings(max_examples=100)
@given(st.lists(st.dictionaries(KEYS, JSON, max_size=4), min_size=1, max_size=2), st.sampled_from(["", "data"]))
def test_any_json_is_read_or_refused(tmp_path_factory, records, inside):
    path = write_lines(tmp_path_factory.getbasetemp() / "any.json", records)
    try:
        assert all(isinstance(text, str) and label for text, label in pairs(path / inside))
    except NbmlmError as error:
        assert "any.json" in str(error)


@FEW
@given(st.lists(WORDS, min_size=4, max_size=8), st.sampled_from(["@", " ", ",", "\t", " ||| "]), st.booleans())
def test_any_separated_lines_read_back(tmp_path_factory, texts, separator, label_first):
    rows = [(f"{number}{text}{number}", ("yes", "no")[number % 2]) for number, text in enumerate(texts)]
    path = tmp_path_factory.getbasetemp() / "separated.txt"
    path.write_text("".join(separator.join(row[::-1] if label_first else row) + "\n" for row in rows), "utf-8")
    assert pairs(path, separator=separator, label_column="1" if label_first else "2") == rows
    assert pairs(path, separator=separator) == rows


def test_separated_lines_that_are_unclear_or_broken(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("a@x\nb@y\na@y\nb@x\nplain\n")
    with pytest.raises(NbmlmError, match="--label-column 1"):
        pairs(path, separator="@")
    with pytest.raises(NbmlmError, match="line 5: no '@'"):
        pairs(path, separator="@", label_column="2")


def test_parallel_files_are_found_in_an_archive_and_both_count_in_the_digest(tmp_path):
    (folder := tmp_path / "set").mkdir()
    (folder / "train_text.txt").write_text("so good\nso bad\n")
    (folder / "train_labels.txt").write_text("1\n0")
    archive = shutil.make_archive(tmp_path / "a", "zip", folder)
    assert pairs(f"{archive}/train_text.txt") == [("so good", "1"), ("so bad", "0")]
    before = source_digest(folder / "train_text.txt")
    (folder / "train_labels.txt").write_text("0\n1")
    assert source_digest(folder / "train_text.txt") != before


def test_the_splits_of_one_file_have_different_digests(tmp_path):
    path = write_lines(tmp_path / "a.json", [{"train": ROWS, "test": ROWS}])
    assert source_digest(path / "train") != source_digest(path / "test")


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", "Příliš drahé zboží, které přišlo pozdě a ještě k tomu poškozené"),
        ("cp1252", "Très déçu par ce café, la qualité n'était pas à la hauteur"),
        ("cp1253", "Η ταινία ήταν πολύ καλή και οι ηθοποιοί εξαιρετικοί"),
        ("cp1254", "Ürün çok güzel ama kargo geç geldi, kutusu da kırılmıştı"),
        ("cp932", "この映画はとても面白かったので、もう一度見たいと思います"),
        ("gb18030", "这部电影非常好看，演员的表演也很精彩，我们都很喜欢"),
        ("cp949", "이 영화는 정말 재미있었고 배우들의 연기도 좋았습니다"),
        ("utf-16-be", "no mark at the start"),
        ("utf-32-le", "no mark at the start"),
    ],
)
def test_an_encoding_is_found(encoding, text, tmp_path):
    (tmp_path / "a.texts").write_bytes(f"{text}\n".encode(encoding) * 5)
    assert pairs(tmp_path / "a.texts", labelled=False) == [(text, None)] * 5


def test_an_encoding_is_found_after_megabytes_of_ascii(tmp_path):
    text = "эта лампа очень хорошая вещь и стоит своих денег"
    (tmp_path / "a.texts").write_bytes(
        b"this lamp is a very good thing, and worth its price\n" * 30_000 + f"{text}\n".encode("cp1251") * 50
    )
    assert pairs(tmp_path / "a.texts", labelled=False)[-1] == (text, None)


@pytest.mark.parametrize(
    "text",
    [
        "café",
        "it’s fine",
        "it costs £5 or so",
        "A café; with “quotes”",
        "Non è male",
        "Livraison à l'heure",
        "a naïve film",
        "a crêpe film",
    ],
)
def test_a_few_western_words_are_read(text, tmp_path):
    (tmp_path / "a.txt").write_bytes(text.encode("cp1252"))
    assert pairs(tmp_path / "a.txt", labelled=False) == [(text, None)]


def test_one_fasttext_line_keeps_the_space_in_its_label(tmp_path):
    (tmp_path / "a.txt").write_text("__label__very good\tso fine\n")
    assert pairs(tmp_path / "a.txt") == [("so fine", "very good")]


def test_a_comma_may_part_some_of_fasttexts_labels(tmp_path):
    (tmp_path / "a.txt").write_text("__label__a,__label__b one\n__label__a, two\n" + "__label__b three\n" * 2)
    documents = read(tmp_path / "a.txt", ReadOptions(multi_label=True), labelled=True)
    assert [(one.text, *one.labels) for one in documents] == [("one", "a", "b"), ("two", "a"), *[("three", "b")] * 2]


def test_labels_beside_beat_a_guess_at_columns_but_a_list_of_classes_does_not(tmp_path):
    texts = [f"{text}; {label}" for text, label in ROWS]
    (tmp_path / "a.txt").write_text("\n".join(texts))
    (tmp_path / "a_labels.txt").write_text("x\ny\ny\n" * 4)
    assert pairs(tmp_path / "a.txt") == list(zip(texts, "xyy" * 4, strict=True))
    assert [text for text, _ in pairs(tmp_path / "a.txt", labelled=False)] == texts
    (tmp_path / "a_labels.txt").write_text("good\nbad\n")
    assert pairs(tmp_path / "a.txt") == ROWS


def test_a_file_of_labels_is_not_a_class(tmp_path):
    (tmp_path / "reviews.txt").write_text("so good\nso bad\n")
    (tmp_path / "labels.txt").write_text("pos\nneg\n")
    with pytest.raises(NbmlmError, match="so no labels"):
        pairs(tmp_path)


def test_damaged_utf8_is_refused_and_any_spelling_of_an_encoding_is_taken(tmp_path):
    path = tmp_path / "a.txt"
    path.write_bytes("a café\n".encode() * 3 + b"it was very good, and we will be there again\n" * 500 + b"\xff\n")
    with pytest.raises(NbmlmError, match=r"line 504.*--encoding"):
        pairs(path, labelled=False)
    path.write_bytes("a café\n".encode("utf-16-le"))
    for spelling in ("utf_16_le", "UTF-16LE"):
        assert pairs(path, labelled=False, encoding=spelling) == [("a café", None)]


def test_several_train_sources_keep_their_ids_apart(tmp_path):
    paths = [str(write_csv(tmp_path / name, [*ROWS[:2], ("no label", "")])) for name in ("a.csv", "b.csv")]
    args = build_parser().parse_args(["fit", "--train", *paths, "--partly-labeled", "--out", "model"])
    inputs = SourceReader(options.sources(args)).inputs()
    ids = [(str(split), [document.id for document in documents]) for split, _, documents in inputs]
    assert ids == [("train", ["train1:1", "train1:2", "train2:1", "train2:2"]), ("unlabeled", ["train1:3", "train2:3"])]


def test_a_vocabulary_splits_words_by_the_rule_that_it_was_saved_with(tmp_path):
    text = "İyi⭐⌛🆒🇩🇪🇫🇷"
    assert split_words(text) == ["iyi", "⭐", "⌛", "🆒", "🇩🇪", "🇫🇷"]
    assert [text[start:end] for _, start, end in word_spans(text)] == ["İyi", "⭐", "⌛", "🆒", "🇩🇪", "🇫🇷"]
    assert word_spans(text, FIRST_RULE) == [(text.lower(), 0, len(text))]

    indexer = WordIndexer()
    built = NgramVocabulary.build(indexer.encode([text]), indexer.words, 1)
    built.save(tmp_path / "new.npz")
    with np.load(tmp_path / "new.npz") as arrays:
        np.savez(tmp_path / "old.npz", **{name: arrays[name] for name in arrays if name != "word_rule"})
    assert len(NgramVocabulary.load(tmp_path / "new.npz").encode([text]).ids) == 6
    assert len(NgramVocabulary.load(tmp_path / "old.npz").encode([text]).ids) == 0
    replace(built, word_rule=3).save(tmp_path / "later.npz")
    with pytest.raises(NbmlmError, match="Upgrade"):
        NgramVocabulary.load(tmp_path / "later.npz")


def test_python_takes_generators_and_keys():
    by_text = dict(ROWS)
    assert as_texts(by_text.keys(), "X") == list(by_text)
    assert as_labels(by_text.values(), len(ROWS)) == [label for _, label in ROWS]
    vectorizer = DocumentVectorizer(4, epochs=1, threads=1)
    vectors = vectorizer.fit_transform((text for text, _ in ROWS), (label for _, label in ROWS))
    assert vectors.shape == (len(ROWS), 4)


def test_a_data_frame_is_read_by_the_models_columns():
    class Frame:
        """What is used of a DataFrame. pandas is not among the tests' packages."""

        columns = ("stars", "body", "title")

        def __iter__(self):
            return iter(self.columns)

        def __getitem__(self, column):
            return {"stars": [1, 2], "body": ["so good", "so bad"], "title": ["Fine", float("nan")]}[column]

    frame = Frame()
    assert as_texts(frame, "X", ["title", "body"]) == ["Fine\nso good", "so bad"]


def test_advice_in_python_can_be_followed(tmp_path, said):
    texts = [text for text, _ in ROWS]
    classifier = TextClassifier("bon").fit(texts, [-1, 0, 1] * 4)
    assert "unlabeled=" in said.text
    classifier.save(tmp_path / "model")
    with pytest.raises(NbmlmError, match="Pass overwrite=True"):
        classifier.save(tmp_path / "model")
    with pytest.raises(NbmlmError, match=r"too few.*check that it holds the labels"):
        classifier.fit(texts[:2], ["a", "b"])
    with pytest.raises(NbmlmError, match=r"' '\.join"):
        classifier.predict([["so", "good"]])
    with pytest.raises(NbmlmError, match="Lower min_count"):
        DocumentVectorizer(min_count=99).fit(texts)
