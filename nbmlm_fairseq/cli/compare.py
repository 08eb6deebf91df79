"""Compare masking schemes: adapt, fine-tune and score each with several seeds, and write a report."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from nbmlm_fairseq.cli import options
from nbmlm_fairseq.cli.options import at_least, listed, positive
from nbmlm_fairseq.cli.tables import table
from nbmlm_fairseq.masking.schemes import OWN_SCHEMES, SCHEMES


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--encoder", required=True, metavar="NAME_OR_PATH", help="a hub name, a folder or a checkpoint")
    add("--out", type=Path, required=True, metavar="DIR", help="gets report.html and report.json; runs there are kept")
    add(
        "--masking",
        type=listed(str),
        default="none,uniform,nb",
        metavar="SCHEMES",
        help=f"some of none, {', '.join(SCHEMES)} and {OWN_SCHEMES}, joined by commas (default: %(default)s)",
    )
    add("--seeds", type=at_least(1), default=3, metavar="N", help="runs of each scheme, from --seed up (default: 3)")
    add(
        "--steps",
        type=at_least(1),
        metavar="N",
        help="updates to adapt for (default: 20 epochs, or 1 epoch with --adapt-on unlabeled)",
    )
    add("--checkpoints", type=at_least(1), default=4, metavar="N", help="to fine-tune from along the way (default: 4)")
    add("--temperature", type=listed(positive), default=(), metavar="T,...", help="of several, dev picks the best")
    add("--min-df", type=listed(at_least(1)), default=(), metavar="M,...", help="of several, dev picks the best")
    add("--metric", choices=("accuracy", "macro-f1"), default="accuracy", help="by which dev picks epochs and settings")
    add(
        "--config",
        choices=("tapt", "dapt"),
        help="take the paper's settings as they are (default: fit them to the data)",
    )
    add("--adapt", action="append", default=[], metavar="KEY=VALUE", help="a Hydra override for adapting; repeatable")
    add("--finetune", action="append", default=[], metavar="KEY=VALUE", help="a Hydra override for fine-tuning")
    add("--after", metavar="DIR", help="start each run from that experiment's model of the same scheme and seed")
    options.add_overwrite(parser)
    add = parser.add_argument_group("where the runs go").add_argument
    add("--jobs", type=at_least(1), default=0, metavar="N", help="runs at once (default: 1; under Slurm, all)")
    add("--gpus", type=at_least(1), default=0, metavar="N", help="for each run; the batch stays the same")
    add("--slurm", action="store_true", help="submit the runs as a job array, and wait for it")
    add("--sbatch", action="append", default=[], metavar="OPTION", help="for sbatch, as in --sbatch=--time=4:00:00")
    options.add_data(parser)
    options.add_teacher(parser)
    options.add_selection(parser)


def run(args: Namespace) -> None:
    sources = options.sources(args)  # a missing file is refused before the slow imports
    from nbmlm_fairseq.experiments.compare.jobs import Runner
    from nbmlm_fairseq.experiments.compare.settings import CompareSettings, Grid
    from nbmlm_fairseq.reports import comparison
    from nbmlm_fairseq.workflows.compare import compare

    settings = CompareSettings(
        encoder=args.encoder,
        steps=args.steps,
        checkpoints=args.checkpoints,
        config=args.config,
        adapt=tuple(args.adapt),
        finetune=tuple(args.finetune),
        metric=args.metric,
        after=args.after,
        teacher=args.teacher,
        teacher_for=args.teacher_for,
    )
    grid = Grid(args.masking, args.seeds, args.temperature, args.min_df)
    runner = Runner(args.jobs, args.gpus, args.slurm, tuple(args.sbatch))
    report = compare(sources, options.selection(args), settings, grid, runner, args.out, args.overwrite)

    print(report["verdict"])
    print(f"Scored on {comparison.scored_on(report)}")
    print(table(comparison.summary(report, report["split"])))
    if effects := comparison.teachers_effects(report):
        print(table(effects))
    if steps_needed := comparison.steps_needed(report):
        print(table(steps_needed))
    print(f"Wrote {args.out / 'report.html'} and report.json")
