"""A teacher's labels: what they may reach, what they may not, and that they help."""

import csv
import json
import pickle
import time
from unittest.mock import Mock

import numpy as np
import pytest
from helpers import PACKAGE, nbmlm, refusal, run, sample_rows, topics, write_csv
from sklearn.naive_bayes import MultinomialNB

from nbmlm_fairseq import NbmlmError, TextClassifier
from nbmlm_fairseq.classifier.rows import DocumentRows
from nbmlm_fairseq.classifier.saved import Classifier, Referral
from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.fit import teach
from nbmlm_fairseq.fit.plan import context_of
from nbmlm_fairseq.parts import vectors


def shuffled_topics(count, seed):
    texts, labels = topics(count, seed)
    return [(texts[row], f"class{labels[row]}") for row in np.random.default_rng(seed).permutation(count)]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    sizes = {"train": 45, "valid": 30, "test": 300, "unlabeled": 900}
    return {name: write_csv(folder / f"{name}.csv", shuffled_topics(size, size)) for name, size in sizes.items()}


def flags(files, *names):
    return [word for name in names for word in (f"--{name}", files[name])]


def about(folder):
    return json.loads((folder / "model.json").read_text())["about"]


@pytest.fixture
def fits(monkeypatch):
    """The examples of each fit in turn: the teacher's, and then the student's."""
    seen = []
    spy = Mock(side_effect=lambda examples, *more: seen.append(examples) or context_of(examples, *more))
    monkeypatch.setattr("nbmlm_fairseq.fit.run.context_of", spy)
    return seen


def test_a_student_gains_and_its_report_holds_true_labels_alone(files, tmp_path):
    command = ["fit", *flags(files, "train", "test", "unlabeled"), "--method", "bon"]
    assert nbmlm(*command, "--out", tmp_path / "alone").status == 0
    result = nbmlm(*command, "--teacher", "dv", "--out", tmp_path / "taught", "--report", tmp_path / "report")
    assert result.status == 0 and "the teacher, dv" in result.out, result
    assert about(tmp_path / "taught")["test"]["accuracy"] > about(tmp_path / "alone")["test"]["accuracy"] + 0.05
    assert [path.name for path in (tmp_path / "taught").iterdir() if path.is_dir()] == ["bon"]

    true_labels = [label for _, label in shuffled_topics(45, 45)]
    held_out = list(csv.DictReader((tmp_path / "report/held_out.csv").open()))
    assert len(held_out) == 9 and all(
        row["label"] == true_labels[int(row["id"].removeprefix("train:")) - 1] for row in held_out
    )
    assert (tmp_path / "report/to_label.csv").exists()


def test_the_teacher_never_sees_the_dev_split_that_fit_draws(files, fits, tmp_path):
    """The unlabelled texts even include copies of all labelled ones."""
    copies = ["--unlabeled", files["train"], files["test"]]
    options = [*flags(files, "train", "test", "unlabeled"), *copies, "--adapt-on", "train"]
    assert nbmlm("fit", *options, "--method", "bon", "--teacher", "dv", "--out", tmp_path / "model").status == 0
    of_teacher, of_student = fits
    (fold,) = of_student.folds(1, needs_dev_split=False)
    dev = {of_student.labelled.texts[row] for row in fold.held}
    train = {text for text, _ in shuffled_topics(45, 45)}
    test = {text for text, _ in shuffled_topics(300, 300)}
    assert len(dev) == 9 and dev < train and set(of_teacher.labelled.texts) == train - dev
    assert not (dev | test) & set(of_teacher.texts_without_labels)
    assert not (dev | test) & {of_student.labelled.texts[row] for row in fold.fit}
    assert of_student.taught > 400 and not of_student.texts_without_labels


def test_dev_labels_change_no_lesson(files, fits, tmp_path):
    rows = shuffled_topics(30, 30)
    wrong = write_csv(tmp_path / "wrong.csv", [(text, rows[0][1]) for text, _ in rows])
    for valid in (files["valid"], wrong):
        options = [*flags(files, "train", "unlabeled"), "--valid", valid, "--method", "bon", "--teacher", "bon"]
        assert nbmlm("fit", *options, "--out", tmp_path / "model", "--overwrite").status == 0
    first, second = fits[1].lessons, fits[3].lessons
    assert np.array_equal(first.rows, second.rows) and np.array_equal(first.labels, second.labels)


