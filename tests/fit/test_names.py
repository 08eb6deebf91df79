"""--classes in fit, in preprocess and in Python. A random encoder stands in, which knows a word by its embedding."""

import csv
import io
import json
import pickle

import numpy as np
import pytest
from helpers import nbmlm, refusal, write_csv
from scipy import sparse
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct

from nbmlm_fairseq import NbmlmError, TextClassifier
from nbmlm_fairseq.corpus.class_names import phrasings, read_class_names
from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.fit import self_training
from nbmlm_fairseq.fit.self_training import Pile, View, corrected_by_labels, guessed_from_names
from nbmlm_fairseq.parts.frozen.reading import Reading

WORDS = {"film": "film actor plot", "Good_story": "good story great", "bad": "bad not no"}
FILLERS = ["the", "a", "and", "of", "to", "it", "is", "in", "this", "that"]


def pile(count, seed, shares=(0.5, 0.3, 0.2)):
    """Return texts and their labels. A text has six of its class's words, and four that any text may have."""
    generator = np.random.default_rng(seed)
    labels = generator.choice(list(WORDS), count, p=shares).tolist()
    words = [[*generator.choice(WORDS[label].split(), 6), *generator.choice(FILLERS, 4)] for label in labels]
    return [" ".join(generator.permutation(own)) for own in words], labels


TEXTS, LABELS = pile(200, 0)
TEST = pile(100, 1)


@pytest.fixture
def encoder(tiny_model):
    return tiny_model("bert")


@pytest.fixture
def data(tmp_path, encoder):
    names = write_csv(tmp_path / "names.csv", WORDS.items(), ["name", "description"])
    unlabeled = write_csv(tmp_path / "pile.csv", zip(TEXTS), ["message"])
    return ["--classes", names, "--unlabeled", unlabeled, "--sentence-encoder", encoder]


