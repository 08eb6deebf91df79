"""Turns the runs' predictions into the figures of report.json."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.corpus.lessons import FOR_TRAINING, FOR_WEIGHTS
from nbmlm_fairseq.evaluation.join import align
from nbmlm_fairseq.evaluation.metrics import Scores, mcnemar, mean_and_deviation, mean_interval, median_run
from nbmlm_fairseq.evaluation.predictions import read_predictions
from nbmlm_fairseq.experiments.compare.jobs import Job
from nbmlm_fairseq.experiments.compare.plan import Plan
from nbmlm_fairseq.experiments.compare.settings import NO_ADAPTATION, Variant
from nbmlm_fairseq.masking.masker import MaskRates, PositionLogits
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
        records = plan.data.labelled_documents(split)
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
    """Return report.json, but for the verdict and the tokens masked most.

    ``searched`` has the dev score of each variant tried.
    """
    counts = plan.manifest.counts
    golds = {"dev": Gold(plan, "valid")}
    if counts["documents"]["test"]:
        golds["test"] = Gold(plan, "test")
    schemes = {variant.arm: _description(variant, by_seed, plan.out) for variant, by_seed in jobs.items()}
    for split, gold in golds.items():
        for arm, figures in _figures_on_a_split(jobs, gold).items():
            schemes[arm][split] = figures
    return {
        "format_version": FORMAT_VERSION,
        "encoder": plan.settings.encoder,
        "after": plan.settings.after,
        "classes": plan.manifest.classes,
        "documents": counts["documents"],
        "also_in_train": counts["also_in_train"],
        "adapted_on": list(plan.manifest.settings["adapt_on"]),
        **plan.exposure.as_record(),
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
        "teacher": _teacher(plan),
        "schemes": schemes,
        "search": [{**_settings_of(variant), "dev": score} for variant, score in searched.items()],
    }


def _teacher(plan: Plan) -> dict[str, Any] | None:
    if not plan.manifest.teacher_uses:
        return None
    facts = {**plan.manifest.settings["teacher"], "model_labelled": plan.manifest.counts["taught"]}
    if FOR_TRAINING in plan.manifest.teacher_uses:
        optimization = plan.finetuning_with_teacher.optimization
        facts["finetuning"] = {"epochs": optimization.max_epoch, "rate": float(optimization.lr[0])}
    return facts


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
        title = scheme_title(variant.scheme, variant.temperature)
        top_tokens[f"{title}, teacher's weights" if variant.teacher_for else title] = simulated.top_tokens
    return top_tokens


def _description(variant: Variant, jobs: JobsBySeed, out: Path) -> dict[str, Any]:
    runs = [{"seed": seed, "folder": Path(job.folder).relative_to(out).as_posix()} for seed, job in jobs.items()]
    return {**_settings_of(variant), "runs": runs}


def _settings_of(variant: Variant) -> dict[str, Any]:
    settings = {"scheme": variant.scheme, "temperature": variant.temperature, "min_df": variant.min_df}
    return {**settings, "teacher_for": list(variant.teacher_for)} if variant.teacher_for else settings


def _figures_on_a_split(jobs: Mapping[Variant, JobsBySeed], gold: Gold) -> dict[str, dict[str, Any]]:
    """Return each arm's own figures, and how it stands against the arms that differ from it in one thing."""
    figures = {}
    is_right = {}
    for variant, by_seed in jobs.items():
        figures[variant.arm], is_right[variant.arm] = _own_figures(by_seed, gold)

    def difference(arm: str, other: str) -> dict[str, Any]:
        own_end, others_end = figures[arm]["curve"][-1], figures[other]["curve"][-1]
        gains = np.subtract(own_end["accuracies"], others_end["accuracies"]).tolist()  # seed by seed
        _, _, p = mcnemar(is_right[arm], is_right[other])
        return {"mcnemar_p": p, "mean_gain": float(np.mean(gains)), "gain_interval": mean_interval(gains)}

    for variant in jobs:
        own = figures[variant.arm]
        uniform = Variant(UNIFORM, teacher_for=variant.without_teacher_for(FOR_WEIGHTS).teacher_for).arm
        if uniform in figures and variant.arm != uniform:
            own["against_uniform"] = difference(variant.arm, uniform)
        if variant.teacher_for:
            own["teachers_effect"] = {
                use: difference(variant.arm, variant.without_teacher_for(use).arm) for use in variant.teacher_for
            }
        if UNIFORM in figures and not variant.is_finetuned_with_teacher:
            before_adapting = figures[NO_ADAPTATION]["curve"] if NO_ADAPTATION in figures else []
            goal = figures[UNIFORM]["curve"][-1]["mean"]
            own["steps_to_uniform"] = _steps_to_reach([*before_adapting, *own["curve"]], goal)

    rivals = [variant.arm for variant in jobs if not variant.is_finetuned_with_teacher]
    if len(rivals) > 1:
        best, second, *_ = sorted(rivals, key=lambda arm: -figures[arm]["curve"][-1]["mean"])
        figures[best]["lead"] = {"over": second, **difference(best, second)}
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
