"""The studies of the DV-ngrams-cosine paper, on any labelled data with a test split. Finished work is not repeated."""

import sys
from argparse import ArgumentParser
from pathlib import Path

from nbmlm_fairseq.cli import options
from nbmlm_fairseq.cli.main import guarded
from nbmlm_fairseq.cli.options import at_least, listed
from nbmlm_fairseq.cli.tables import percent, table
from nbmlm_fairseq.parts.transformer import DEFAULT_ENCODER

SIZES = "10,20,50,100,200,500,1000,2000,5000,10000,20000"


def run(args):
    from nbmlm_fairseq.experiments.vector_study import Study

    encoder = None if args.encoder == "none" else args.encoder
    with Study.open(options.sources(args), args.out, encoder, args.epochs, args.overwrite) as study:
        if args.study == "table1":
            rows = [(name, f"{labels:,}", percent(accuracy)) for name, labels, accuracy in study.table()]
            print(table([("", "labels", "test accuracy"), *rows]))
        else:
            print(curve_table(study.curves(args.sizes, args.subsets, args.encoder_subsets)))
        saw = "saw" if "test" in study.examples.adapt_on else "never saw"
        print(f"The vectors {saw} the test texts. See {args.out}")


def curve_table(curves):
    methods = list(next(iter(curves.values())))
    rows = [("labels", *methods)]
    for size, by_method in curves.items():
        rows.append((f"{size:,}", *(with_deviation(*by_method[method]) for method in methods)))
    return table(rows)


def with_deviation(mean, deviation):
    return f"{percent(mean)} ± {percent(deviation)}" if deviation else percent(mean)


parser = ArgumentParser(description=__doc__, allow_abbrev=False)
add = parser.add_argument
add("study", choices=("table1", "labels"))
add("--out", type=Path, required=True, metavar="DIR")
add(
    "--encoder", default=DEFAULT_ENCODER, metavar="NAME_OR_PATH", help="none leaves its rows out (default: %(default)s)"
)
add("--epochs", type=at_least(1), default=0, metavar="N", help="of the vectors (default: 50)")
add("--sizes", type=listed(at_least(2)), default=SIZES, metavar="N,...", help="default: %(default)s")
add("--subsets", type=at_least(1), default=30, metavar="N", help="of each size (default: %(default)s)")
add("--encoder-subsets", type=at_least(1), default=10, metavar="N", help="default: %(default)s")
options.add_overwrite(parser)
options.add_data(parser)
sys.exit(guarded("dv_study.py", run, parser.parse_args()))
