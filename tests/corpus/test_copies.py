"""No score is flattered: near-copies and groups stay on one side of a split, and seen test texts are called seen."""

import json
from functools import partial
from zlib import crc32

import numpy as np
import pytest
from helpers import nbmlm, refusal, topics, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st

from nbmlm_fairseq import NbmlmError, TextClassifier
from nbmlm_fairseq.corpus.draws import draw_dev, draw_folds, families_of, with_a_copy_in_train
from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.tokens import copies
from nbmlm_fairseq.tokens.words import WordIndexer

SIGNATURE = " ".join(f"legal{number}" for number in range(80))


def with_header(name, text):
    number = crc32(f"{name} {text}".encode())
    return f"Ticket {number} from {name} on 2024-{number % 12}-{number % 28}: {text}"


WAYS_TO_COPY = {
    "spaces and case": ("{}  ", str.upper),
    "greetings": ("Hi, {}", "RE: {} Thanks"),
    "a signature": ("{} -- " + SIGNATURE, "{}!"),
    "a ticket's header": (partial(with_header, "Ann"), partial(with_header, "Robert")),
    "a changed word": (lambda text: text.replace(text.split()[9], "typo", 1), "{}"),
}


def originals(texts):
    indexer = WordIndexer()
    return copies.originals(indexer.encode(texts), indexer.words).tolist()


def with_copies(texts, way):
    changes = [change.format if isinstance(change, str) else change for change in WAYS_TO_COPY[way]]
    return [*texts, *(change(text) for change in changes for text in texts)]


def noisy(count, seed=0):
    """Return texts of which a third have a random label, which only a model that has seen a copy can know."""
    texts, labels = topics(count, seed)
    generator = np.random.default_rng(seed)
    return texts, np.where(generator.random(count) < 1 / 3, generator.integers(3, size=count), labels).tolist()


def about(model):
    return json.loads((model / "model.json").read_text())["about"]


@pytest.mark.parametrize("way", WAYS_TO_COPY)
def test_each_copy_finds_its_original(way, monkeypatch):
    monkeypatch.setattr(copies, "CHUNK_IDS", 1000)  # so that the phrases come in several pieces
    assert originals(with_copies(topics(200, 0)[0], way)) == list(range(200)) * 3


@pytest.mark.parametrize("count", [10, 300])
@pytest.mark.parametrize("signatures", [1, 5, 100])
def test_a_shared_signature_makes_no_copy(count, signatures):
    messages = [" ".join(text.split()[:6]) for text in topics(count, 0)[0]]
    texts = [f"{text} {SIGNATURE.replace('legal', f'firm{row % signatures}x')}" for row, text in enumerate(messages)]
    assert originals(texts) == list(range(count))


def test_a_template_makes_no_copy():
    texts = [f"Dear team, I would like to know when order {row} of item{row % 7} will arrive here" for row in range(99)]
    assert originals(texts) == list(range(99))


@pytest.mark.parametrize("way", ["spaces and case", "greetings"])
def test_copies_do_not_raise_the_dev_score(way, said):
    texts, labels = noisy(600)
    alone = TextClassifier("bon").fit(texts, labels).dev_scores_["bon"]["accuracy"]
    copied = TextClassifier("bon").fit(with_copies(texts, way), labels * 3).dev_scores_["bon"]["accuracy"]
    assert copied == pytest.approx(alone, abs=0.03) and alone < 0.8
    assert "1,200 labelled texts are copies or near-copies" in said.text


def test_dev_texts_that_are_in_train_change_nothing(said):
    texts, labels = noisy(400)
    train = (texts[::2], labels[::2])
    clean = TextClassifier("bon").fit(*train, valid=(texts[1::2], labels[1::2]))
    leaked = TextClassifier("bon").fit(*train, valid=([f"{text.upper()} " for text in texts], labels))
    assert leaked.dev_scores_ == clean.dev_scores_ and "200 of the 400 dev texts" in said.text
    np.testing.assert_array_equal(leaked.predict_proba(texts), clean.predict_proba(texts))
    assert TextClassifier("bon").fit(*train, valid=train).dev_scores_ == TextClassifier("bon").fit(*train).dev_scores_