@pytest.mark.parametrize("uses", ["weights", "training"])
def test_each_use_reaches_only_its_own_place_in_dv(uses, fits, monkeypatch):
    counted = []
    prepare = vectors.prepare_from_words

    def spy(words, vocabulary, settings, labelled, **more):
        counted.append((len(words), len(labelled.labels)))
        return prepare(words, vocabulary, settings, labelled, **more)

    monkeypatch.setattr(vectors, "prepare_from_words", spy)
    unlabeled, _ = topics(200, 1)
    model = TextClassifier("dv", epochs=2, teacher="bon", teacher_for=uses)
    model.fit(*zip(*shuffled_topics(45, 45), strict=True), unlabeled=unlabeled)
    lessons = len(fits[1].lessons.rows)
    assert counted == [(36 + 200, 36 + lessons if uses == "weights" else 36)]
    assert len(fits[1].labels) == (45 if uses == "weights" else 45 + lessons)
    again = pickle.loads(pickle.dumps(model))
    assert again.teacher_for == uses and np.array_equal(again.predict(unlabeled), model.predict(unlabeled))


def test_an_interrupted_fit_keeps_its_teachers_labels(files, fits, tmp_path, monkeypatch):
    command = ["fit", *flags(files, "train", "unlabeled"), "--method", "bon", "--teacher", "bon"]
    with monkeypatch.context() as patched:
        patched.setattr(teach, "_lessons", Mock(side_effect=KeyboardInterrupt))
        assert nbmlm(*command, "--out", tmp_path / "model").status == 130
    assert nbmlm(*command, "--out", tmp_path / "model").status == 0
    assert [bool(examples.lessons) for examples in fits] == [False, True]


@pytest.mark.parametrize("seed", range(5))
def test_the_surest_of_each_class_are_kept(seed):
    generator = np.random.default_rng(seed)
    probabilities = generator.dirichlet([3, 1, 0.5], 300)
    probabilities[:20] = 0  # the teacher had no time for these
    is_kept = np.isin(np.arange(300), teach.surest_of_each_class(probabilities, 0.7))
    assert not is_kept[:20].any()
    for label in range(3):
        own = (probabilities.argmax(axis=1) == label) & probabilities.any(axis=1)
        assert is_kept[own].sum() == np.ceil(0.7 * own.sum())
        assert probabilities[own & is_kept, label].min() > probabilities[own & ~is_kept, label].max()


def test_a_slow_part_reads_the_least_sure_texts_until_time_is_up():
    read = []

    def quick(documents):
        return DocumentRows("bon", documents.ids, np.array([[0, int(text) / 1000] for text in documents.texts]))

    def slow(documents):
        read.extend(map(int, documents.texts))
        time.sleep(0.01)
        return DocumentRows("sentence", documents.ids, np.tile([9.0, 0], (len(documents.ids), 1)))

    whole = Classifier(
        ["a", "b"], {"bon": quick, "sentence": slow}, np.zeros(2), referral=Referral(["sentence"], None, 1)
    )
    labels = teach.answers(whole, [str(number) for number in range(1000, 0, -1)], seconds=0, seed=1).argmax(axis=1)
    assert read == list(range(1, 251)) and labels.tolist() == [1] * 750 + [0] * 250


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """The flags of 60 labelled reviews and 260 unlabelled ones, and a file of a teacher's labels for 200 of those."""
    folder = tmp_path_factory.mktemp("sample")
    rows = sample_rows()
    train, unlabeled = write_csv(folder / "train.csv", rows[:60]), write_csv(folder / "rest.csv", rows[60:])
    predictions = [(row - 59, rows[row][1].upper()) for row in reversed(range(120, 320))]
    return ["--train", train, "--unlabeled", unlabeled], write_csv(folder / "labels.csv", predictions, ("id", "label"))


