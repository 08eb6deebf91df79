"""What the reader takes for a header, a title and a text, and how the files of one job are read alike."""

import json

import openpyxl
import pytest
from helpers import nbmlm, refusal, sample_rows, write_csv

from nbmlm_fairseq import NbmlmError
from nbmlm_fairseq.corpus.documents import ReadOptions
from nbmlm_fairseq.corpus.reader import read

ROWS = [(f"film number {number} was {word}", label) for number in range(15) for word, label in ("g1", "b0")]
TEXTS = [text for text, _ in ROWS]


def lines(pattern, rows=ROWS):
    return "".join(pattern.format(n=n, text=text, label=label) + "\n" for n, (text, label) in enumerate(rows, 1))


def documents(path, labelled, **options):
    return [(d.id, d.text, d.label) for d in read(path, ReadOptions(**options), labelled=labelled)]


LAYOUTS = {
    "no header.txt": lines("{text};{label}"),
    "spaced.csv": lines("{text}, {label}"),
    "numbered by pandas.csv": "0,1\n" + lines("{text},{label}"),
    "a form.csv": "What did you think of the film?,Would you see it again?\n" + lines("{text},{label}"),
    "joined.csv": "text,label\n"
    + lines("{text},{label}", ROWS[:7])
    + "\ufefftext,label\n"
    + lines("{text},{label}", ROWS[7:]),
    "title with a comma.csv": "Reviews, March 2024\ntext,label\n" + lines("{text},{label}"),
    "title over other names.csv": "Umfrage 2024;\n;\nBewertung;Klasse\n" + lines("{text};{label}"),
    "quoted, with a comma to spare.csv": '"id","text","label"\n' + lines('"{n}","{text}","{label}",'),
    "spaced header.txt": "Review, stars\n" + lines("{text}, {label}"),
    "spaced header of phrases.txt": "Review text, star rating\n" + lines("{text}, {label}"),
    "spaced, other names.csv": "feedback, stars\n" + lines("{text}, {label}"),
    "from R.tsv": '"text"\t"label"\n' + lines('"{n}"\t"{text}"\t"{label}"'),
    "with times.csv": lines('"{label}","Mon Apr 06 22:{n:02}:45 PDT 2009","{text}"'),
    "split.json": json.dumps({"columns": ["text", "label"], "index": list(range(30)), "data": ROWS}),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_same_documents_with_and_without_labels(name, tmp_path):
    (tmp_path / name).write_text(LAYOUTS[name], "utf-8")
    assert documents(tmp_path / name, True) == [(str(n), *row) for n, row in enumerate(ROWS, 1)]
    assert documents(tmp_path / name, False) == [(str(n), text, None) for n, text in enumerate(TEXTS, 1)]


@pytest.mark.parametrize(
    ("name", "content", "options", "texts"),
    [
        ("a.csv", "Bewertung\n" + lines("{text}"), {}, TEXTS),
        ("a.csv", ",0\n" + lines("{n},{text}"), {}, TEXTS),
        ("a.csv", lines("Loved it, {text}"), {}, [f"Loved it, {text}" for text in TEXTS]),
        ("a.txt", "so dull;x\nso good;y\n", {"text_columns": ("1",)}, ["so dull", "so good"]),
        ("a.txt", "id, text\n7, so dull\n", {}, [" so dull"]),
        ("a.csv", '"text"\n' + lines('"{n}","{text}"'), {}, TEXTS),
        ("a.csv", "Excellent!\n" + lines("{text}"), {}, ["Excellent!", *TEXTS]),
        ("a.csv", '"It broke.\n\nThanks, Bob",0\n' + lines("{text},{label}"), {}, ["It broke.\n\nThanks, Bob", *TEXTS]),
        ("a.csv", "web,bug,a\nweb,bug,b\ntweet,comment,c\n", {"text_columns": ("3",)}, ["a", "b", "c"]),
        ("a.txt", lines("{text} | source {label}"), {}, [f"{text} | source {label}" for text, label in ROWS]),
        ("piped", "Hello, message\n", {}, ["Hello, message"]),
        ("a.json", json.dumps(TEXTS), {}, TEXTS),
        (
            "a.csv",
            "时间,评论\n2020-01-02 10:00:00 +0800,这部电影非常好看\n2020-01-03 11:00:00 +0800,这部电影太无聊了\n",
            {"header": True},
            ["这部电影非常好看", "这部电影太无聊了"],
        ),
    ],
)
def test_texts_alone(name, content, options, texts, tmp_path):
    (tmp_path / name).write_text(content, "utf-8")
    assert [text for _, text, _ in documents(tmp_path / name, False, **options)] == texts


def test_file_names_under_a_usual_name_are_not_taken_for_the_text(tmp_path):
    (tmp_path / "a.csv").write_text("document,abstract,label\n" + lines("doc{n}.txt,{text},{label}"))
    with pytest.raises(NbmlmError, match="--text-column"):
        documents(tmp_path / "a.csv", True)


def test_a_folder_of_tables_is_not_a_folder_of_texts(tmp_path):
    for name in ("train.csv", "test.csv"):
        write_csv(tmp_path / name, ROWS)
    with pytest.raises(NbmlmError, match=r"holds tables.*train\.csv"):
        documents(tmp_path, False)


def test_a_workbook_with_other_sheets_and_an_empty_margin(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["text", "label"])
    book.create_sheet().append(["About this file"])
    shown = book.create_sheet()
    book.worksheets[0].sheet_state = "hidden"
    for text in ("text", "one", None, "three", "four"):
        shown.append([None, text])
    book.save(tmp_path / "a.xlsx")
    assert [text for _, text, _ in documents(tmp_path / "a.xlsx", False)] == ["one", "", "three", "four"]


def test_a_workbook_with_a_title_above_a_question_and_a_codebook_behind(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Survey"], ["Comment", "Would you recommend us to a friend?"], *ROWS):
        book.active.append(row)
    book.create_sheet().append(["text", "label"])
    book.save(tmp_path / "a.xlsx")
    assert [document[1:] for document in documents(tmp_path / "a.xlsx", True)] == ROWS


def test_other_files_are_read_by_the_train_splits_columns(tmp_path):
    rows = sample_rows()[:60]
    train = write_csv(tmp_path / "train.csv", rows, ("feedback", "verdict"))
    fit = ["fit", "--train", train, "--method", "bon", "--out", tmp_path / "model"]
    other = write_csv(
        tmp_path / "other.csv",
        [("no", text, n % 2) for n, (text, _) in enumerate(rows)],
        ("comment", "feedback", "seen"),
    )
    assert "has no column 'verdict'" in refusal(*fit, "--test", other)
    assert nbmlm(*fit).status == 0
    expected = nbmlm("predict", tmp_path / "model", train).out
    assert len(expected.splitlines()) == 1 + len(rows)
    assert nbmlm("predict", tmp_path / "model", other, "--out", "-").out == expected
    assert "Give the model first" in refusal("predict", train, tmp_path / "model")


def test_unlabeled_files_need_not_have_the_flagged_columns(tmp_path):
    train = write_csv(tmp_path / "a.csv", [(n, *row) for n, row in enumerate(ROWS)], ("key", "words", "label"))
    more = write_csv(tmp_path / "b.csv", [[text] for text in TEXTS], ["text"])
    flags = ["--text-column", "words", "--id-column", "key", "--ngrams", 1, "--destdir", tmp_path / "data"]
    result = nbmlm("preprocess", "--train", more, "--train", train, "--unlabeled", more, *flags)
    assert "30 unlabeled" in result.out and "b.csv is not read" in result.err