def table(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def about(model):
    return json.loads((model / "model.json").read_text())["about"]


def test_names_alone_give_a_model_and_no_dev_score(data, tmp_path, monkeypatch):
    read, really_read = [], Reading._read
    monkeypatch.setattr(Reading, "_read", lambda self, samples: read.append(len(samples)) or really_read(self, samples))
    model, report = tmp_path / "model", tmp_path / "report"
    result = nbmlm("fit", *data, "--method", "bon+sentence", "--out", model, "--report", report, "--abstain")
    assert result.status == 0, result.err
    assert sum(read) < len(TEXTS) + 40  # each text once, with the names and the words

    page, saved = (report / "report.html").read_text(), (model / "model.json").read_text()
    assert "no dev score" in result.out and "no dev score" in page
    assert "accuracy" not in result.out + result.err + page and '"macro_f1"' not in saved
    assert not any(text in saved for text in TEXTS) and not (report / "held_out.csv").exists()
    names = about(model)["names"]
    assert names["true_labels"] == 0 and 0.8 * len(TEXTS) <= names["model_labelled"] <= len(TEXTS)
    for name, guessed in names["guesses"].items():
        assert guessed["share"] == pytest.approx(LABELS.count(name) / len(LABELS), abs=0.03)
        assert set(guessed["words"][:3]) == set(WORDS[name].split())

    new = write_csv(tmp_path / "new.csv", zip(TEST[0], range(100), strict=True), ["message", "other"])
    rows = list(csv.DictReader(io.StringIO(nbmlm("predict", model, new).out)))
    answered = [(row["label"], label) for row, label in zip(rows, TEST[1], strict=True) if row["label"]]
    assert len(answered) > 80 and np.mean([ours == label for ours, label in answered]) > 0.95


def test_corrections_are_the_first_labels_and_may_name_a_new_class(data, tmp_path):
    command = ["fit", *data, "--method", "bon", "--overwrite", "--out", tmp_path / "model"]
    test = write_csv(tmp_path / "test.csv", zip(*TEST, strict=True), ["message", "label"])
    assert nbmlm(*command, "--report", tmp_path / "report", "--test", test).status == 0
    assert about(tmp_path / "model")["test"]["accuracy"] > 0.95
    rows = table(tmp_path / "report/to_label.csv")[:40]
    for row in rows:
        row["new_label"] = LABELS[TEXTS.index(row["text"])].replace("bad", "awful").replace("Good_", "good ")
    fixes = write_csv(tmp_path / "fixes.csv", (row.values() for row in rows), rows[0])

    result = nbmlm(*command, "--corrections", fixes)
    assert "no document had: 'awful'" in result.err and about(tmp_path / "model")["names"]["true_labels"] == 40
    model = TextClassifier.load(tmp_path / "model")
    assert model.classes_.tolist() == ["Good_story", "awful", "bad", "film"] and "awful" in model.predict(TEST[0])


def test_a_table_that_is_to_be_labelled_may_have_no_label_yet(data, tmp_path):
    train = write_csv(tmp_path / "train.csv", [(text, "") for text in TEXTS])
    command = ["fit", "--train", train, "--partly-labeled", "--method", "bon", "--out", tmp_path / "model"]
    assert "has a label" in refusal(*command)
    assert nbmlm(*command, *data[:2], *data[4:]).status == 0
    assert about(tmp_path / "model")["names"]["model_labelled"] > 150


def test_labels_win_over_misleading_names(encoder):
    swapped = {"film": WORDS["bad"], "bad": WORDS["film"], "Good_story": ""}
    classifier = TextClassifier("bon", classes=swapped, sentence_encoder=encoder)
    assert classifier.fit(TEXTS).score(*TEST) < 0.5
    assert classifier.fit(TEXTS[:40], LABELS[:40], TEXTS[40:]).score(*TEST) > 0.9 and not classifier.dev_scores_


def test_a_dev_score_is_of_true_labels_that_the_guesses_have_not_seen(encoder):
    classifier = TextClassifier("bon", classes=WORDS, sentence_encoder=encoder)
    first = classifier.fit(TEXTS, valid=TEST).guesses_
    assert classifier.dev_scores_["bon"]["n"] == 100 and classifier.dev_scores_["bon"]["accuracy"] > 0.95
    assert classifier.fit(TEXTS, valid=(TEST[0], TEST[1][::-1])).guesses_ == first
    assert classifier.dev_scores_["bon"]["accuracy"] < 0.6


@pytest.mark.parametrize(("labels", "has_dev_score"), [(1, False), (60, True)])
def test_names_serve_with_no_unlabelled_text(encoder, labels, has_dev_score):
    texts, given = pile(labels, 2, shares=(0.5, 0.5, 0))
    classifier = TextClassifier("bon", classes=WORDS, sentence_encoder=encoder).fit(texts, given)
    assert classifier.predict(["no not bad"]).tolist() == ["bad"] and bool(classifier.dev_scores_) == has_dev_score


def test_many_labels_leave_the_names_aside(tmp_path):
    texts, labels = pile(300, 3, shares=(0.34, 0.33, 0.33))
    named = TextClassifier("bon", classes=WORDS, sentence_encoder=tmp_path / "absent").fit(texts, labels, TEXTS)
    assert np.array_equal(named.predict_proba(TEXTS), TextClassifier("bon").fit(texts, labels).predict_proba(TEXTS))


def test_numbers_with_descriptions_stay_numbers_and_a_fit_repeats(encoder):
    classifier = TextClassifier("bon", classes=dict(enumerate(WORDS.values())), sentence_encoder=encoder).fit(TEXTS)
    copy = pickle.loads(pickle.dumps(classifier))
    assert copy.predict(["bad no not", "actor film"]).tolist() == [2, 0] and copy.guesses_ == classifier.guesses_
    again = clone(classifier).fit([], unlabeled=TEXTS)
    assert np.array_equal(again.predict_proba(TEST[0]), classifier.predict_proba(TEST[0]))


@pytest.mark.parametrize("count", [1, 2, 7])
def test_a_handful_of_texts_gets_a_warning_and_a_model(encoder, said, count):
    classifier = TextClassifier("dv+bon", classes=WORDS, sentence_encoder=encoder).fit([*TEXTS[:count], " "])
    assert np.isfinite(classifier.predict_proba(TEST[0])).all() and "too few" in said.text


def test_preprocess_records_guesses_as_model_labelled(data, encoder, tmp_path):
    result = nbmlm("preprocess", *data, "--tokenizer", encoder, "--destdir", tmp_path / "data")
    assert result.status == 0 and "model-labelled" in result.out, result.err
    directory = DataDirectory(tmp_path / "data")
    records = [record for record in directory.documents("unlabeled") if "model_label" in record]
    assert all(record["label"] is None for record in records)
    assert np.mean([record["model_label"] == LABELS[int(record["id"]) - 1] for record in records]) > 0.95
    assert len(directory.labelled("train")[1]) == 0 and len(directory.labelled_for("training")[1]) == len(records)
    scores = directory.scores()
    assert scores[directory.token_ids(["bad"])[0][0]] > 3 * scores[directory.token_ids(["the"])[0][0]]


@pytest.mark.long
def test_a_transformer_is_fine_tuned_with_no_labels(data, encoder, tmp_path):
    command = ["fit", *data, "--method", "nb-mlm", "--encoder", encoder, "--minutes", 0.5, "--out", tmp_path / "model"]
    result = nbmlm(*command, "--keep-stages")
    assert result.status == 0 and ", dev" not in result.err, result.err
    assert "dev accuracy" not in (tmp_path / "model.stages/classifier/README.md").read_text()
    assert TextClassifier.load(tmp_path / "model").classes_.tolist() == sorted(WORDS)


def test_what_cannot_work_is_refused(data, tmp_path):
    out = ["--out", tmp_path / "model"]
    assert "nothing to learn from" in refusal("fit", *data[:2], *out)
    assert "nothing to learn from" in refusal("fit", *data[2:], *out)
    assert "--teacher" in refusal("fit", *data, *out, "--teacher", "bon")
    assert "one label" in refusal("fit", *data, *out, "--multi-label")
    train = write_csv(tmp_path / "train.csv", [("a film", "film"), ("so bad", "neg")])
    assert "('neg' 1) that are not among --classes" in refusal("fit", *data, *out, "--train", train)
    assert "line 3: the label 'neg'" in refusal("fit", *data, *out, "--test", train)
    with pytest.raises(NbmlmError, match="says nothing"):
        TextClassifier(classes=[0, 1]).fit(TEXTS)
    with pytest.raises(NbmlmError, match="not blank"):
        TextClassifier(classes=WORDS).fit(["", " "])


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", "\ufeffsports\r\n\r\n world, at large \r\n", {"sports": "", "world, at large": ""}),
        ("a.csv", 'name\nb\n"a, c"\n', {"a, c": "", "b": ""}),
        ("a.csv", 'b\n"a, c"\n', {"a, c": "", "b": ""}),
        ("a.csv", "Name;Description\nb;\na;one, two\n;\n", {"a": "one, two", "b": ""}),
        ("a.txt", "name,description\nb,x\na,y\n", {"a": "y", "b": "x"}),
        ("a.tsv", "id\tdescription\tname\n1\tx\tb\n2\ty\ta\n", {"a": "y", "b": "x"}),
        ("a.jsonl", '{"name": "b"}\n{"name": "a", "description": "y"}\n', {"a": "y", "b": ""}),
        ("a.json", '["b", "a"]', {"a": "", "b": ""}),
        ("a.txt", "a_b\nc\nA b\n", "line 3: 'A b' repeats 'a_b'"),
        ("a.txt", "a, b, c\n", "only the class"),
        ("a.txt", "", "no class"),
        ("a.csv", "Label\na\nb\n", "looks like a header"),
        ("a.csv", "Our teams,\nname,description\nb,x\na,y\n", {"a": "y", "b": "x"}),
        ("a.csv", "a,about a\nb,about b\n", "add the first line name,description"),
        ("a.csv", "label,description\na,x\nb,y\n", "name"),
        ("a.csv", "name,description\na,x\n,y\n", "line 3: a class has no name"),
    ],
)
def test_files_of_names(tmp_path, name, content, expected):
    (tmp_path / name).write_text(content, encoding="utf-8", newline="")
    if isinstance(expected, str):
        with pytest.raises(NbmlmError, match=expected):
            read_class_names(tmp_path / name)
    else:
        assert list(read_class_names(tmp_path / name).items()) == list(expected.items())


