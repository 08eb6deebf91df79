"""``nbmlm compare``: preprocesses, searches on dev, runs every scheme with every seed, and writes the report."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from nbmlm_fairseq.corpus.lessons import FOR_TRAINING
from nbmlm_fairseq.corpus.sources import Sources
from nbmlm_fairseq.datadir.selection import Selection
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.experiments.compare import results
from nbmlm_fairseq.experiments.compare.jobs import Job, Runner, may_have_jobs
from nbmlm_fairseq.experiments.compare.plan import Plan
from nbmlm_fairseq.experiments.compare.preparation import Earlier, build_scheme, identity, make_plan, read_earlier
from nbmlm_fairseq.experiments.compare.settings import NO_ADAPTATION, CompareSettings, Grid, Variant, own_files
from nbmlm_fairseq.files import check_outside, new_file, work_folder
from nbmlm_fairseq.pipeline.configs import check_overrides
from nbmlm_fairseq.pipeline.running import require_fairseq
from nbmlm_fairseq.reports import comparison

log = logging.getLogger(__name__)

_PREPARED = ("fingerprint", "encoder", "data", "weights", "slurm")  # what --out may hold before any run has begun


def compare(
    sources: Sources,
    selection: Selection,
    settings: CompareSettings,
    grid: Grid,
    runner: Runner,
    out: Path,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Run what is unfinished of the experiment in ``out``, and return what it writes to report.json."""
    if sources.options.multi_label:
        raise NbmlmError(
            "compare needs one label a text, and cannot take --multi-label. Use `nbmlm fit --method nb-mlm` instead."
        )
    require_fairseq()
    grid.check_against(settings)
    # tapt and dapt list the same keys, so the check need not wait for the data, which chooses between them.
    check_overrides(settings.config or "tapt", settings.adapt, "--adapt")
    check_overrides("finetune", settings.finetune, "--finetune")
    if runner.gpus and not runner.slurm:
        from nbmlm_fairseq.encoders.devices import require_gpu  # imports torch

        require_gpu("--gpus asks for a GPU", "leave --gpus out")
    out = out.resolve()
    seeds = range(sources.seed, sources.seed + grid.seeds)
    other_inputs = [path for path in (settings.encoder, settings.after, settings.own_table) if path]
    check_outside([*sources.paths, *other_inputs, *own_files(grid.adapting_schemes)], out)
    earlier = read_earlier(settings.after, grid, seeds)
    with work_folder(out, identity(sources, selection, settings), overwrite or _has_nothing_to_lose(out)):
        plan = make_plan(sources, selection, settings, out, runner.gpus, earlier)
        candidates = plan.candidates(grid)
        # Building the schemes now refuses a wrong table or option before any run starts.
        adapting = [variant for variant in chain(*candidates.values()) if variant.scheme != NO_ADAPTATION]
        scores = {variant: build_scheme(plan, variant) for variant in adapting}
        log.info(
            "Each run adapts for %s updates of up to %s texts, and is fine-tuned from %d checkpoints",
            f"{plan.total_steps:,}",
            f"{plan.batch:,}",
            len(plan.steps),
        )

        searched = _search_on_dev(plan, candidates, seeds[0], earlier, runner)
        chosen = [max(variants, key=lambda variant: searched.get(variant, 0.0)) for variants in candidates.values()]
        jobs = {
            variant: {seed: plan.job(variant, seed, earlier.twin(variant, seed)) for seed in seeds}
            for variant in chosen
        }
        runner.run([jobs[variant][seed] for seed in seeds for variant in chosen], out)
        if FOR_TRAINING in settings.teacher_uses:
            jobs |= _finetune_with_teacher(plan, jobs, runner)

        report = results.report(plan, jobs, searched)
        adapted = {variant: scores[variant] for variant in chosen if variant.scheme != NO_ADAPTATION}
        report["most_masked"] = results.most_masked(plan, adapted)
        report["verdict"] = comparison.verdict(report)
        _write(out / "report.html", comparison.render(report))
        _write(out / "report.json", json.dumps(report, indent=2))
    return report


def _has_nothing_to_lose(out: Path) -> bool:
    """Return whether ``out`` holds only prepared data and the logs of runs that saved nothing, as after a mistake."""
    if any(path.name not in (*_PREPARED, "runs") for path in out.glob("*")):
        return False
    has_results = any(path.is_file() and path.suffix != ".log" for path in out.glob("runs/**/*"))
    return not has_results and not may_have_jobs(out / "slurm")


def _search_on_dev(
    plan: Plan, candidates: Mapping[str, Sequence[Variant]], seed: int, earlier: Earlier, runner: Runner
) -> dict[Variant, float]:
    """Run each variant of the schemes that have several, with one seed, and return their final dev scores."""
    trials = {
        variant: plan.job(variant, seed, earlier.twin(variant, seed), last_only=True)
        for variants in candidates.values()
        if len(variants) > 1
        for variant in variants
    }
    if not trials:
        return {}
    runner.run(list(trials.values()), plan.out)
    dev = results.Gold(plan, "valid")
    return {variant: dev.scores(job, plan.total_steps).by(plan.settings.metric) for variant, job in trials.items()}


def _finetune_with_teacher(
    plan: Plan, plain_jobs: Mapping[Variant, Mapping[int, Job]], runner: Runner
) -> dict[Variant, dict[int, Job]]:
    """Fine-tune each final model again. A pair of arms then differs in its fine-tuning, and in nothing else."""
    jobs = {
        variant.with_teacher_for(FOR_TRAINING): {
            seed: plan.job_with_teacher(job, seed) for seed, job in by_seed.items()
        }
        for variant, by_seed in plain_jobs.items()
    }
    runner.run([job for by_seed in jobs.values() for job in by_seed.values()], plan.out)
    return jobs


def _write(path: Path, text: str) -> None:
    with new_file(path) as temporary:
        temporary.write_text(text + "\n", "utf-8")
