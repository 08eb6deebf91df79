"""``compare`` with a teacher and with schemes of a user's own, and the verdict of its report."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import nbmlm, refusal, sample_rows, write_csv
from matplotlib.container import ErrorbarContainer

from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.evaluation.predictions import PredictionWriter
from nbmlm_fairseq.experiments.compare.jobs import Job
from nbmlm_fairseq.reports import plots


@pytest.fixture(scope="module")
def command(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("arms")
    rows = sample_rows()
    splits = {"train": rows[:60], "test": rows[60:160], "unlabeled": rows[160:]}
    data = [word for name, own in splits.items() for word in (f"--{name}", write_csv(folder / f"{name}.csv", own))]
    return ["compare", *data, "--encoder", tiny_model("bert"), "--steps", 2, "--checkpoints", 1]


@pytest.fixture
def staged(command, tmp_path, monkeypatch):
    """Runs compare with jobs that get as many test documents wrong as ``wrong(folder's name, seed)`` says."""
    jobs = []

    def compare(wrong, *options):
        def predict(job, *_):
            jobs.append(job)
            data = DataDirectory(job.data)
            name = Path(job.folder).name
            Path(job.folder).mkdir(parents=True)
            for split in ("test", "valid"):
                _, labels = data.labelled(split)
                labels[: wrong(name, int(re.search(r"seed(\d)", name)[1]))] ^= 1
                with open(job.predictions(job.points[-1].step, split), "w") as file:
                    ids = [record["id"] for record in data.documents(split)]
                    PredictionWriter(file, data.manifest.classes).write(ids, np.eye(2)[labels])

        monkeypatch.setattr(Job, "run", predict)
        result = nbmlm(*command, *options, "--out", tmp_path / "out")
        assert result.status == 0, result.err
        return json.loads((tmp_path / "out/report.json").read_text()), result.out, jobs

    return compare


def test_real_runs_with_a_teacher_and_an_own_function(command, tmp_path, monkeypatch):
    (tmp_path / "my_idea.py").write_text("def score(ids): return ids % 3")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    options = ["--masking", "my_idea:score", "--teacher", "bon", "--finetune", "optimization.max_epoch=1", "--seeds", 1]
    result = nbmlm(*command, *options, "--out", "out")
    assert result.status == 0 and result.err.count("\n$ fairseq-hydra-train") == 3, result.err
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert list(report["schemes"]) == ["my_idea:score", "my_idea:score+teacher-training"]
    logs = [
        (tmp_path / "out" / arm["runs"][0]["folder"] / "step2.log").read_text() for arm in report["schemes"].values()
    ]
    documents = [int(re.search(r"train: (\d+) documents", log)[1]) for log in logs]
    assert documents == [48, 48 + report["teacher"]["model_labelled"]]


def test_the_teachers_two_effects_are_kept_apart(staged, tmp_path):
    def wrong(name, seed):
        return 40 + seed - 2 * ("nb" in name) - 5 * ("teacher-weights" in name) - 20 * ("teacher-training" in name)

    report, printed, jobs = staged(wrong, "--teacher", "bon", "--masking", "uniform,nb", "--seeds", 2)
    figures = {arm: scheme["test"] for arm, scheme in report["schemes"].items()}
    effects = figures["nb+teacher-weights+teacher-training"]["teachers_effect"]
    assert len(figures) == 6
    assert (effects["weights"]["mean_gain"], effects["training"]["mean_gain"]) == pytest.approx((0.05, 0.2))
    assert figures["nb+teacher-training"]["against_uniform"]["mean_gain"] == pytest.approx(0.02)
    assert "nb masking with the teacher's weights leads nb masking" in printed.splitlines()[0]
    assert "What the teacher adds" in (tmp_path / "out/report.html").read_text()

    data = DataDirectory(tmp_path / "out/data")
    for job in jobs:
        has_teachers_labels = "teacher-training" in job.folder
        assert (job.adapt is None) == has_teachers_labels == ("task.ignore_teacher=True" not in job.points[0].finetune)
        for table in (word for word in job.adapt or () if word.startswith("task.nb_weights=")):
            is_the_teachers = np.array_equal(data.scores(table.partition("=")[2].strip("'")), data.scores())
            assert is_the_teachers == ("teacher-weights" in job.folder)


def test_an_edited_table_is_run_again(staged, command, tmp_path):
    table = tmp_path / "words.tsv"
    for words, runs in (("film", 2), ("film", 2), ("dull", 3)):
        table.write_text(f"token\n{words}\n")
        _, _, jobs = staged(lambda *_: 0, "--masking", f"uniform,{table}", "--seeds", 1)
        assert len(jobs) == runs
    assert "no such file" in refusal(*command, "--masking", "missing.tsv", "--out", tmp_path / "other")
    options = ["--teacher", "bon", "--teacher-for", "weights", "--masking", "uniform"]
    assert "Add nb" in refusal(*command, *options, "--out", tmp_path / "other")


@pytest.mark.parametrize(
    ("leads", "verdict"),
    [
        ((20, 21, 22), "There is a clear winner: nb masking leads uniform masking, the next best, by 21.00 points"),
        ((-20, -21, -22), "There is a clear winner: uniform masking leads nb masking"),
        ((4, 4, 5), "There is a likely winner"),
        ((20, -15, 10), "may be luck of the seeds"),
        ((20, 20), "2 seeds that gave the same lead cannot show"),
        ((20,), "one seed cannot show"),
        ((0, 0), "No scheme won"),
    ],
)
def test_the_verdict(leads, verdict, staged, tmp_path):
    def wrong(name, seed):
        return 30 + seed - (leads[seed - 1] if name.startswith("nb") else 0)

    report, printed, _ = staged(wrong, "--masking", "uniform,nb", "--seeds", len(leads))
    assert verdict in printed.splitlines()[0] and verdict in (tmp_path / "out/report.html").read_text()
    assert (report["schemes"]["nb"]["test"]["against_uniform"]["gain_interval"] is None) == (len(set(leads)) == 1)


def test_a_lone_point_shows_its_deviation_and_own_schemes_differ_in_colour():
    curves = {name: [{"step": 5, "mean": 0.7, "deviation": 0.02}] for name in ("a.tsv", "b.tsv")}
    (axes,) = plots.step_curves({"test": curves}).axes
    bars = [one.lines[2][0] for one in axes.containers if isinstance(one, ErrorbarContainer)]
    assert [bar.get_segments()[0][:, 1].tolist() for bar in bars] == [pytest.approx([68, 72])] * 2
    assert len({tuple(bar.get_color()[0]) for bar in bars}) == 2
