"""Several labels on a text, from the weights to the report, against scikit-learn and Transformers."""

import csv
import io
import json
import pickle

import numpy as np
import pytest
from helpers import PACKAGE, logged, nbmlm, refusal, run, write_csv
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import MultinomialNB

from nbmlm_fairseq import NbmlmError, TextClassifier
from nbmlm_fairseq.evaluation.kinds import kind_of
from nbmlm_fairseq.evaluation.thresholds import best_thresholds, macro_f1_at, tally_of
from nbmlm_fairseq.linear.dense import DenseRegression
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.weights.scores import NaiveBayes, importance

NAMES = ["=acting", "music", "plot"]
CUES = ["actors", "music", "story"]
FILLERS = ["the", "a", "and", "of", "it", "is", "was", "this", "film", "movie", "with", "but", "that", "for"]


def tagged(count, seed=0):
    """Return texts, and a matrix that marks the labels of each. A text has its labels' cues among filler words."""
    generator = np.random.default_rng(seed)
    marks = generator.random((count, 3)) < [0.5, 0.3, 0.15]
    texts = [" ".join(generator.permutation([*generator.choice(FILLERS, 5), *np.array(CUES)[row]])) for row in marks]
    return texts, marks


def lists_of(marks):
    return [np.array(NAMES)[row].tolist() for row in marks]


def write_tagged(path, count, seed=0):
    texts, marks = tagged(count, seed)
    return write_csv(path, zip(texts, map(";".join, lists_of(marks)), strict=True))


def predicted(model, source):
    """Return the marks and the probabilities that ``nbmlm predict`` writes."""
    result = nbmlm("predict", model, source)
    assert result.status == 0, result.err
    header, *rows = csv.reader(io.StringIO(result.out))
    assert header == ["id", "label", *(f"p_{name}" for name in NAMES)]
    assert not any(row[1].startswith("=") for row in rows)
    marks = [[name in row[1].removeprefix("'").split("|") for name in NAMES] for row in rows]
    return np.array(marks), np.array([row[2:] for row in rows], float)


def test_naive_bayes_takes_each_label_against_the_rest():
    generator = np.random.default_rng(0)
    marks = generator.random((200, 3)) < 0.3
    counts = generator.poisson(0.3, (200, 20)) + np.pad(marks, [(0, 0), (0, 17)])
    items = Ragged.from_rows([np.repeat(np.arange(20), row) for row in counts])
    gaps = [np.ptp(MultinomialNB(alpha=0.1).fit(counts, column).feature_log_prob_, axis=0) for column in marks.T]
    plain = importance(items, marks, 20, NaiveBayes(binary=False, min_df=1, shrink=False)).scores
    np.testing.assert_allclose(plain, np.max(gaps, axis=0))
    shrunk = importance(items, marks, 20, NaiveBayes(min_df=1)).scores
    assert shrunk[:3].min() > 3 * shrunk[3:].max()


@pytest.mark.parametrize("labels", [2, 4])
def test_the_dense_head_is_scikit_learns_for_each_label(labels):
    generator = np.random.default_rng(0)
    features = generator.normal(size=(300, 6))
    features -= features.mean(axis=0)
    marks = features[:, :labels] + generator.normal(size=(300, labels)) > 1
    head = DenseRegression(features, kind_of(marks)).fit(marks, np.ones(300), 0.1)
    theirs = [LogisticRegression(C=0.1, tol=1e-8).fit(features, column).predict_proba(features) for column in marks.T]
    np.testing.assert_allclose(expit(head.logits(features)), np.array(theirs)[..., 1].T, atol=0.005)


@pytest.mark.parametrize("shrinking", [1, 0.2])
def test_thresholds_come_near_the_best_f1_whether_or_not_the_probabilities_are_calibrated(shrinking):
    generator = np.random.default_rng(0)
    chances = expit(generator.normal([-4, -2, 1], 2, (20_000, 3)))
    truth = generator.random(chances.shape) < chances
    probabilities = shrinking * chances
    tally = tally_of(probabilities, truth)
    ours = f1_score(truth, probabilities >= best_thresholds(tally), average=None)
    tried = [f1_score(truth, probabilities >= shrinking * one, average=None) for one in np.arange(0.05, 1, 0.05)]
    assert (ours > np.max(tried, axis=0) - 0.02).all()
    assert macro_f1_at(best_thresholds(tally), tally) == pytest.approx(ours.mean())


@pytest.mark.parametrize("positives", [0, 1, 5, 12])
def test_a_rare_label_that_was_not_learned_is_not_given_at_random(positives):
    probabilities = np.random.default_rng(0).uniform(0, 0.02, (5000, 1))
    assert best_thresholds(tally_of(probabilities, np.arange(5000)[:, None] < positives)).tolist() == [0.5]


