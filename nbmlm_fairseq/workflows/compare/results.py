"""From the runs' predictions to the figures of report.json."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.corpus.ids import align
from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.evaluation.metrics import Scores, mcnemar, mean_and_deviation, mean_interval, median_run
from nbmlm_fairseq.evaluation.predictions import read_predictions
from nbmlm_fairseq.workflows.compare.jobs import Job
from nbmlm_fairseq.workflows.compare.plan import NONE, Plan, Variant

FORMAT_VERSION = 1
BASELINE = "uniform"


class Gold:
    def __init__(self, data: DataDirectory, split: str) -> None:
        assert data.manifest
        self._split, self._index = split, {name: i for i, name in enumerate(data.manifest.classes)}
        self._ids, labels = zip(*((record["id"], record["label"]) for record in data.documents(split)), strict=True)
        self.labels = np.array([self._index[label] for label in labels])

    def predicted(self, job: Job, step: int) -> np.ndarray:
        ids, labels = read_predictions(path := job.predictions(step, self._split))
        return np.array([self._index[label] for label in labels])[align(ids, str(path), self._ids, self._split)]

    def scores(self, job: Job, step: int) -> Scores:
        return Scores.of(self.labels, self.predicted(job, step), len(self._index))


def report(plan: Plan, jobs: Mapping[Variant, Mapping[int, Job]], searched: Mapping[Variant, float]) -> dict[str, Any]:
    manifest, protocol = plan.data.manifest, plan.protocol
    assert manifest
    golds = {"dev": Gold(plan.data, "valid")}
    golds |= {"test": Gold(plan.data, "test")} if manifest.counts["documents"]["test"] else {}
    schemes: dict[str, dict[str, Any]] = {
        variant.scheme: {
            "temperature": variant.temperature,
            "min_df": variant.min_df,
            "runs": [
                {"seed": seed, "folder": Path(job.folder).relative_to(plan.out).as_posix()}
                for seed, job in by_seed.items()
            ],
        }
        for variant, by_seed in jobs.items()
    }
    for split, gold in golds.items():
        for scheme, figures in _figures({variant.scheme: by_seed for variant, by_seed in jobs.items()}, gold).items():
            schemes[scheme][split] = figures
    adapting, finetuning = plan.adapting, plan.finetuning
    return {
        "format_version": FORMAT_VERSION,
        "encoder": protocol.encoder,
        "after": protocol.after,
        "classes": manifest.classes,
        "documents": manifest.counts["documents"],
        "also_in_train": manifest.counts["also_in_train"],
        "adapted_on": list(manifest.settings["adapt_on"]),
        "test_texts_seen": plan.test_texts_seen,
        "split": list(golds)[-1],
        "metric": protocol.metric,
        "adaptation": {
            "config": plan.config,
            "texts": manifest.counts["adapt"]["train"],
            "steps": plan.steps[-1],
            "batch": plan.batch,
            "window": adapting.task.tokens_per_sample,
            "rate": float(adapting.optimization.lr[0]),
        },
        "finetuning": {
            "epochs": finetuning.optimization.max_epoch,
            "window": min(finetuning.task.max_positions, plan.positions),
            "rate": float(finetuning.optimization.lr[0]),
        },
        "schemes": schemes,
        "search": [{**variant._asdict(), "dev": value} for variant, value in searched.items()],
    }


def _figures(jobs: Mapping[str, Mapping[int, Job]], gold: Gold) -> dict[str, dict[str, Any]]:
    figures: dict[str, dict[str, Any]] = {}
    right = {}
    for scheme, by_seed in jobs.items():
        runs = list(by_seed.values())
        by_step = {point.step: [gold.scores(job, point.step) for job in runs] for point in runs[0].points}
        last = by_step[max(by_step)]
        median = median_run(last)
        right[scheme] = gold.predicted(runs[median], max(by_step)) == gold.labels
        figures[scheme] = {
            "median_seed": list(by_seed)[median],
            "accuracy": last[median].accuracy,
            "error": 1 - last[median].accuracy,
            "macro_f1": last[median].macro_f1,
            "accuracy_interval": last[median].accuracy_interval(),
            "curve": [_point(step, [run.accuracy for run in scores]) for step, scores in by_step.items()],
        }
    if BASELINE in figures:
        goal, start = figures[BASELINE]["curve"][-1], figures[NONE]["curve"] if NONE in figures else []
        for scheme, own in figures.items():
            own["steps_to_uniform"] = steps_to_reach([*start, *own["curve"]], goal["mean"])
            if scheme != BASELINE:
                gaps = np.subtract(own["curve"][-1]["accuracies"], goal["accuracies"]).tolist()
                own["against_uniform"] = {
                    "mcnemar_p": mcnemar(right[scheme], right[BASELINE])[2],
                    "mean_gain": float(np.mean(gaps)),
                    "gain_interval": mean_interval(gaps),
                }
    return figures


def _point(step: int, accuracies: list[float]) -> dict[str, Any]:
    mean, deviation = mean_and_deviation(accuracies)
    return {"step": step, "mean": mean, "deviation": deviation, "accuracies": accuracies}


def steps_to_reach(curve: Sequence[Mapping[str, Any]], goal: float) -> int | None:
    """The first measured step whose mean accuracy is that high."""
    return next((point["step"] for point in curve if point["mean"] >= goal - 1e-12), None)
