"""Compare masking schemes: adapt, fine-tune and score each with several seeds, and write a report."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from nbmlm_fairseq.cli import options
from nbmlm_fairseq.cli.options import at_least, listed, positive
from nbmlm_fairseq.cli.tables import table


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--encoder", required=True, metavar="NAME_OR_PATH", help="a hub name, a folder or a checkpoint")
    add("--out", type=Path, required=True, metavar="DIR", help="gets report.html and report.json; runs there are kept")
    schemes = "of none, uniform, nb, frequency and pmi (default: %(default)s)"
    add("--masking", type=listed(str), default="none,uniform,nb", metavar="SCHEMES", help=schemes)
    add("--seeds", type=at_least(1), default=3, metavar="N", help="runs a scheme, from --seed up (default: 3)")
    add(
        "--steps",
        type=at_least(1),
        metavar="N",
        help="updates to adapt for (default: 20 epochs; 1 of --unlabeled alone)",
    )
    add("--checkpoints", type=at_least(1), default=4, metavar="N", help="to fine-tune from along the way (default: 4)")
    add("--temperature", type=listed(positive), default=(), metavar="T,...", help="several are searched on dev")
    add("--min-df", type=listed(at_least(1)), default=(), metavar="M,...", help="several are searched on dev")
    add("--metric", choices=("accuracy", "macro-f1"), default="accuracy", help="picks epochs and the search's winner")
    add(
        "--config", choices=("tapt", "dapt"), help="take the paper's settings as they are (default: fitted to the data)"
    )
    add("--adapt", action="append", default=[], metavar="KEY=VALUE", help="a Hydra override for adapting; repeatable")
    add("--finetune", action="append", default=[], metavar="KEY=VALUE", help="a Hydra override for fine-tuning")
    add("--after", metavar="DIR", help="start each run from the adapted model of its twin in that experiment")
    options.add_overwrite(parser)
    add = parser.add_argument_group("where the runs go").add_argument
    add("--jobs", type=at_least(1), default=0, metavar="N", help="runs at once (default: 1; under Slurm, all)")
    add("--gpus", type=at_least(1), default=0, metavar="N", help="for each run; the batch stays the same")
    add("--slurm", action="store_true", help="submit the runs as a job array, and wait for it")
    add("--sbatch", action="append", default=[], metavar="OPTION", help="for sbatch, as in --sbatch=--time=4:00:00")
    options.add_data(parser)
    options.add_selection(parser)


def run(args: Namespace) -> None:
    sources = options.sources(args)
    from nbmlm_fairseq.workflows.compare import page
    from nbmlm_fairseq.workflows.compare.experiment import Grid, compare
    from nbmlm_fairseq.workflows.compare.jobs import Runner
    from nbmlm_fairseq.workflows.compare.plan import Protocol

    overrides = tuple(args.adapt), tuple(args.finetune)
    report = compare(
        sources,
        options.selection(args),
        Protocol(args.encoder, args.steps, args.checkpoints, args.config, *overrides, args.metric, args.after),
        Grid(args.masking, args.seeds, args.temperature, args.min_df),
        Runner(args.jobs, args.gpus, args.slurm, tuple(args.sbatch)),
        args.out,
        args.overwrite,
    )
    print(f"Scored on {page.scored_on(report)}\n{table(page.summary(report, report['split']))}")
    if len(needed := page.steps_needed(report)) > 1:
        print(table(needed))
    print(f"Wrote {args.out / 'report.html'} and report.json")
