import io
import json
from collections import Counter

import numpy as np
import pytest
from helpers import nbmlm, refusal, run, write_csv
from scipy.stats import binomtest
from sklearn import metrics

from nbmlm_fairseq.evaluation.predictions import PredictionWriter, read_predictions

GOLD = np.random.default_rng(0).choice(["a", "b", "c"], 300, p=[0.7, 0.25, 0.05])


@pytest.fixture
def gold(tmp_path):
    return write_csv(tmp_path / "gold.csv", [(f"text number {i}", label) for i, label in enumerate(GOLD)])


def noisy_run(folder, noise, seed):
    """Its rows are shuffled, and it sometimes predicts a class that the gold labels lack."""
    generator = np.random.default_rng(seed)
    labels = np.where(generator.random(300) < noise, generator.choice(["a", "b", "d"], 300), GOLD)
    rows = [(row + 1, labels[row]) for row in generator.permutation(300)]
    return write_csv(folder / f"run{seed}.csv", rows, ("id", "label")), labels


def test_figures_equal_scikit_learns_and_scipys(gold, tmp_path):
    path, labels = noisy_run(tmp_path, 0.4, 1)
    report = json.loads(nbmlm("evaluate", path, "--gold", gold, "--json").out)
    assert (report["n"], report["accuracy"]) == (300, metrics.accuracy_score(GOLD, labels))
    assert report["error"] == pytest.approx(metrics.zero_one_loss(GOLD, labels))
    assert report["macro_f1"] == pytest.approx(metrics.f1_score(GOLD, labels, average="macro"))
    assert report["confusion"] == metrics.confusion_matrix(GOLD, labels).tolist()
    expected = metrics.precision_recall_fscore_support(GOLD, labels, zero_division=0)
    np.testing.assert_allclose([list(row.values()) for row in report["classes"].values()], np.transpose(expected))
    for end, side in zip(report["accuracy_interval"], (-1, 1), strict=True):  # Wilson's ends are 1.96 errors away
        assert (end - report["accuracy"]) / np.sqrt(end * (1 - end) / 300) == pytest.approx(1.96 * side, abs=1e-3)


def test_several_runs_a_side(gold, tmp_path):
    ours = [noisy_run(tmp_path, noise, seed) for seed, noise in enumerate((0.5, 0.05, 0.2, 0.35))]
    theirs = [noisy_run(tmp_path, noise, seed) for seed, noise in enumerate((0.3, 0.6, 0.1), 10)]
    command = ["evaluate", *(path for path, _ in ours), "--gold", gold, "--against", *(path for path, _ in theirs)]
    report = json.loads(nbmlm(*command, "--json").out)
    accuracies = [np.mean(labels == GOLD) for _, labels in ours]
    assert (report["median_run"], report["against"]["median_run"]) == (str(ours[2][0]), str(theirs[0][0]))
    assert report["accuracy"] == accuracies[2] and report["mean"]["accuracy"] == pytest.approx(np.mean(accuracies))
    assert report["deviation"]["accuracy"] == pytest.approx(np.std(accuracies, ddof=1))
    (_, second_only), (first_only, _) = metrics.confusion_matrix(ours[2][1] == GOLD, theirs[0][1] == GOLD)
    assert report["mcnemar_p"] == pytest.approx(binomtest(first_only, first_only + second_only).pvalue)
    assert "McNemar's test" in nbmlm(*command).out
    same = nbmlm("evaluate", ours[0][0], "--gold", gold, "--against", ours[0][0], "--json")
    assert json.loads(same.out)["mcnemar_p"] == 1


@pytest.mark.parametrize(
    ("ids", "label", "message"),
    [
        (range(1, 300), "a", "run.csv lacks 1 ids"),
        (range(1, 302), "a", "gold.csv lacks 1 ids"),
        ([*range(1, 301), 7], "a", "'7' is repeated"),
        (range(1, 301), "z", "share none"),
        (range(1, 301), "", "line 2"),
    ],
)
def test_predictions_that_do_not_fit_are_refused(ids, label, message, gold, tmp_path):
    path = write_csv(tmp_path / "run.csv", [(id_, label) for id_ in ids], ("id", "label"))
    assert message in refusal("evaluate", path, "--gold", gold)


def test_cells_that_look_like_formulas_stay_text_and_come_back(tmp_path):
    ids, classes, text = ["=1+1", "-5", "'=x", "@a", "a,\nb"], ["-1", "+1", "=SUM(A1)", "'", "-"], io.StringIO()
    PredictionWriter(text, classes).write(ids, np.eye(5))
    assert [line.split(",")[:2] for line in text.getvalue().splitlines()[1:4]] == [
        ["'=1+1", "-1"],
        ["-5", "+1"],
        ["''=x", "'=SUM(A1)"],
    ]
    (tmp_path / "run.csv").write_text(text.getvalue())
    assert read_predictions(tmp_path / "run.csv") == (ids, classes)


@pytest.mark.parametrize(
    "content",
    [
        '"ID";"Label"\n1;a\n;;\n\n2;b\n',
        "label\tid\na\t1\nb\t2\n",
        'id,label,"p_a,b"\n1,a,0.5\n2,b,0.5\n',
        "id,label,Label\n1,a,x\n2,b,y\n",
    ],
)
def test_predictions_as_other_programs_write_them(content, tmp_path):
    (tmp_path / "run.csv").write_text(content)
    assert read_predictions(tmp_path / "run.csv") == (["1", "2"], ["a", "b"])


