"""fit, predict and TextClassifier with the linear methods. parts/test_finetuning.py has nb-mlm."""

import csv
import io
import json
import shutil
import zipfile

import numpy as np
import pytest
from helpers import SAMPLE, nbmlm, refusal, run, sample_rows, topics, write_csv
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, get_scorer
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from nbmlm_fairseq import NbmlmError, TextClassifier
from nbmlm_fairseq.vectors.training import Trainer


def rows_of(text):
    return list(csv.reader(io.StringIO(text)))


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    train, test = (
        write_csv(folder / "train.csv", sample_rows()[:240]),
        write_csv(folder / "test.csv", sample_rows()[240:]),
    )
    result = nbmlm("fit", "--train", train, "--test", test, "--method", "dv+bon", "--out", folder / "model")
    assert result.status == 0, result.err
    return folder, result.out


def test_the_report_and_evaluate_agree(fitted, tmp_path):
    folder, report = fitted
    assert all(
        part in report for part in ("5-fold cross-validation", "majority class", "never seen", "Recall by class")
    )
    assert nbmlm("predict", folder / "model", folder / "test.csv", "--out", tmp_path / "p.csv").status == 0
    scored = json.loads(nbmlm("evaluate", tmp_path / "p.csv", "--gold", folder / "test.csv", "--json").out)
    (train_texts, train_labels), test = (zip(*rows, strict=True) for rows in (sample_rows()[:240], sample_rows()[240:]))
    peer = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression()).fit(train_texts, train_labels)
    assert scored["accuracy"] >= peer.score(*test) > 0.55
    assert f"{100 * scored['accuracy']:.2f}" in report.split("Test:")[1]
    assert sorted(path.name for path in folder.iterdir()) == ["model", "test.csv", "train.csv"]


def test_a_moved_model_gives_the_same_probabilities_in_a_new_process(texts, labels, tmp_path):
    classifier = TextClassifier("dv+bon").fit(texts, labels)
    classifier.save(tmp_path / "a")
    shutil.move(tmp_path / "a", tmp_path / "b")
    run("nbmlm", "predict", tmp_path / "b", "-", "--out", tmp_path / "p.csv", stdin=SAMPLE.read_text(encoding="utf-8"))
    header, *rows = rows_of((tmp_path / "p.csv").read_text())
    assert header == ["id", "label", "p_negative", "p_positive"]
    assert [row[:2] for row in rows] == [[str(i), label] for i, label in enumerate(classifier.predict(texts), 1)]
    np.testing.assert_allclose(np.array(rows)[:, 2:].astype(float), classifier.predict_proba(texts), atol=1e-6)
    np.testing.assert_array_equal(
        TextClassifier.load(tmp_path / "b").predict_proba(texts), classifier.predict_proba(texts)
    )


def test_a_saved_model_holds_no_pickle_and_a_small_table(fitted):
    model = fitted[0] / "model"
    assert {path.suffix for path in model.rglob("*.*")} == {".json", ".npz"}
    for path in model.rglob("*.npz"):
        with np.load(path, allow_pickle=False) as arrays, zipfile.ZipFile(path) as archive:
            assert len(dict(arrays)) == len(archive.namelist())
    assert np.load(model / "dv/small_table.npz")["steps"].dtype == np.int8


def test_test_labels_change_nothing_and_the_seed_repeats(fitted, tmp_path):
    folder = fitted[0]
    other = write_csv(tmp_path / "test.csv", [(text, "positive") for text, _ in sample_rows()[240:]])
    options = ["--test", other, "--method", "dv+bon", "--out", tmp_path / "model"]
    assert nbmlm("fit", "--train", folder / "train.csv", *options).status == 0
    assert nbmlm("predict", tmp_path / "model", SAMPLE).out == nbmlm("predict", folder / "model", SAMPLE).out