def test_a_name_is_read_as_words():
    assert phrasings("card_arrival", "")[0] == "card arrival" and phrasings("PlayMusic", "")[0] == "Play Music"


def clusters(shares, seed):
    """Return a pile of noisy points around three centres, whose names are noisier still, and their labels."""
    generator = np.random.default_rng(seed)
    centres = 0.6 * generator.normal(size=(3, 40))
    labels = generator.choice(3, 600, p=shares)
    texts = centres[labels] + generator.normal(size=(600, 40))
    view = View(texts, centres + 0.8 * generator.normal(size=centres.shape), np.empty((0, 40)))
    no_words = sparse.csr_matrix((600, 0))
    return Pile.of([view], no_words, no_words), labels


@pytest.mark.parametrize("seed", range(3))
def test_guesses_beat_the_nearest_name_and_follow_uneven_shares(seed):
    points, labels = clusters((0.6, 0.3, 0.1), seed)
    guessed = guessed_from_names(points).argmax(axis=1)
    assert np.mean(guessed == labels) > np.mean(points.name_scores.argmax(axis=1) == labels) + 0.05
    assert np.bincount(guessed) / 600 == pytest.approx(np.bincount(labels) / 600, abs=0.07)


def test_labels_correct_the_guesses_as_a_gaussian_process_does():
    points, labels = clusters((0.4, 0.3, 0.3), 0)
    guesses = guessed_from_names(points)
    units = points.rows / np.linalg.norm(points.rows, axis=1, keepdims=True)
    units = units + points.neighbours @ units
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    rows = np.hstack([units, self_training._GUESSES_LIKENESS**0.5 * guesses])
    process = GaussianProcessRegressor(DotProduct(0, "fixed"), alpha=self_training._NOISE_OF_LABELS, optimizer=None)
    expected = guesses + process.fit(rows[:30], np.eye(3)[labels[:30]] - guesses[:30]).predict(rows)
    assert corrected_by_labels(points, guesses, labels[:30]) == pytest.approx(expected, abs=1e-4)