@pytest.mark.parametrize("row", ["2,b", "2,b,0.5,0.5", '2,"b,0.5'])
def test_a_row_of_predictions_that_is_not_whole_is_refused(row, gold, tmp_path):
    (tmp_path / "run.csv").write_text(f"id,label,p_a\n1,a,0.5\n\n{row}\n")
    assert "line 4: the row is not whole" in refusal("evaluate", tmp_path / "run.csv", "--gold", gold)


def test_labels_are_printed_under_an_ascii_locale(tmp_path):
    gold = write_csv(tmp_path / "gold.csv", [("a", "très bien"), ("b", "nul")])
    path = write_csv(tmp_path / "run.csv", [(1, "très bien"), (2, "nul")], ("id", "label"))
    assert "très bien" in run("nbmlm", "evaluate", path, "--gold", gold, PYTHONIOENCODING="ascii")


@pytest.mark.parametrize(
    ("header", "row"), [("id,label\n", "{id},{label}\n"), ("", "{id},{label}\n"), ("", "{label}\n")]
)
def test_gold_needs_no_texts(header, row, gold, tmp_path):
    path, _ = noisy_run(tmp_path, 0.3, 0)
    rows = "".join(row.format(id=number, label=label) for number, label in enumerate(GOLD, 1))
    (tmp_path / "bare.csv").write_text(header + rows)
    expected = nbmlm("evaluate", path, "--gold", gold).out
    assert "on 300 documents" in expected
    assert nbmlm("evaluate", path, "--gold", tmp_path / "bare.csv").out == expected


def test_a_class_under_two_names_is_pointed_out(gold, tmp_path):
    path = write_csv(tmp_path / "run.csv", enumerate(np.where(GOLD == "b", "bee", GOLD), 1), ("id", "label"))
    assert "has the label 'bee'" in nbmlm("evaluate", path, "--gold", gold).err


def test_ids_from_a_column_of_numbers_are_not_taken_for_row_numbers(tmp_path):
    rows = [(3, "good", "pos"), (1, "bad", "neg"), (2, "dull", "neg")]
    gold = write_csv(tmp_path / "gold.csv", rows, ("ticket", "text", "label"))
    by_ticket = write_csv(tmp_path / "a.csv", [(3, "pos"), (1, "neg"), (2, "neg")], ("id", "label"))
    by_row = write_csv(tmp_path / "b.csv", [(2, "neg"), (1, "pos"), (3, "neg")], ("id", "label"))
    for predictions in (by_ticket, by_row):
        assert json.loads(nbmlm("evaluate", predictions, "--gold", gold, "--json").out)["accuracy"] == 1


def test_the_changes_against_an_earlier_run(gold, tmp_path):
    (new, after), (old, before) = noisy_run(tmp_path, 0.2, 1), noisy_run(tmp_path, 0.4, 2)
    command = ["evaluate", new, "--gold", gold, "--against", old]
    report = json.loads(nbmlm(*command, "--json", "--changes", tmp_path / "changes.csv").out)
    gains = metrics.f1_score(GOLD, after, average=None) - metrics.f1_score(GOLD, before, average=None)
    assert [change["f1"] for change in report["class_changes"].values()] == pytest.approx(gains)
    assert report["class_changes"]["b"]["broken"] == np.sum((GOLD == "b") & (before == "b") & (after != "b"))
    assert f"{100 * gains[0]:+.2f}" in nbmlm(*command).out

    verdicts = np.select([after == GOLD, before == GOLD], ["fixed", "broken"], "still wrong")
    assert (tmp_path / "changes.csv").read_text().splitlines()[1:] == [
        f"{row + 1},{GOLD[row]},{before[row]},{after[row]},{verdicts[row]},text number {row}"
        for row in np.flatnonzero(before != after)
    ]
    assert "--overwrite" in refusal(*command, "--changes", tmp_path / "changes.csv")
    assert "is being scored" in refusal(*command, "--changes", old, "--overwrite")
    assert "--against" in refusal(*command[:-2], "--changes", tmp_path / "other.csv")


def test_documents_that_are_out_of_scope_are_counted_apart(tmp_path):
    gold = write_csv(tmp_path / "gold.csv", [("one", "a"), ("two", "b"), ("=three", "other")])
    new = write_csv(tmp_path / "new.csv", [(1, "a", 0.9), (2, "b", 0.5), (3, "", 0.01)], ("id", "label", "in_scope"))
    old = write_csv(tmp_path / "old.csv", [(1, "a"), (2, "b"), (3, "b")], ("id", "label"))
    command = ["evaluate", new, "--gold", gold, "--against", old, "--changes", tmp_path / "changes.csv", "--json"]
    report = json.loads(nbmlm(*command).out)
    assert (report["n"], report["accuracy"], report["left_open"]) == (2, 1, {"a": 0, "b": 0, "other": 1})
    assert (tmp_path / "changes.csv").read_text().splitlines()[1:] == ["3,other,b,,still wrong,'=three"]
    assert "left open" in nbmlm("evaluate", new, "--gold", gold).out


def test_a_matrix_that_is_too_wide_gives_way_to_the_commonest_confusions(gold, tmp_path, monkeypatch):
    path, labels = noisy_run(tmp_path, 0.4, 1)
    monkeypatch.setenv("COLUMNS", "80")
    assert "gold in rows" in nbmlm("evaluate", path, "--gold", gold).out
    monkeypatch.setenv("COLUMNS", "12")
    rows = nbmlm("evaluate", path, "--gold", gold).out.partition("taken for  documents\n")[2].splitlines()
    pairs = Counter((truth, label) for truth, label in zip(GOLD, labels, strict=True) if truth != label)
    assert {(truth, label): int(count) for truth, label, count in map(str.split, rows)} == pairs
    assert [int(row.split()[2]) for row in rows] == sorted(pairs.values(), reverse=True)
