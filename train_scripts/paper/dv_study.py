"""The studies of the DV-ngrams-cosine paper, on any labelled data with a test split. Finished work is not repeated."""

import sys
from argparse import ArgumentParser
from pathlib import Path

from nbmlm_fairseq.cli import options
from nbmlm_fairseq.cli.main import guarded
from nbmlm_fairseq.cli.tables import percent, table
from nbmlm_fairseq.workflows.finetune import DEFAULT_ENCODER

SIZES = "10,20,50,100,200,500,1000,2000,5000,10000,20000"


def run(args):
    from nbmlm_fairseq.workflows.dv_study import Study

    with Study.open(options.sources(args), args.out, args.encoder, args.epochs, args.overwrite) as study:
        if args.study == "table1":
            rows = [(name, f"{labels:,}", percent(accuracy)) for name, labels, accuracy in study.table()]
            print(table([("", "labels", "test accuracy"), *rows]))
        else:
            curves = study.curves(args.sizes, args.subsets, args.encoder_subsets)
            rows = [
                (
                    f"{size:,}",
                    *(
                        percent(mean) + f" ± {percent(deviation)}" * bool(deviation)
                        for mean, deviation in by_method.values()
                    ),
                )
                for size, by_method in curves.items()
            ]
            print(table([("labels", *next(iter(curves.values()))), *rows]))
        print(
            f"The vectors {'saw' if 'test' in study.examples.adapt_on else 'never saw'} the test texts. See {args.out}"
        )


parser = ArgumentParser(description=__doc__, allow_abbrev=False)
add = parser.add_argument
add("study", choices=("table1", "labels"))
add("--out", type=Path, required=True, metavar="DIR")
add(
    "--encoder", default=DEFAULT_ENCODER, metavar="NAME_OR_PATH", help="none leaves its rows out (default: %(default)s)"
)
add("--epochs", type=options.at_least(1), default=0, metavar="N", help="of the vectors (default: as in fit)")
add("--sizes", type=options.listed(options.at_least(2)), default=SIZES, metavar="N,...", help="default: %(default)s")
add("--subsets", type=options.at_least(1), default=30, metavar="N", help="of each size (default: %(default)s)")
add("--encoder-subsets", type=options.at_least(1), default=10, metavar="N", help="default: %(default)s")
options.add_overwrite(parser)
options.add_data(parser)
sys.exit(guarded("dv_study.py", run, parser.parse_args()))