def test_fit_predict_evaluate_and_the_report(tiny_model, tmp_path):
    train, test = write_tagged(tmp_path / "train.csv", 200), write_tagged(tmp_path / "test.csv", 80, seed=1)
    model, report = tmp_path / "model", tmp_path / "report"
    unlabeled = write_tagged(tmp_path / "more.csv", 60, seed=2)
    flags = ["--sentence-encoder", tiny_model("bert"), "--epochs", 3, "--report", report, "--unlabeled", unlabeled]
    fitting = nbmlm("fit", "--train", train, "--test", test, "--multi-label", *flags, "--out", model)
    assert fitting.status == 0 and "micro-F1" in fitting.out, fitting.err
    saved = json.loads((model / "model.json").read_text())
    marks, probabilities = predicted(model, test)
    assert np.array_equal(marks, probabilities >= saved["thresholds"])
    gold = tagged(80, seed=1)[1]
    assert saved["about"]["test"]["macro_f1"] == pytest.approx(f1_score(gold, marks, average="macro"))
    assert saved["about"]["test"]["macro_f1"] > 0.95

    page = (report / "report.html").read_text()
    assert "Label by label" in page and '<bdi class="ngram">story</bdi>' in page
    held_out = list(csv.DictReader((report / "held_out.csv").open()))
    given = ["|".join(labels) for labels in lists_of(tagged(200)[1])]
    assert all(row["label"].removeprefix("'") == given[int(row["id"].removeprefix("train:")) - 1] for row in held_out)
    assert len(list(csv.DictReader((report / "to_label.csv").open()))) > 50
    assert TextClassifier.load(model).explain(["the music was this film"], 1)[0][0][0] == "music"
    assert "Leave out --min-confidence" in refusal("predict", model, test, "--min-confidence", 0.9)


def test_evaluate_gives_scikit_learns_figures(tmp_path):
    gold_file = write_tagged(tmp_path / "gold.csv", 100)
    gold, guesses = tagged(100)[1], tagged(100, seed=1)[1] | tagged(100)[1] & [True, False, True]
    rows = list(enumerate(map("|".join, lists_of(guesses)), 1))
    path = write_csv(tmp_path / "run.csv", rows, ("id", "label"))
    report = json.loads(nbmlm("evaluate", path, "--gold", gold_file, "--multi-label", "--json").out)
    assert report["accuracy"] == pytest.approx(accuracy_score(gold, guesses))
    assert report["micro_f1"] == pytest.approx(f1_score(gold, guesses, average="micro"))
    assert report["macro_f1"] == pytest.approx(f1_score(gold, guesses, average="macro"))
    assert [report["classes"][name]["f1"] for name in NAMES] == pytest.approx(f1_score(gold, guesses, average=None))
    assert "micro-F1" in nbmlm("evaluate", path, "--gold", gold_file, "--multi-label", "--against", path).out
    with_semicolons = write_csv(
        tmp_path / "other.csv", [(n, cell.replace("|", ";")) for n, cell in rows], ("id", "label")
    )
    other = json.loads(nbmlm("evaluate", with_semicolons, "--gold", gold_file, "--multi-label", "--json").out)
    assert other["classes"] == report["classes"]
    assert "--multi-label" in refusal("evaluate", path, "--gold", gold_file)


@pytest.mark.parametrize("method", ["bon", "dv+bon"])
def test_two_labels_are_not_taken_for_two_classes(method):
    texts, marks = tagged(200)
    fitted = TextClassifier(method, epochs=3).fit(texts, marks[:, :2])
    assert fitted.predict(["the actors and the music", "the film"]).tolist() == [[1, 1], [0, 0]]


def test_the_estimator_answers_in_the_form_that_it_was_given(tmp_path):
    texts, marks = tagged(150)
    new = ["music and story", "this film"]
    from_lists = TextClassifier("bon").fit(texts, lists_of(marks))
    assert pickle.loads(pickle.dumps(from_lists)).predict(new) == [["music", "plot"], []]
    assert from_lists.score(new, [{"plot", "music"}, ["plot"]]) == 0.5
    assert from_lists.score(new, np.array([[0, 1, 1], [0, 0, 0]])) == 1
    from_cells = TextClassifier("bon", multi_label=True).fit(texts, map(",".join, lists_of(marks)))
    np.testing.assert_array_equal(from_cells.predict_proba(new), from_lists.predict_proba(new))

    with_an_unused_column = np.insert(marks, 1, False, axis=1).astype(int)
    TextClassifier("bon").fit(texts, sparse.csr_matrix(with_an_unused_column)).save(tmp_path / "model")
    assert TextClassifier.load(tmp_path / "model").predict(new).tolist() == [[0, 0, 1, 1], [0, 0, 0, 0]]
    assert cross_val_score(TextClassifier("bon"), texts, marks, cv=2, scoring="f1_macro").min() > 0.8
    with pytest.raises(NbmlmError, match="only zeros and ones"):
        TextClassifier("bon").fit(texts, 2 * marks - 1)
    with pytest.raises(NbmlmError, match="Leave out class_weights"):
        TextClassifier("bon", class_weights="balanced").fit(texts, marks)