@pytest.mark.parametrize("uses", ["weights", "training", "weights,training"])
def test_a_directory_records_model_labels_and_uses_them_as_told(uses, sample, tiny_model, bpe, tmp_path):
    options = [
        "--teacher-labels",
        sample[1],
        "--teacher-for",
        uses,
        "--min-df",
        1,
        "--tokenizer",
        tiny_model("roberta"),
    ]
    result = nbmlm("preprocess", *sample[0], *options, "--destdir", tmp_path)
    assert result.status == 0 and "200 texts are model-labelled" in result.out, result
    data, rows = DataDirectory(tmp_path), sample_rows()
    records = list(data.documents("unlabeled"))
    assert [record.get("model_label") for record in records] == [None] * 60 + [label for _, label in rows[120:]]
    assert not any(record["label"] for record in records)
    assert [len(data.labelled(split)[1]) for split in ("train", "valid")] == [48, 12]
    assert len(data.labelled_for("training")[1]) == (248 if "training" in uses else 48)

    counted = [rows[int(record["id"]) - 1] for record in data.documents("train")]
    if "weights" in uses:
        counted += rows[120:]
    presence = np.zeros((len(counted), len(data.vocabulary)))
    for row, (text, _) in enumerate(counted):
        presence[row, bpe(text, add_special_tokens=False).input_ids] = 1
    occurs = presence.any(axis=0)
    peer = MultinomialNB(alpha=0.1).fit(presence[:, occurs], [label for _, label in counted])
    assert data.scores()[occurs] == pytest.approx(abs(np.diff(peer.feature_log_prob_, axis=0))[0], abs=1e-6)
    assert nbmlm("weights", tmp_path, "--out", tmp_path / "again.tsv").status == 0
    assert (tmp_path / "again.tsv").read_text() == (tmp_path / "nb_weights.tsv").read_text()


def test_fairseq_fine_tunes_on_a_teachers_labels_unless_told_not_to(sample, tiny_model, tmp_path):
    model, data = tiny_model("bert"), tmp_path / "data"
    assert nbmlm("preprocess", *sample[0], "--teacher", "bon", "--tokenizer", model, "--destdir", data).status == 0
    taught = DataDirectory(data).manifest.counts["taught"]
    command = ["fairseq-train", data, "--user-dir", PACKAGE, "--task", "nb_classify", "--arch", "hf_encoder"]
    command += ["--hf-model", model, "--optimizer", "adam", "--batch-size", 8, "--max-update", 1, "--no-save"]
    assert taught > 100 and f"train: {48 + taught} documents" in run(*command, "--num-workers", 0)
    assert "train: 48 documents" in run(*command, "--num-workers", 0, "--ignore-teacher")


def test_fit_hands_the_teachers_labels_to_its_stages(sample, tiny_model, fits, tmp_path):
    options = ["--method", "nb-mlm", "--encoder", tiny_model("bert"), "--teacher", "bon", "--minutes", 0.01]
    result = nbmlm("fit", *sample[0], *options, "--keep-stages", "--out", tmp_path / "model")
    assert result.status == 0, result.err
    data, student = DataDirectory(tmp_path / "model.stages/data"), fits[1]
    recorded = {row: one["model_label"] for row, one in enumerate(data.documents("unlabeled")) if "model_label" in one}
    labels = [student.classes[label] for label in student.lessons.labels]
    assert recorded == dict(zip(student.lessons.rows.tolist(), labels, strict=True))
    # One of the 48 train texts is longer than the tiny model's window, and is two passages.
    assert data.manifest.counts["documents"] == {"train": 49, "valid": 12, "test": 0, "unlabeled": 260}


def test_bad_input(files, sample, tmp_path):
    fit = ["fit", "--train", files["train"], "--method", "bon", "--out", tmp_path / "model"]
    assert "needs unlabelled texts" in refusal(*fit, "--teacher", "dv")
    assert "nothing to label" in refusal(*fit, "--teacher", "dv", "--unlabeled", files["test"], "--test", files["test"])
    fit += ["--unlabeled", files["unlabeled"]]
    assert "no method 'big'" in refusal(*fit, "--teacher", "big")
    assert "needs a teacher" in refusal(*fit, "--teacher-for", "weights")
    assert "cannot be 'masks'" in refusal(*fit, "--teacher", "dv", "--teacher-for", "masks")
    assert "changes only the methods cloze, dv, nb-mlm" in refusal(*fit, "--teacher", "dv", "--teacher-for", "weights")
    assert "one label a text" in refusal(*fit, "--teacher", "dv", "--multi-label")
    with pytest.raises(NbmlmError, match="Pass unlabeled="):
        TextClassifier("bon", teacher="dv").fit(*topics(30, 0))

    preprocess = ["preprocess", *sample[0], "--ngrams", 2, "--destdir", tmp_path / "data", "--teacher-labels"]
    assert "Leave one out" in refusal(*preprocess, sample[1], "--teacher", "dv")
    causes = {
        "--unlabeled lacks": [(999, "positive")],
        "twice": [(1, "positive")] * 2,
        "no class 'so-so'": [(1, "so-so")],
    }
    for cause, rows in causes.items():
        assert cause in refusal(*preprocess, write_csv(tmp_path / "bad.csv", rows, ("id", "label")))
    assert not list(tmp_path.glob("model*")) and not (tmp_path / "data").exists()
