"""fit --partly-labeled and --report."""

import csv
import json
from html.parser import HTMLParser

import numpy as np
import pytest
from helpers import SAMPLE, nbmlm, refusal, sample_rows, write_csv
from sklearn.metrics import accuracy_score
from sklearn.naive_bayes import MultinomialNB

from nbmlm_fairseq.classifier.rows import Texts
from nbmlm_fairseq.evaluation.kinds import OneLabel
from nbmlm_fairseq.parts.examples import Examples
from nbmlm_fairseq.reports.advice import most_useful_first
from nbmlm_fairseq.reports.one_label import coverage_curve, threshold_for
from nbmlm_fairseq.reports.wording import Wording

HOSTILE = "<script>alert(1)</script>"


def table(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def fruit_or_tool(count):
    """Return rows whose class any model can tell, with markup in the texts and in one label."""
    generator = np.random.default_rng(0)
    words = {"=fruit": ["apple", "pear", "plum", "fig"], HOSTILE: ["saw", "axe", "drill", "file"]}
    labels = [list(words)[row % 2] for row in range(count)]
    return [
        (f"=the {' '.join(generator.choice(words[label], 3))} {HOSTILE} n{row}", label)
        for row, label in enumerate(labels)
    ]


@pytest.mark.parametrize("method", ["bon", "bon+sentence"])
def test_the_report_finds_wrong_labels_and_keeps_text_as_text(method, tiny_model, tmp_path):
    rows = fruit_or_tool(260)
    for row in (10, 51, 92):
        rows[row] = (rows[row][0], rows[row + 1][1])
    rows[200:] = [(text, "") for text, _ in rows[200:]]
    rows[230] = ("=the apple saw", "")
    options = ["--method", method, "--partly-labeled", "--report", tmp_path / "report", "--out", tmp_path / "model"]
    if "sentence" in method:
        options += ["--sentence-encoder", tiny_model("roberta")]
    result = nbmlm("fit", "--train", write_csv(tmp_path / "a.csv", rows), *options)
    assert result.status == 0 and "and 60 more without a label" in result.err, result.err

    held_out = table(tmp_path / "report/held_out.csv")
    assert list(held_out[0]) == ["id", "label", "predicted", "confidence", "text", "new_label"]
    assert {row["id"] for row in held_out[:3]} == {"train:11", "train:52", "train:93"}
    assert sorted(row["id"] for row in held_out) == sorted(f"train:{row}" for row in range(1, 201))
    assert all(row["text"] == "'" + rows[int(row["id"].removeprefix("train:")) - 1][0] for row in held_out)
    accuracy = accuracy_score([row["label"] for row in held_out], [row["predicted"] for row in held_out])
    dev = json.loads((tmp_path / "model/model.json").read_text())["about"]["dev"]
    assert accuracy == pytest.approx(dev[method]["accuracy"])

    to_label = table(tmp_path / "report/to_label.csv")
    assert list(to_label[0]) == ["id", "text", "predicted", "confidence", "new_label"]
    assert sorted(row["id"] for row in to_label) == [f"unlabeled:{row}" for row in range(201, 261)]
    assert ("unlabeled:231", "'=the apple saw") in [(row["id"], row["text"]) for row in to_label[:3]]

    page = Page(tmp_path / "report/report.html")
    assert "script" not in page.tags and "mark" in page.tags and HOSTILE in page.text
    assert page.addresses and all(address.startswith("data:") for address in page.addresses)
    assert f"right label to {100 * accuracy:.1f}%" in page.text
    assert not any(b"the apple saw" in path.read_bytes() for path in (tmp_path / "model").rglob("*.*"))


def test_a_report_of_four_documents_and_no_unlabelled_ones(tmp_path):
    train = write_csv(tmp_path / "a.csv", fruit_or_tool(4))
    assert (
        nbmlm("fit", "--train", train, "--method", "bon", "--report", tmp_path / "r", "--out", tmp_path / "m").status
        == 0
    )
    assert sorted(path.name for path in (tmp_path / "r").iterdir()) == [".nbmlm.json", "held_out.csv", "report.html"]


def test_a_reports_folder_is_checked_before_any_work(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").write_text("keep")
    command = ["fit", "--train", SAMPLE, "--method", "bon", "--overwrite", "--out", tmp_path / "model", "--report"]
    assert "must be apart" in refusal(*command, tmp_path / "model/report")
    refusal(*command, tmp_path / "mine")
    assert [path.name for path in tmp_path.rglob("*")] == ["mine", "notes.txt"]


def test_partly_labelled_rows_are_what_a_second_file_would_be(tmp_path):
    rows = sample_rows()
    whole = write_csv(tmp_path / "whole.csv", rows[:100] + [(text, "") for text, _ in rows[100:]])
    command = ["fit", "--method", "dv", "--epochs", 2, "--threads", 1, "--train"]
    message = refusal(*command, whole, "--out", tmp_path / "no")
    assert "line 102" in message and message.index("--partly-labeled") < message.index("--skip-unlabeled")
    assert nbmlm(*command, whole, "--partly-labeled", "--out", tmp_path / "a").status == 0

    labelled = write_csv(tmp_path / "labelled.csv", rows[:100])
    both = nbmlm(*command, labelled, "--unlabeled", whole, "--out", tmp_path / "b")
    assert "100 of the unlabelled texts have a label too" in both.err
    assert nbmlm("predict", tmp_path / "a", SAMPLE).out == nbmlm("predict", tmp_path / "b", SAMPLE).out


def test_a_threshold_is_the_lowest_that_reaches_its_accuracy():
    generator = np.random.default_rng(0)
    confidences = generator.uniform(0.5, 1, 500).round(2)  # with ties
    labels = (generator.random(500) > confidences).astype(int)
    curve = coverage_curve(np.stack([confidences, 1 - confidences], axis=1), labels)
    reaching = [
        t for t in confidences if (confidences >= t).sum() >= 20 and (labels[confidences >= t] == 0).mean() >= 0.9
    ]
    point = threshold_for(curve, 0.9)
    assert point.threshold == min(reaching) and point.answered == (confidences >= point.threshold).mean()
    assert threshold_for(curve, 1.01) is None


def test_the_texts_to_label_are_unsure_but_not_alike():
    probabilities = np.array([[0.5, 0.5], [0.51, 0.49], [0.6, 0.4], [0.99, 0.01]])
    twins_and_others = np.array([[1.0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]])
    assert most_useful_first(OneLabel(2).doubts(probabilities), twins_and_others).tolist() == [0, 2, 3, 1]


def test_the_learning_curves_naive_bayes_is_scikit_learns(texts, labels):
    classes, numbers = np.unique(labels, return_inverse=True)
    wording = Wording(Examples(Texts(texts, texts), numbers, classes.tolist()))
    fit, held = np.arange(200), np.arange(200, 320)
    x = wording._x[:, wording._x[fit].getnnz(axis=0) > 0]
    assert (
        wording.naive_bayes(fit, held).tolist()
        == MultinomialNB(alpha=0.5).fit(x[fit], numbers[fit]).predict(x[held]).tolist()
    )


@pytest.mark.parametrize(("flipped", "differs"), [(1, False), (12, True)])
def test_the_report_shows_the_test_mistakes(flipped, differs, tmp_path):
    rows = fruit_or_tool(90)
    test = [(text, rows[row + 1][1] if row < flipped else label) for row, (text, label) in enumerate(rows[60:])]
    sources = ["--train", write_csv(tmp_path / "a.csv", rows[:60]), "--test", write_csv(tmp_path / "b.csv", test)]
    assert nbmlm("fit", *sources, "--method", "bon", "--report", tmp_path / "r", "--out", tmp_path / "m").status == 0
    page = Page(tmp_path / "r/report.html")
    assert f"wrong about {flipped} of the 30" in page.text and "script" not in page.tags
    shown = [row for row in range(30) if f"id test:{row + 1}:" in page.text]
    assert len(shown) == min(flipped, 10) and max(shown) < flipped
    assert ("differ by more than chance" in page.text) == differs
    assert not any(row["id"].startswith("test") for row in table(tmp_path / "r/held_out.csv"))
