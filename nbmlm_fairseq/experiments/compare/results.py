"""Turns the runs' predictions into the figures of report.json."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.corpus.ids import align
from nbmlm_fairseq.evaluation.metrics import Scores, mcnemar, mean_and_deviation, mean_interval, median_run
from nbmlm_fairseq.evaluation.predictions import read_predictions
from nbmlm_fairseq.experiments.compare.jobs import Job
from nbmlm_fairseq.experiments.compare.plan import Plan
from nbmlm_fairseq.experiments.compare.settings import NO_ADAPTATION, Variant
from nbmlm_fairseq.masking.logits import PositionLogits
from nbmlm_fairseq.masking.masker import MaskRates
from nbmlm_fairseq.masking.schemes import UNIFORM, PositionScores
from nbmlm_fairseq.masking.schemes.uniform import equal_scores
from nbmlm_fairseq.masking.simulation import Simulation, scheme_title

FORMAT_VERSION = 1

JobsBySeed = Mapping[int, Job]


class Gold:
    """The true labels of one split, against which the jobs' predictions are scored."""

    def __init__(self, plan: Plan, split: str) -> None:
        self._split = split
        self._class_index = {name: index for index, name in enumerate(plan.manifest.classes)}
        records = list(plan.data.documents(split))
        self._ids = [record["id"] for record in records]
        self.labels = np.array([self._class_index[record["label"]] for record in records])

    def predicted(self, job: Job, step: int) -> np.ndarray:
        """Return the class that a job predicted for each document, joined by id."""
        path = job.predictions(step, self._split)
        ids, labels = read_predictions(path)
        classes = np.array([self._class_index[label] for label in labels])
        return classes[align(ids, str(path), self._ids, self._split)]

    def scores(self, job: Job, step: int) -> Scores:
        return Scores.of(self.labels, self.predicted(job, step), len(self._class_index))


def report(plan: Plan, jobs: Mapping[Variant, JobsBySeed], searched: Mapping[Variant, float]) -> dict[str, Any]:
    """Return report.json, but for the tokens masked most. ``searched`` has the dev score of each variant tried."""
    counts = plan.manifest.counts
    golds = {"dev": Gold(plan, "valid")}
    if counts["documents"]["test"]:
        golds["test"] = Gold(plan, "test")
    jobs_by_scheme = {variant.scheme: by_seed for variant, by_seed in jobs.items()}
    schemes = {variant.scheme: _description(variant, by_seed, plan.out) for variant, by_seed in jobs.items()}
    for split, gold in golds.items():
        for scheme, figures in _figures_on_a_split(jobs_by_scheme, gold).items():
            schemes[scheme][split] = figures
    return {
        "format_version": FORMAT_VERSION,
        "encoder": plan.settings.encoder,
        "after": plan.settings.after,
        "classes": plan.manifest.classes,
        "documents": counts["documents"],
        "also_in_train": counts["also_in_train"],
        "adapted_on": list(plan.manifest.settings["adapt_on"]),
        "test_texts_seen": plan.test_texts_seen,
        "split": "test" if "test" in golds else "dev",
        "metric": plan.settings.metric,
        "adaptation": {
            "config": plan.config,
            "texts": counts["adapt"]["train"],
            "steps": plan.total_steps,
            "batch": plan.batch,
            "window": plan.adapting.task.tokens_per_sample,
            "rate": float(plan.adapting.optimization.lr[0]),
        },
        "finetuning": {
            "epochs": plan.finetuning.optimization.max_epoch,
            "window": min(plan.finetuning.task.max_positions, plan.positions),
            "rate": float(plan.finetuning.optimization.lr[0]),
        },
        "schemes": schemes,
        "search": [{**variant._asdict(), "dev": score} for variant, score in searched.items()],
    }


def most_masked(plan: Plan, schemes: Mapping[Variant, PositionScores]) -> dict[str, list[tuple[str, float]]]:
    """Return the tokens that each scheme masks most, by the scheme's title. Uniform masking always comes first."""
    if not schemes:
        return {}
    task = plan.adapting.task
    rates = MaskRates(task.mask_prob, task.random_token_prob, task.leave_unmasked_prob)
    simulation = Simulation(plan.data, rates, task.mask_whole_words, window=task.tokens_per_sample)
    top_tokens = {}
    for variant, scores in {Variant(UNIFORM): equal_scores, **schemes}.items():
        simulated = simulation.run(variant.scheme, PositionLogits(scores, variant.temperature or 1.0))
        top_tokens[scheme_title(variant.scheme, variant.temperature)] = simulated.top_tokens
    return top_tokens


def _description(variant: Variant, jobs: JobsBySeed, out: Path) -> dict[str, Any]:
    runs = [{"seed": seed, "folder": Path(job.folder).relative_to(out).as_posix()} for seed, job in jobs.items()]
    return {"temperature": variant.temperature, "min_df": variant.min_df, "runs": runs}


def _figures_on_a_split(jobs: Mapping[str, JobsBySeed], gold: Gold) -> dict[str, dict[str, Any]]:
    """Return each scheme's own figures and, where uniform masking was run, how the scheme stands against it."""
    figures = {}
    is_right = {}
    for scheme, by_seed in jobs.items():
        figures[scheme], is_right[scheme] = _own_figures(by_seed, gold)
    if UNIFORM not in figures:
        return figures

    uniform_end = figures[UNIFORM]["curve"][-1]
    before_adapting = figures[NO_ADAPTATION]["curve"] if NO_ADAPTATION in figures else []
    for scheme, own in figures.items():
        own["steps_to_uniform"] = _steps_to_reach([*before_adapting, *own["curve"]], uniform_end["mean"])
        if scheme != UNIFORM:
            gains = np.subtract(own["curve"][-1]["accuracies"], uniform_end["accuracies"]).tolist()  # seed by seed
            _, _, p = mcnemar(is_right[scheme], is_right[UNIFORM])
            own["against_uniform"] = {
                "mcnemar_p": p,
                "mean_gain": float(np.mean(gains)),
                "gain_interval": mean_interval(gains),
            }
    return figures


def _own_figures(jobs: JobsBySeed, gold: Gold) -> tuple[dict[str, Any], np.ndarray]:
    """Return a scheme's figures, and which documents its median run got right in the end."""
    seeds = list(jobs)
    steps = [point.step for point in jobs[seeds[0]].points]
    scores = {step: [gold.scores(jobs[seed], step) for seed in seeds] for step in steps}
    last_step = max(steps)
    place = median_run(scores[last_step])
    median = scores[last_step][place]
    figures = {
        "median_seed": seeds[place],
        "accuracy": median.accuracy,
        "error": 1 - median.accuracy,
        "macro_f1": median.macro_f1,
        "accuracy_interval": median.accuracy_interval(),
        "curve": [_curve_point(step, [run.accuracy for run in runs]) for step, runs in scores.items()],
    }
    return figures, gold.predicted(jobs[seeds[place]], last_step) == gold.labels


def _curve_point(step: int, accuracies: list[float]) -> dict[str, Any]:
    mean, deviation = mean_and_deviation(accuracies)
    return {"step": step, "mean": mean, "deviation": deviation, "accuracies": accuracies}


def _steps_to_reach(curve: Sequence[Mapping[str, Any]], goal: float) -> int | None:
    """Return the first measured step whose mean accuracy is that high, or None."""
    return next((point["step"] for point in curve if point["mean"] >= goal - 1e-12), None)
