"""What the data loader costs a training run on the CPU.

    epochs    five short epochs with one loader worker, and with none
    waiting   how long an update of 1,024 reviews waits for its data, if the model takes 0.7 s, as on a fast card

NBMLM_ROUNDS says how often the first is repeated (default: 3).
"""

import json
import os
import statistics
import sys
import time
from itertools import pairwise

from common import (
    CACHE,
    SMALL_MODEL,
    USER_DIR,
    chosen_names,
    imdb,
    markdown,
    measure,
    note,
    read_review,
    write_records,
)

ROUNDS = int(os.environ.get("NBMLM_ROUNDS", 3))
CARD_SECONDS = 0.7
TIMED, SLEEPING = "--timed", "--sleeping"  # with one of these first, this script runs fairseq-train itself


def reviews(count):
    """Return a data directory of that many of IMDB's reviews, which is made on first use."""
    data = f"step-{count}"
    if not (CACHE / data).exists():
        folders = [imdb() / "train" / label for label in ("neg", "pos")]
        paths = [path for folder in folders for path in sorted(folder.glob("*.txt"))[: count // 2]]
        write_records(f"{data}.jsonl", map(read_review, paths))
        options = ["--adapt-on", "train,valid", "--holdout", 16, "--tokenizer", SMALL_MODEL, "--destdir", data]
        measure("nbmlm", "preprocess", "--train", f"{data}.jsonl", *options)
    return data


def train(mode, data, flags):
    """Train the small model in a process of its own. Return when each update began and ended."""
    usual = (
        f"--task nb_masked_lm --criterion masked_lm --arch hf_encoder --hf-model {SMALL_MODEL} --batch-size 16"
        " --optimizer adam --lr 1e-4 --cpu --no-save --save-dir checkpoints/step --distributed-world-size 1"
    )
    command = [sys.executable, __file__, mode, data, "--user-dir", USER_DIR, *usual.split(), *flags.split()]
    return json.loads(measure(*command).last_line)


def train_here(mode, arguments):
    """Run fairseq-train, and print when each update began and ended."""
    from fairseq.trainer import Trainer
    from fairseq_cli.train import cli_main

    import nbmlm_fairseq.tasks  # noqa: F401  (it patches the trainer, and the clock must lie outside that)

    updates = []
    train_step = Trainer.train_step

    def timed_step(trainer, samples):
        start = time.perf_counter()
        output = None
        if mode == SLEEPING:
            time.sleep(CARD_SECONDS)
            trainer.set_num_updates(trainer.get_num_updates() + 1)
        else:
            output = train_step(trainer, samples)
        updates.append((start, time.perf_counter()))
        return output

    Trainer.train_step = timed_step
    sys.argv = ["fairseq-train", *arguments]
    cli_main()
    print(json.dumps(updates))


def seconds_of(updates):
    """Return the time from the start of the first update to the end of the last."""
    return updates[-1][1] - updates[0][0]


def listed(figures, form):
    return ", ".join(format(figure, form) for figure in figures)


def epochs():
    seconds = {0: [], 1: []}
    for _ in range(ROUNDS):
        for workers in seconds:
            updates = train(TIMED, reviews(128), f"--max-epoch 5 --tokens-per-sample 64 --num-workers {workers}")
            seconds[workers].append(seconds_of(updates))
    rows = [(workers, listed(figures, ".2f")) for workers, figures in seconds.items()]
    return markdown(("loader workers", "seconds for five epochs of 128 reviews, each round"), rows)


def waiting():
    """The first update of an epoch is left out, as no batch can be ready for it."""
    rows = []
    for workers in (0, 1, 2):
        flags = f"--update-freq 64 --max-update 12 --disable-validation --num-workers {workers}"
        updates = train(SLEEPING, reviews(16_384), flags)
        waits = [1000 * (start - end) for (_, end), (start, _) in pairwise(updates)]
        rows.append((workers, f"{statistics.median(waits):.1f}", f"{max(waits):.1f}"))
    return markdown(("loader workers", "median milliseconds between two updates", "longest"), rows)


def main():
    parts = {"epochs": epochs, "waiting": waiting}
    for name in chosen_names(parts, __doc__) or parts:
        note(f"Measuring: {name}")
        print(f"{parts[name]()}\n", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] in ([TIMED], [SLEEPING]):
        train_here(sys.argv[1], sys.argv[2:])
    else:
        main()
