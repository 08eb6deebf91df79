"""What happens before an experiment's first run: its identity, its data directory, and its masking schemes."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

from nbmlm_fairseq.corpus.exposure import Exposure
from nbmlm_fairseq.corpus.lessons import FOR_TRAINING, FOR_WEIGHTS
from nbmlm_fairseq.corpus.reader import source_digest
from nbmlm_fairseq.corpus.sources import Sources
from nbmlm_fairseq.datadir.build import build_directory
from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.datadir.selection import Selection
from nbmlm_fairseq.datadir.tokenization import SubwordTokenization
from nbmlm_fairseq.encoders.folder import encoder_identity
from nbmlm_fairseq.errors import NbmlmError, check_format_version
from nbmlm_fairseq.experiments.compare.plan import Plan
from nbmlm_fairseq.experiments.compare.results import FORMAT_VERSION
from nbmlm_fairseq.experiments.compare.settings import NO_ADAPTATION, CompareSettings, Grid, Variant
from nbmlm_fairseq.files import new_file
from nbmlm_fairseq.fit.run import fit_classifier
from nbmlm_fairseq.fit.teach import teacher_of
from nbmlm_fairseq.masking.schemes import NB_WEIGHTS, PositionScores, find_scheme
from nbmlm_fairseq.weights.scores import NaiveBayes
from nbmlm_fairseq.weights.table import write_weights


class Earlier(NamedTuple):
    """What the experiment that --after names hands on."""

    models: dict[tuple[str, int], str]  # each adapted model, by its arm and seed
    exposure: Exposure | None

    def twin(self, variant: Variant, seed: int) -> str | None:
        """Return the model that a run starts from. If that experiment had no teacher, the plain scheme's serves."""
        return self.models.get((variant.arm, seed)) or self.models.get((variant.scheme, seed))


def identity(sources: Sources, selection: Selection, settings: CompareSettings) -> str:
    """Return a digest of all that the runs share. It goes by the files' contents, so that they may move."""
    facts = [
        [(split, source_digest(path)) for split, path in sources.by_split()],
        [sources.adapted, sources.seed, asdict(sources.options), asdict(sources.cleaning), asdict(selection)],
        asdict(replace(settings, encoder=encoder_identity(settings.encoder), after=None, teacher_for=None)),
        settings.teacher_uses,
        Path(settings.after, "fingerprint").read_text() if settings.after else None,
        source_digest(settings.own_table) if settings.own_table else None,
    ]
    return hashlib.blake2b(json.dumps(facts).encode(), digest_size=16).hexdigest()


def read_earlier(after: str | None, grid: Grid, seeds: range) -> Earlier:
    """Read the report of the experiment in ``after``, which must have a twin for each run of this one."""
    if after is None:
        return Earlier({}, exposure=None)
    path = Path(after, "report.json")
    if not path.is_file() or not Path(after, "fingerprint").is_file():
        raise NbmlmError(f"{after} holds no finished experiment. Give --after the --out of another `nbmlm compare`.")
    report = json.loads(path.read_bytes())
    check_format_version(report["format_version"], FORMAT_VERSION, path)
    models = {
        (scheme, run["seed"]): str(Path(after, run["folder"], "adapt/checkpoint_last.pt").resolve())
        for scheme, entry in report["schemes"].items()
        if scheme != NO_ADAPTATION and FOR_TRAINING not in entry.get("teacher_for", ())
        for run in entry["runs"]
    }
    for scheme, seed in product(grid.adapting_schemes, seeds):
        if (scheme, seed) not in models:
            raise NbmlmError(f"{after} has no run of {scheme} with seed {seed}. Run it there first.")
    return Earlier(models, Exposure.recorded_in(report))


def make_plan(
    sources: Sources, selection: Selection, settings: CompareSettings, out: Path, gpus: int, earlier: Earlier
) -> Plan:
    """Preprocess the sources into ``out``, unless that has been done, and return the plan for them."""
    # These import torch.
    from nbmlm_fairseq.checkpoints.convert import as_transformers
    from nbmlm_fairseq.encoders import pretrained

    encoder = as_transformers(settings.encoder, out / "encoder")
    config = pretrained.load_config(encoder)
    if not (out / "data").exists():
        teacher = None
        if settings.teacher:
            teacher = teacher_of(
                fit_classifier, settings.teacher, settings.teacher_for, sources.seed, settings.metric, encoder
            )
        subwords = partial(SubwordTokenization, encoder)
        build_directory(sources, subwords, out / "data", selection, NaiveBayes(), teacher=teacher)
    data = DataDirectory(out / "data")
    if not (data.manifest and data.manifest.counts["documents"]["valid"]):
        raise NbmlmError("There are too few documents to draw a dev split from. Give --valid.")

    start = encoder
    if settings.encoder.endswith(".pt"):
        start = str(Path(settings.encoder).resolve())
    of_encoder = Exposure.recorded_in(getattr(config, "nbmlm_history", {}))
    exposure = (data.manifest.exposure or Exposure()).after(earlier.exposure).after(of_encoder)
    positions = pretrained.max_positions(config)
    return Plan(settings, out, data, data.manifest, start, config.hidden_size, positions, gpus, exposure)


def build_scheme(plan: Plan, variant: Variant) -> PositionScores:
    """Build a variant's scheme as its runs will, after writing the weight table for its min_df if it needs one."""
    options = plan.scheme_options(variant)
    table = options.get(NB_WEIGHTS.name)
    if table and not table.exists():
        data = plan.data
        items, labels = data.labelled_for(FOR_WEIGHTS) if variant.teacher_for else data.labelled("train")
        with new_file(table) as temporary:
            write_weights(temporary, items, labels, plan.data.vocabulary, NaiveBayes(min_df=variant.min_df))
    return find_scheme(variant.scheme).build(plan.data, options)