@pytest.mark.parametrize(("adapt_on", "known"), [("train,unlabeled", [1, 0]), ("train,test", [0, 1])])
def test_only_the_texts_in_adapt_on_are_trained_on(adapt_on, known, fitted, tmp_path):
    (tmp_path / "more.txt").write_text("zebra zebra\n" * 3)
    (tmp_path / "new.txt").write_text("zebra\nokapi\n")
    test = write_csv(tmp_path / "test.csv", [("okapi okapi", "positive")] * 3)
    splits = ["--train", fitted[0] / "train.csv", "--valid", fitted[0] / "test.csv", "--test", test]
    splits += ["--unlabeled", tmp_path / "more.txt", "--adapt-on", adapt_on]
    assert ("never seen" in nbmlm("fit", *splits, "--method", "dv", "--out", tmp_path / "model").out) == known[0]
    assert nbmlm("embed", tmp_path / "model", tmp_path / "new.txt", "--out", tmp_path / "v.npz").status == 0
    assert np.load(tmp_path / "v.npz")["vectors"].any(axis=1).tolist() == known


def test_empty_and_unknown_texts_get_a_row_and_a_count(fitted, tmp_path):
    (tmp_path / "new.txt").write_text("excellent\n\nzzzz\n")
    result = nbmlm("predict", fitted[0] / "model", tmp_path / "new.txt")
    rows = rows_of(result.out)[1:]
    assert [row[0] for row in rows] == ["1", "2", "3"] and rows[0][1] == "positive"
    np.testing.assert_allclose(np.array(rows)[:, 2:].astype(float).sum(axis=1), 1)
    assert "2 documents are empty or hold no known word" in result.err


def test_a_model_remembers_its_columns_and_cleaning(tmp_path):
    rows = [
        (f"<b>{text}</b>", "some other long words", {"negative": "0.0", "positive": "1.0"}[label])
        for text, label in sample_rows()
    ]
    path = write_csv(tmp_path / "a.csv", rows, ("opinion", "text", "label"))
    options = ["--text-column", "opinion", "--strip-html", "--method", "bon"]
    assert nbmlm("fit", "--train", path, *options, "--out", tmp_path / "model").status == 0
    predicted = nbmlm("predict", tmp_path / "model", path).out
    assert predicted == nbmlm("predict", tmp_path / "model", SAMPLE).out
    on_clean_texts = TextClassifier("bon").fit([text for text, _ in sample_rows()], [row[2] for row in rows])
    expected = on_clean_texts.predict_proba([text for text, _ in sample_rows()])
    np.testing.assert_allclose([list(map(float, row[2:])) for row in rows_of(predicted)[1:]], expected, atol=1e-6)
    assert {row[1] for row in rows_of(predicted)[1:]} == {"0.0", "1.0"}
    assert "has no vectors" in refusal("embed", tmp_path / "model", SAMPLE, "--out", tmp_path / "v.npz")