def test_the_typical_words_do_not_give_away_a_text_that_was_sent_many_times(encoder, tmp_path):
    repeated = [f"bad not no bad zebulon quartermaine not no{'!' * count}" for count in range(30)]
    TextClassifier("bon", classes=WORDS, sentence_encoder=encoder).fit([*TEXTS[:80], *repeated]).save(
        tmp_path / "model"
    )
    words = [word for own in about(tmp_path / "model")["names"]["guesses"].values() for word in own["words"]]
    assert "bad" in words and not {"zebulon", "quartermaine"} & set(words)


def test_strangers_in_the_pile_are_not_taught_as_members(encoder):
    strangers = [f"{number} quick zebras {number * 3}" for number in range(20)]
    model = TextClassifier("bon", classes=WORDS, sentence_encoder=encoder)
    alone, also_in_the_pile = (
        model.fit(texts, out_of_scope=strangers)._classifier.about["names"] for texts in (TEXTS, TEXTS + strangers)
    )
    assert also_in_the_pile == alone


def test_a_report_offers_no_test_text_and_lists_the_true_labels(data, tmp_path):
    train = write_csv(tmp_path / "train.csv", zip(*pile(6, 2), strict=True))
    test = write_csv(tmp_path / "test.csv", zip([text.upper() for text in TEXTS[:50]], LABELS[:50], strict=True))
    options = ["--method", "bon", "--train", train, "--test", test, "--report", tmp_path / "report"]
    assert nbmlm("fit", *data, *options, "--out", tmp_path / "model").status == 0
    offered = {row["text"] for row in table(tmp_path / "report/to_label.csv")}
    assert len(offered) > 50 and not offered & set(TEXTS[:50])
    listed = table(tmp_path / "report/held_out.csv")
    assert [(row["label"], row["predicted"]) for row in listed] == [(label, "") for label in pile(6, 2)[1]]