def test_nb_classify_chooses_thresholds_and_its_export_agrees(tiny_model, tmp_path):
    from transformers import pipeline

    train, dev = write_tagged(tmp_path / "train.csv", 320), write_tagged(tmp_path / "dev.csv", 90, seed=1)
    test_texts, test_gold = tagged(60, seed=2)[0], tagged(60, seed=3)[1]  # these labels would choose other thresholds
    test = write_csv(tmp_path / "test.csv", zip(test_texts, map(";".join, lists_of(test_gold)), strict=True))
    data, model = tmp_path / "data", tiny_model("bert")
    flags = ["--train", train, "--valid", dev, "--test", test, "--multi-label", "--tokenizer", model]
    assert "Highest: 'story', 'music', 'actors'" in nbmlm("preprocess", *flags, "--destdir", data).err
    assert "PMI masking needs one label" in refusal("inspect", data, "--masking", "pmi")
    usual = "--task nb_classify --arch hf_encoder --optimizer adam --lr 3e-3 --batch-size 16 --max-epoch 12 --dropout 0"
    usual += " --log-format json --no-epoch-checkpoints --num-workers 0 --tokens-at-once 100 --valid-subset valid,test"
    output = run(
        "fairseq-train", data, "--user-dir", PACKAGE, "--hf-model", model, *usual.split(), "--save-dir", tmp_path
    )

    checkpoint = tmp_path / "checkpoint_last.pt"
    marks, probabilities = predicted(checkpoint, dev)
    texts, gold = tagged(90, seed=1)
    assert logged(output, "valid", "macro_f1")[-1] == pytest.approx(
        100 * f1_score(gold, marks, average="macro"), abs=0.01
    )
    assert logged(output, "valid", "macro_f1")[-1] > 70
    on_test = 100 * f1_score(test_gold, predicted(checkpoint, test)[0], average="macro")
    assert logged(output, "test", "macro_f1")[-1] == pytest.approx(on_test, abs=0.01)
    flags = ["--user-dir", PACKAGE, "--task", "nb_classify", "--batch-size", 16, "--log-format", "json"]
    validated = run("fairseq-validate", data, *flags, "--path", checkpoint, "--valid-subset", "test")
    assert logged(validated, "test", "macro_f1") == pytest.approx([on_test], abs=0.01)
    assert nbmlm("convert", checkpoint, tmp_path / "exported").status == 0
    answers = pipeline("text-classification", tmp_path / "exported", top_k=None, device="cpu")(texts[:8])
    theirs = [[{one["label"]: one["score"] for one in answer}[name] for name in NAMES] for answer in answers]
    np.testing.assert_allclose(probabilities[:8], theirs, atol=1e-5)


def test_fit_finetunes_a_transformer_and_exports_its_thresholds(tiny_model, tmp_path):
    train, model = write_tagged(tmp_path / "train.csv", 100), tmp_path / "model"
    flags = ["--multi-label", "--method", "nb-mlm", "--encoder", tiny_model("bert"), "--minutes", 0.5]
    run("nbmlm", "fit", "--train", train, *flags, "--out", model)
    saved = json.loads((model / "model.json").read_text())
    assert len(saved["thresholds"]) == 3
    (model / "model.json").write_text(json.dumps({**saved, "thresholds": [0, 1, 0]}))  # so short a run keeps the usual
    assert nbmlm("convert", model, tmp_path / "exported").status == 0
    marks, probabilities = predicted(tmp_path / "exported", train)
    np.testing.assert_allclose(probabilities, predicted(model, train)[1], atol=1e-5)
    assert (marks == [True, False, True]).all()


def test_the_vector_task_scores_its_probe(tmp_path):
    train, data = write_tagged(tmp_path / "train.csv", 300), tmp_path / "data"
    assert nbmlm("preprocess", "--train", train, "--multi-label", "--ngrams", 1, "--destdir", data).status == 0
    usual = "--task dv_ngrams_cosine --arch dv_ngrams --criterion dv_ngrams_cosine --dimensions 32 --max-epoch 5"
    output = run("fairseq-train", data, "--user-dir", PACKAGE, *usual.split(), "--log-format", "json", "--no-save")
    assert logged(output, "valid", "accuracy")[-1] > 80
