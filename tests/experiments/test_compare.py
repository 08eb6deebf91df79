import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from helpers import SAMPLE, nbmlm, refusal, sample_rows, write_csv
from scipy import stats

from nbmlm_fairseq.checkpoints.checkpoint import Checkpoint
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.evaluation.predictions import PredictionWriter
from nbmlm_fairseq.experiments.compare.jobs import Job

NAMES = {"positive": "=1+1 <script>", "negative": "$a_{b$"}


@pytest.fixture(scope="module")
def command(roberta_checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare")
    rows = [(text, NAMES[label]) for text, label in sample_rows()]
    data = ["--train", write_csv(folder / "train.csv", rows[80:]), "--test", write_csv(folder / "test.csv", rows[:80])]
    return ["compare", *data, "--encoder", roberta_checkpoint, "--steps", 4, "--checkpoints", 2]


def test_the_runs_are_real_and_are_not_repeated(command, tmp_path):
    out, small = (
        tmp_path / "my runs, 1",
        ["--finetune", "optimization.max_epoch=2", "--finetune", "optimization.lr=[3e-3]"],
    )
    command = [*command, *small, "--masking", "none,nb", "--seeds", 1, "--out", out]
    first = nbmlm(*command, "--jobs", 2)
    assert first.status == 0 and first.err.count("\n$ fairseq-hydra-train") == 4, first.err
    report = json.loads((out / "report.json").read_text())
    for name, scheme in report["schemes"].items():
        for point in scheme["test"]["curve"]:
            file = out / scheme["runs"][0]["folder"] / f"step{point['step']}.test.csv"
            assert json.loads(nbmlm("evaluate", file, "--gold", command[4], "--json").out)["accuracy"] == point["mean"]
        last = scheme["dev"]["curve"][-1]
        logged = re.findall(r"best_accuracy ([\d.]+)", file.with_name(f"step{last['step']}.log").read_text())
        assert 100 * last["mean"] == pytest.approx(float(logged[-1]), abs=0.01), name
    assert [point["step"] for point in report["schemes"]["nb"]["test"]["curve"]] == [2, 4]
    (left := file.parent / "step4").mkdir()  # as by a job that was killed before it could tidy
    again = nbmlm(*command)
    assert not left.exists()
    assert again.out == first.out and "fairseq-hydra-train" not in again.err
    assert "other data or settings" in refusal(*command, "--steps", 5)


def test_pmi_and_frequency_masking_run(command, tmp_path):
    options = ["--masking", "pmi,frequency", "--seeds", 1, "--checkpoints", 1, "--adapt", "task.pmi_min_df=3"]
    result = nbmlm(*command, *options, "--finetune", "optimization.max_epoch=1", "--out", tmp_path)
    assert result.status == 0, result.err
    report = json.loads((tmp_path / "report.json").read_text())
    assert list(report["most_masked"]) == ["uniform", "pmi, T = 0.1", "frequency, T = 3.5"]
    models = {
        name: Checkpoint(tmp_path / scheme["runs"][0]["folder"] / "adapt/checkpoint_last.pt")
        for name, scheme in report["schemes"].items()
    }
    tasks = {name: model.state["cfg"]["task"] for name, model in models.items()}
    assert [(task["masking"], task["nb_temperature"]) for task in tasks.values()] == [("pmi", 0.1), ("frequency", 3.5)]
    assert tasks["pmi"]["pmi_min_df"] == report["schemes"]["pmi"]["min_df"] == 3
    pmi, frequency = (model.weights for model in models.values())
    assert any((pmi[name] != frequency[name]).any() for name in pmi)


def test_the_statistics_and_the_page_from_known_predictions(command, tmp_path, monkeypatch):
    """Each job writes predictions of a chosen quality, in reverse order. The search must go by dev, not test."""
    from nbmlm_fairseq.datadir.directory import DataDirectory

    def wrong(name, seed, step, split):
        by_run = {
            "none": 30,
            "uniform": 28 - step,
            "nb-T0.1-m3": 12 - step,
            "nb-T0.8-m3": 20 if split == "valid" else 0,
        }
        return by_run[name] + seed**2 * (1 + (name == "uniform"))

    def predict(job, *_):
        data, (name, seed) = DataDirectory(job.data), job.folder.rpartition("/")[2].split("-seed")
        for point in job.points:
            for split in ("valid", "test"):
                records, classes = list(data.documents(split)), data.manifest.classes
                labels = np.array([classes.index(record["label"]) for record in records])
                labels[: wrong(name, int(seed), point.step, split)] ^= 1
                job.predictions(point.step, split).parent.mkdir(parents=True, exist_ok=True)
                with open(job.predictions(point.step, split), "w") as file:
                    PredictionWriter(file, classes).write([r["id"] for r in records][::-1], np.eye(2)[labels[::-1]])

    monkeypatch.setattr(Job, "run", predict)
    result = nbmlm(*command, "--temperature", "0.8,0.1", "--min-df", 3, "--out", tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    nb, uniform = (report["schemes"][name]["test"] for name in ("nb", "uniform"))
    assert report["schemes"]["nb"]["temperature"] == 0.1 and len(report["search"]) == 2
    assert (nb["median_seed"], nb["error"], uniform["error"]) == (2, pytest.approx(12 / 80), pytest.approx(32 / 80))
    assert nb["against_uniform"]["mcnemar_p"] == pytest.approx(stats.binomtest(0, 20).pvalue)
    paired = stats.ttest_rel(nb["curve"][-1]["accuracies"], uniform["curve"][-1]["accuracies"])
    assert nb["against_uniform"]["gain_interval"] == pytest.approx(list(paired.confidence_interval()))
    assert (nb["steps_to_uniform"], uniform["steps_to_uniform"]) == (2, 4) and "15.00**" in result.out

    tags, text = [], []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = (lambda *tag: tags.append(tag)), text.append
    parser.feed((tmp_path / "report.html").read_text())
    assert not {"script", "link", "a"} & {name for name, _ in tags} and NAMES["positive"] in "".join(text)
    assert [dict(attributes)["src"][:5] for name, attributes in tags if name == "img"] == ["data:"] * 2


class Planned(Exception):
    pass


@pytest.fixture
def planned(command, tmp_path, monkeypatch):
    """Runs compare up to its first run, and returns the overrides of that run's two commands, by key."""

    def stop(job, *_):
        raise Planned(job)

    def plan(*options):
        without_steps = command[: command.index("--steps")]
        with pytest.raises(Planned) as stopped:
            nbmlm(*without_steps, "--masking", "nb", *options, "--out", tmp_path / "out", "--overwrite")
        job = stopped.value.args[0]
        return [dict(word.split("=", 1) for word in words[5:]) for words in (job.adapt, job.points[0].finetune)]

    monkeypatch.setattr(Job, "run", stop)
    return plan


@pytest.mark.parametrize(
    ("options", "temperature"),
    [
        ("", "0.8"),
        ("--adapt-on train,test", "0.4"),
        ("--steps 4", "0.4"),
        ("--config tapt", "0.4"),
        ("--adapt task.default_temperatures='nb=0.3'", "0.3"),
        ("--temperature 0.125", "0.125"),
    ],
)
def test_the_default_temperature_is_that_of_fit(options, temperature, planned):
    adapt, _ = planned(*options.split())
    assert adapt["task.nb_temperature"] == temperature


def test_a_users_table_is_used_and_checked(planned, roberta_data, bert_data, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(roberta_data / "nb_weights.tsv", "mine.tsv")
    adapt, _ = planned("--adapt", "task.nb_weights=mine.tsv")
    assert adapt["task.nb_weights"] == str(tmp_path / "mine.tsv")

    shutil.copy(bert_data / "nb_weights.tsv", "mine.tsv")
    options = ["--adapt", "task.nb_weights=mine.tsv", "--out", "other"]
    assert "another dictionary" in refusal(*command, *options)
    assert "would undo" in refusal(*command, *options, "--min-df", 3)


def test_overrides_go_over_the_fitted_settings(planned):
    adapt, _ = planned("--masking", "pmi", "--adapt", "task.pmi_min_df=4", "--adapt", "task.shared_batch=0")
    assert (adapt["task.pmi_min_df"], adapt["task.shared_batch"]) == ("4", "0")

    updates_an_epoch = int(adapt["optimization.max_update"]) // 20
    adapt, finetune = planned("--adapt", "+length=yelp_short", "--finetune", "+length=yelp_finetune")
    assert int(adapt["optimization.max_update"]) == 6 * updates_an_epoch
    assert "optimization.max_epoch" not in finetune  # or it would go over the file's

    adapt, _ = planned("--config", "dapt", "--adapt", "optimization.max_epoch=3")
    assert adapt["optimization.max_update"] == "3"  # all texts fit in one of the paper's batches


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--masking nb,best", "no masking scheme 'best'"),
        ("--adapt fast", "no Hydra override"),
        ("--adapt common.seed=3", "compare sets common.seed"),
        ("--adapt task.snapshots=3", "Use --checkpoints"),
        ("--finetune model.hf_model=other", "Use --encoder"),
        ("--adapt optimization.max_epoch=3", "both say how long"),
        ("--adapt task.nb_weights=absent.tsv", "absent.tsv: no such file"),
        ("--masking pmi --min-df 3 --adapt task.pmi_min_df=4", "would undo --adapt task.pmi_min_df"),
        ("--adapt +length=forever", "imdb_short"),
        ("--adapt task.mask_stdev=0", "needs a plus before it: +task.mask_stdev=0"),
        ("--finetune length=yelp_finetune", "needs a plus before it"),
        ("--adapt +task.pmi_mindf=3", "Did you mean task.pmi_min_df?"),
        ("--finetune optimization.max_epochs=3", "Did you mean optimization.max_epoch?"),
        ("--adapt tusk.mask_prob=0.2", "no group 'tusk'"),
        ("--adapt fast=1", "no group 'fast'"),
        ("--masking pmi --adapt +task.pmi_min_df=abc", "--adapt +task.pmi_min_df=abc: Value 'abc'"),
        ("--finetune optimization.lr=0.1", "--finetune optimization.lr=0.1: "),
        ("--adapt optimizer.adam_betas=(0.9,0.98)", "single quotes"),
        ("--after absent", "no finished experiment"),
        ("--sbatch=--time=1", "goes with --slurm"),
    ],
)
def test_refusals(options, message, command, tmp_path):
    assert message in refusal(*command, *options.split(), "--out", tmp_path / "out")


def test_a_plus_is_kept_only_where_hydra_needs_it(planned):
    overrides = ["+task.mask_prob=0.2", "+common.log_interval=3", "+task.mask_stdev=0", "+model.activation_dropout=0.1"]
    adapt, _ = planned(*(f"--adapt={override}" for override in overrides))
    assert {"task.mask_prob", "common.log_interval", "+task.mask_stdev", "+model.activation_dropout"} <= set(adapt)


@pytest.mark.parametrize("work", ["runs/nb/adapt/checkpoint_last.pt", "runs/nb/adapt.done", "slurm/1/queued", None])
def test_an_out_is_reused_only_if_no_work_would_be_lost(work, command, tmp_path, monkeypatch):
    def fail(job, *_):
        Path(job.folder).mkdir(parents=True)
        Path(job.folder, "adapt.log").write_text("a mistake")
        raise NbmlmError("The stage adapt failed")

    monkeypatch.setattr(Job, "run", fail)
    command = [*command, "--masking", "uniform", "--out", tmp_path]
    assert "stage adapt failed" in refusal(*command)
    if work:
        (tmp_path / work).parent.mkdir(parents=True)
        (tmp_path / work).touch()
    assert ("other data or settings" if work else "stage adapt failed") in refusal(*command, "--steps", 5)


def test_a_folder_of_the_users_is_never_replaced(command, tmp_path):
    (tmp_path / "thesis.tex").touch()
    assert "in the way" in refusal(*command, "--out", tmp_path, "--overwrite")
    assert "lies inside" in refusal(*command, "--out", SAMPLE.parent, "--unlabeled", SAMPLE)
