"""Preprocesses, searches on dev, runs every scheme and seed, and writes the report."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from nbmlm_fairseq.corpus.reader import source_digest
from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.errors import NbmlmError, check_format_version
from nbmlm_fairseq.files import check_outside, new_file, work_folder
from nbmlm_fairseq.masking.schemes import PMI_MIN_DF, default_temperature
from nbmlm_fairseq.weights.scores import NaiveBayes
from nbmlm_fairseq.workflows.compare import page, results
from nbmlm_fairseq.workflows.compare.jobs import Job, Runner
from nbmlm_fairseq.workflows.compare.plan import NONE, Plan, Protocol, Variant
from nbmlm_fairseq.workflows.features import SubwordFeatures
from nbmlm_fairseq.workflows.finetune import as_transformers, encoder_identity
from nbmlm_fairseq.workflows.inspect import inspect
from nbmlm_fairseq.workflows.launch import require_fairseq
from nbmlm_fairseq.workflows.preprocess import preprocess
from nbmlm_fairseq.workflows.selection import Selection
from nbmlm_fairseq.workflows.staging import Sources
from nbmlm_fairseq.workflows.weights import make_weights

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Grid:
    """What to run. A later command on the same folder may ask for more."""

    schemes: Sequence[str]
    seeds: int
    temperatures: Sequence[float] = ()  # several are searched on dev
    min_dfs: Sequence[int] = ()

    def __post_init__(self) -> None:
        for scheme in set(self.schemes) - {NONE}:
            default_temperature(scheme)

    def variants(self, scheme: str, plan: Plan) -> list[Variant]:
        if scheme in (NONE, "uniform"):
            return [Variant(scheme)]
        assert plan.data.manifest
        usual = {"nb": plan.data.manifest.settings["naive_bayes"]["min_df"], "pmi": PMI_MIN_DF}.get(scheme)
        min_dfs: Sequence[int | None] = (usual and self.min_dfs) or [usual]
        return [Variant(scheme, *pair) for pair in product(self.temperatures or [plan.temperature(scheme)], min_dfs)]


def compare(
    sources: Sources,
    selection: Selection,
    protocol: Protocol,
    grid: Grid,
    runner: Runner,
    out: Path,
    overwrite: bool = False,
) -> dict[str, Any]:
    require_fairseq()
    out, seeds = out.resolve(), range(sources.seed, sources.seed + grid.seeds)
    check_outside([*(source for _, source in sources.by_split()), protocol.encoder, protocol.after or "/"], out)
    starts, seen_before = _starts(protocol.after, grid.schemes, seeds)
    with work_folder(out, _identity(sources, selection, protocol), overwrite):
        plan = _prepare(sources, selection, protocol, out, runner.gpus, seen_before)
        candidates = {scheme: grid.variants(scheme, plan) for scheme in grid.schemes}
        for variant in candidates.get("nb", ()):
            if (table := plan.table(variant)) and not table.exists():
                make_weights(plan.data.path, None, table, {"min_df": variant.min_df})
        log.info(
            "Each run adapts for %s updates of up to %s texts, and is fine-tuned from %d checkpoints",
            *(f"{plan.steps[-1]:,}", f"{plan.batch:,}", len(plan.steps)),
        )

        def job(variant: Variant, seed: int, last_only: bool = False) -> Job:
            return plan.job(variant, seed, starts.get((variant.scheme, seed)), last_only)

        trials = {variant: job(variant, seeds[0], True) for some in candidates.values() if some[1:] for variant in some}
        if trials:
            runner.run(list(trials.values()), out)
        dev = results.Gold(plan.data, "valid")
        searched = {variant: dev.scores(trial, plan.steps[-1]).by(protocol.metric) for variant, trial in trials.items()}
        chosen = [max(some, key=lambda variant: searched.get(variant, 0.0)) for some in candidates.values()]
        jobs = {variant: {seed: job(variant, seed) for seed in seeds} for variant in chosen}
        runner.run([by_seed[seed] for seed in seeds for by_seed in jobs.values()], out)

        report = results.report(plan, jobs, searched) | {"most_masked": _most_masked(plan, chosen)}
        for name, text in (("report.html", page.render(report)), ("report.json", json.dumps(report, indent=2))):
            with new_file(out / name) as temporary:
                temporary.write_text(text + "\n", "utf-8")
    return report


def _identity(sources: Sources, selection: Selection, protocol: Protocol) -> str:
    """Of contents rather than paths, so that the files may move."""
    facts = [
        [(split, source_digest(source)) for split, source in sources.by_split()],
        [sources.adapted, sources.seed, sources.options.flags(), asdict(sources.cleaning), asdict(selection)],
        asdict(replace(protocol, encoder=encoder_identity(protocol.encoder), after=None)),
        protocol.after and Path(protocol.after, "fingerprint").read_text(),
    ]
    return hashlib.blake2b(json.dumps(facts).encode(), digest_size=16).hexdigest()


def _starts(after: str | None, schemes: Sequence[str], seeds: range) -> tuple[dict[tuple[str, int], str], bool]:
    """By scheme and seed, the earlier experiment's checkpoint; and whether it saw test texts."""
    if after is None:
        return {}, False
    if not (path := Path(after, "report.json")).is_file() or not Path(after, "fingerprint").is_file():
        raise NbmlmError(f"{after} holds no finished experiment. Give --after the --out of another `nbmlm compare`.")
    earlier = json.loads(path.read_bytes())
    check_format_version(earlier["format_version"], results.FORMAT_VERSION, path)
    starts = {
        (scheme, run["seed"]): str(Path(after, run["folder"], "adapt/checkpoint_last.pt").resolve())
        for scheme, entry in earlier["schemes"].items()
        for run in entry["runs"]
        if scheme != NONE
    }
    for scheme, seed in product(set(schemes) - {NONE}, seeds):
        if (scheme, seed) not in starts:
            raise NbmlmError(f"{after} has no run of {scheme} with seed {seed}. Run it there first.")
    return starts, earlier["test_texts_seen"]


def _prepare(sources: Sources, selection: Selection, protocol: Protocol, out: Path, gpus: int, seen: bool) -> Plan:
    from nbmlm_fairseq.bridge.checkpoints import Checkpoint
    from nbmlm_fairseq.encoders import pretrained

    encoder = as_transformers(protocol.encoder, out / "encoder")
    config = pretrained.load_config(encoder)
    if not (out / "data").exists():
        preprocess(sources, partial(SubwordFeatures, encoder, None, None), out / "data", selection, NaiveBayes())
    data = DataDirectory(out / "data")
    if not (data.manifest and data.manifest.counts["documents"]["valid"]):
        raise NbmlmError("There are too few documents to draw a dev split from. Give --valid.")
    notes = Checkpoint(protocol.encoder).notes if protocol.encoder.endswith(".pt") else None
    start = str(Path(protocol.encoder).resolve()) if notes else encoder
    seen = seen or data.manifest.test_texts_seen or bool(notes and notes.test_texts_seen)
    return Plan(protocol, out, data, start, config.hidden_size, pretrained.max_positions(config), gpus, seen)


def _most_masked(plan: Plan, variants: Sequence[Variant]) -> dict[str, list[tuple[str, float]]]:
    task = plan.adapting.task
    found: dict[str, list[tuple[str, float]]] = {}
    for variant in variants:
        if variant.scheme != NONE:
            options = plan.table(variant), task.mask_whole_words, 1, variant.min_df, task.tokens_per_sample
            report = inspect(plan.data.path, variant.scheme, variant.temperature, *options)
            found |= {report.title(scheme): scheme.top_tokens for scheme in report.schemes}
    return found