def test_a_toy_set_is_fitted_and_its_score_is_called_what_it_is(tmp_path):
    train = write_csv(tmp_path / "toy.csv", [("good", "pos"), ("bad", "neg")] * 10)
    assert (
        "over copies of the training texts"
        in nbmlm("fit", "--train", train, "--method", "bon", "--out", tmp_path / "m").out
    )
    assert TextClassifier.load(tmp_path / "m").predict(["bad", "good"]).tolist() == ["neg", "pos"]


def tickets():
    """Return rows in which the label goes with the customer, who signs each text. A new customer's cannot be known."""
    generator = np.random.default_rng(0)
    label_of = generator.integers(2, size=60)
    customers = generator.integers(60, size=600)
    return [
        (f"{text} customer{one}", label_of[one], one) for text, one in zip(topics(600, 0)[0], customers, strict=True)
    ]


def test_a_group_stays_in_one_fold(tmp_path):
    texts, labels, customers = zip(*tickets(), strict=True)
    assert TextClassifier("bon").fit(texts, labels).dev_scores_["bon"]["accuracy"] > 0.9
    grouped = TextClassifier("bon").fit(texts, labels, groups=customers).dev_scores_["bon"]
    assert grouped["accuracy"] < 0.65 and grouped["n"] == 600

    train = write_csv(tmp_path / "train.csv", tickets(), ("text", "label", "customer"))
    command = ["fit", "--train", train, "--method", "bon", "--group-column"]
    assert nbmlm(*command, "customer", "--out", tmp_path / "model").status == 0
    assert about(tmp_path / "model")["dev"]["bon"] == grouped
    with pytest.raises(NbmlmError, match="No group can be held out"):
        TextClassifier("bon").fit(texts, labels, groups=labels)
    with pytest.raises(NbmlmError, match="groups has the shape"):
        TextClassifier("bon").fit(texts, labels, groups=customers[1:])
    assert "nobody" in refusal(*command, "nobody", "--out", tmp_path / "other")


def test_a_reply_that_every_group_has_joins_none_and_is_not_scored():
    thanks = [("Thanks!", 0, customer) for customer in range(60)]
    texts, labels, customers = zip(*tickets(), *thanks, strict=True)
    scores = TextClassifier("bon").fit(texts, labels, groups=customers).dev_scores_["bon"]
    assert scores["n"] == 600 and scores["accuracy"] < 0.65


def test_a_few_groups_with_many_labels_are_all_scored():
    marks = np.random.default_rng(0).random((320, 15)) < 0.2
    fitted = TextClassifier("bon").fit(topics(320, 0)[0], marks, groups=np.arange(320) % 8)
    assert fitted.dev_scores_["bon"]["n"] == 320


def test_given_dev_texts_of_a_group_in_train_are_left_out_however_it_is_spelled(tmp_path):
    rows = [(text, label, f"ann{customer}@x.org") for text, label, customer in tickets()]
    train = [row for row in rows[::2] if row[2] < "ann4"]
    valid = [(text, label, customer.upper()) for text, label, customer in rows[1::2]]
    header = ("text", "label", "customer")
    files = [
        "--train",
        write_csv(tmp_path / "a.csv", train, header),
        "--valid",
        write_csv(tmp_path / "b.csv", valid, header),
    ]
    assert nbmlm("fit", *files, "--group-column", "customer", "--method", "bon", "--out", tmp_path / "m").status == 0
    known = {customer.upper() for _, _, customer in train}
    assert about(tmp_path / "m")["dev"]["bon"]["n"] == sum(customer not in known for _, _, customer in valid) < 200