def test_after_an_interruption_the_vectors_are_not_trained_again(fitted, tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    command = [
        "fit",
        "--train",
        fitted[0] / "train.csv",
        "--valid",
        fitted[0] / "test.csv",
        "--method",
        "dv+bon",
        "--out",
    ]
    assert nbmlm(*command, tmp_path / "unbroken").status == 0
    with monkeypatch.context() as patch:
        patch.setattr("nbmlm_fairseq.fit.run.tune", interrupt)
        assert nbmlm(*command, tmp_path / "model").status == 130
    assert not (tmp_path / "model").exists()
    monkeypatch.setattr(Trainer, "step", interrupt)
    assert "stages of other data or settings" in refusal(*command, tmp_path / "model", "--seed", 2)
    assert nbmlm(*command, tmp_path / "model").status == 0
    assert nbmlm("predict", tmp_path / "model", SAMPLE).out == nbmlm("predict", tmp_path / "unbroken", SAMPLE).out


def test_a_budget_cuts_the_schedule(fitted, tmp_path):
    splits = ["--train", fitted[0] / "train.csv", "--valid", fitted[0] / "test.csv", "--method", "dv"]
    assert "Vectors: 5 epochs" in nbmlm("fit", *splits, "--minutes", 1e-6, "--out", tmp_path / "a").err
    assert "Vectors: 50 epochs" in nbmlm("fit", *splits, "--minutes", 100, "--out", tmp_path / "b").err


def test_macro_f1_finds_small_classes_and_a_class_of_one_is_kept(caplog):
    (texts, labels), (new, new_labels) = topics(1200, 0), topics(600, 1)
    rows = np.concatenate([np.flatnonzero(labels == label)[:size] for label, size in enumerate((350, 30, 8))])
    x, y = [*np.array(texts)[rows], "all alone"], [*labels[rows], 7]
    scores = []
    for metric in ("accuracy", "macro-f1"):
        classifier = TextClassifier("bon", metric=metric).fit(x, y)
        assert classifier.classes_.tolist() == [0, 1, 2, 7] and classifier.dev_scores_["bon"]["recall"][3] is None
        scores.append(f1_score(new_labels, classifier.predict(new), labels=[0, 1, 2], average="macro"))
    assert scores[1] > scores[0] + 0.03 and "only one example of the class" in caplog.text


@pytest.mark.parametrize("names", [(0, 1), (True, False), ("pos", "neg"), (2.0, 10.0)])
def test_labels_keep_their_type_even_on_a_toy_corpus(names, tmp_path):
    texts, labels = ["good fine film \ud83d", "bad dull film"] * 3, list(names) * 3
    TextClassifier(random_state=np.int64(1)).fit(texts, labels).save(tmp_path / "model")
    predicted = TextClassifier.load(tmp_path / "model").predict(["good", "dull"]).tolist()
    assert predicted == list(names) and type(predicted[0]) is type(names[0])


def test_it_is_a_scikit_learn_classifier(texts, labels):
    clear_texts, clear_labels = topics(600, 0)
    ours, naive_bayes = (
        cross_val_score(model, np.array(clear_texts), clear_labels, cv=3).mean()
        for model in (clone(TextClassifier("bon")), make_pipeline(TfidfVectorizer(), MultinomialNB()))
    )
    assert ours > naive_bayes - 0.01 > 0.95
    with pytest.raises(NbmlmError, match="no method 'svm'"):
        TextClassifier("svm").fit(texts, labels)
    with pytest.raises(NbmlmError, match="valid, row 0: the label 'other'"):
        TextClassifier("bon").fit(texts, labels, valid=(["a"], ["other"]))


def test_classes_have_scikit_learns_order_and_their_commonest_spelling(texts, labels):
    """scikit-learn sorts strings as strings, and its scorers take the columns in that order."""
    names = np.array(["2", "10", "9"])
    (train_texts, train_topics), (new_texts, new_topics) = topics(300, 0), topics(300, 1)
    model = TextClassifier("bon").fit(train_texts, names[train_topics])
    assert model.classes_.tolist() == ["10", "2", "9"]
    assert get_scorer("roc_auc_ovr")(model, new_texts, names[new_topics]) > 0.99
    model = TextClassifier("bon").fit(texts, [*labels[:-1], f"{labels[-1]} "])
    assert model.classes_.tolist() == ["negative", "positive"]


@pytest.mark.parametrize(
    ("settings", "arguments"),
    [({}, {"valid": 0.2}), ({"minutes": "5"}, {}), ({"random_state": 2**70}, {}), ({}, {"unlabeled": {"text": []}})],
)
def test_arguments_of_the_wrong_kind(settings, arguments, texts, labels):
    with pytest.raises(
        NbmlmError, match="|".join({"minutes": "budget"}.get(name, name) for name in settings | arguments)
    ):
        TextClassifier("bon", **settings).fit(texts, labels, **arguments)


def test_refusals(fitted, tmp_path):
    model = fitted[0] / "model"
    assert "--overwrite" in refusal("fit", "--train", SAMPLE, "--out", model)
    assert "above zero" in refusal("fit", "--train", SAMPLE, "--minutes", 0, "--out", tmp_path / "a")
    assert "encoder is for" in refusal("fit", "--train", SAMPLE, "--encoder", "x", "--out", tmp_path / "a")
    assert "no such folder" in refusal(
        "fit", "--train", SAMPLE, "--method", "nb-mlm", "--encoder", "./x", "--out", tmp_path / "a"
    )
    assert "no such folder" in refusal("predict", tmp_path / "a", SAMPLE, "--out", tmp_path / "p.csv")
    assert "replace the texts" in refusal(
        "predict", model, fitted[0] / "test.csv", "--out", fitted[0] / "test.csv", "--overwrite"
    )
    assert not any(tmp_path.iterdir())

    shutil.copytree(model, tmp_path / "cut")
    (tmp_path / "cut/dv/small_table.npz").write_bytes((model / "dv/small_table.npz").read_bytes()[:5000])
    assert "is damaged" in refusal("predict", tmp_path / "cut", SAMPLE)
    (tmp_path / "cut/model.json").write_text('{"format_version": 4}')
    assert "format version 4" in refusal("predict", tmp_path / "cut", SAMPLE)