def test_preprocess_draws_groups_and_copies_whole(tmp_path):
    rows = tickets()
    rows += [(f"Hi, {text}", label, "") for text, label, _ in rows[:100]]
    train = write_csv(tmp_path / "train.csv", rows, ("text", "label", "customer"))
    options = ["--group-column", "customer", "--ngrams", 1, "--destdir", tmp_path / "data"]
    assert nbmlm("preprocess", "--train", train, *options).status == 0
    data = DataDirectory(tmp_path / "data")
    train_side, dev_side = (
        [(int(one["id"]) - 1) % 600 for one in data.documents(split)] for split in ("train", "valid")
    )
    assert 100 < len(dev_side) < 180
    assert not {rows[row][2] for row in train_side} & {rows[row][2] for row in dev_side}


def test_preprocess_leaves_out_dev_texts_that_are_in_train(tmp_path):
    rows = list(zip(*noisy(100), strict=True))
    files = ["--train", write_csv(tmp_path / "a.csv", rows[::2]), "--valid", write_csv(tmp_path / "b.csv", rows)]
    assert nbmlm("preprocess", *files, "--ngrams", 1, "--destdir", tmp_path / "data").status == 0
    data = DataDirectory(tmp_path / "data")
    assert [(one["id"], one["item"]) for one in data.labelled_documents("valid")] == [
        (str(2 * n + 2), n) for n in range(50)
    ]
    items, labels = data.labelled("valid")
    assert len(items) == 50 and labels.tolist() == [label for _, label in rows[1::2]]


@settings(max_examples=60)
@given(st.integers(0, 10_000), st.integers(2, 40))
def test_no_draw_parts_a_family_or_takes_a_class_from_train(seed, group_count):
    generator = np.random.default_rng(seed)
    labels = np.append(np.arange(6), generator.geometric(0.5, 74).clip(max=6) - 1)
    first_rows = np.where(generator.random(80) < 0.1, generator.integers(10, size=80), np.arange(80))
    first_rows[:10] = np.arange(10)
    groups = generator.integers(-1, group_count, size=80)
    families = families_of(first_rows, groups)
    folds = draw_folds(labels, families, 5, seed)
    for is_held in [draw_dev(labels, families, seed), *(folds == number for number in range(5))]:
        assert set(labels[~is_held]) == set(range(6))
        assert (is_held == is_held[first_rows])[groups == -1].all()
        is_scored = is_held & ~with_a_copy_in_train(is_held, first_rows)
        assert not set(first_rows[is_scored]) & set(first_rows[~is_held])
        assert set(groups[is_held]) & set(groups[~is_held]) <= {-1}


@pytest.mark.parametrize(
    ("method", "in_train", "in_unlabeled", "options", "words"),
    [
        ("dv", 0, 0, [], "never seen"),
        ("dv", 0, 7, [], "near-copy of 7 of them"),
        ("dv", 3, 7, [], "near-copy of 7 of them"),
        ("bon", 0, 7, [], "never seen"),  # which does not learn from unlabelled texts
        ("bon", 3, 0, [], "near-copy of 3 of them"),
        ("dv", 0, 0, ["--adapt-on", "train,test"], "trained on, without labels"),
    ],
)
def test_the_summary_and_the_report_say_whether_test_texts_were_seen(
    method, in_train, in_unlabeled, options, words, tmp_path
):
    test, train, more = (list(zip(*noisy(40, seed), strict=True)) for seed in range(3))
    copied = [(f"{text.upper()} ", label) for text, label in test]
    files = {"train": train + copied[:in_train], "test": test, "unlabeled": more + copied[:in_unlabeled]}
    data = [word for name, rows in files.items() for word in (f"--{name}", write_csv(tmp_path / f"{name}.csv", rows))]
    outputs = ["--out", tmp_path / "model", "--report", tmp_path / "report"]
    assert words in nbmlm("fit", *data, *options, "--method", method, "--epochs", 1, *outputs).out
    assert words in (tmp_path / "report/report.html").read_text()
    assert about(tmp_path / "model")["test_texts_seen"] == (words != "never seen")
    if method == "dv":
        assert words in nbmlm("preprocess", *data, *options, "--ngrams", 1, "--destdir", tmp_path / "data").out
