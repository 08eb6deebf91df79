"""Adaptation against stock fairseq and Transformers' Trainer. speed.py and gpu_speed.py import this."""

from typing import NamedTuple

import numpy as np
from common import (
    CACHE,
    imdb,
    markdown,
    matrix_rate,
    measure,
    measure_script,
    note,
    read_review,
    window_of,
    write_records,
)

from nbmlm_fairseq.datadir.directory import DataDirectory

CONTENDERS = {  # masked_epoch.py's name for each, and the table's
    "ours": "ours",
    "stock": "stock `masked_lm`",
    "packed": "`Trainer`, packed",
    "grouped": "`Trainer`, grouped by length",
    "lines": "`Trainer`, line by line",
}
# With these variables glibc's malloc keeps freed memory, as our task has it do.
KEEP_MEMORY = dict.fromkeys(("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"), str(2**31 - 1))
TARGET_SHARE = 0.15
CPU_MATRIX_SIZE = 2048


class Round(NamedTuple):
    """One epoch of one contender."""

    rate: float  # tokens a second, without padding
    gigabytes: float  # the GPU's peak if there is one, and otherwise the process's


def preprocess(reviews, data, *options):
    """Make the data directory ``data`` of all the reviews, and write them beside it for Transformers."""
    write_records(f"{data}.jsonl", reviews)
    sources = ["--train", f"{data}.jsonl", "--adapt-on", "train,valid", "--holdout", 0]
    measure("nbmlm", "preprocess", *sources, "--destdir", data, *options)


def prepare(model, batch, batches):
    """Make a data directory of reviews, and a checkpoint if the model needs one. Return the directory's name.

    The reviews come in sets of ``batch`` that have about one length, as batches do when all of IMDB is sorted.
    """
    short_name = model.split("/")[-1]
    data = f"speed-{short_name}-{batch}x{batches}"
    if not (CACHE / data).exists():
        paths = [*sorted((imdb() / "train/neg").glob("*.txt")), *sorted((imdb() / "train/pos").glob("*.txt"))]
        reviews = sorted(map(read_review, paths), key=lambda review: len(review["text"].split()))
        middles = (np.arange(batches) + 0.5) * len(reviews) / batches
        chosen = []
        for start in (middles - batch / 2).astype(int):
            chosen += reviews[start : start + batch]
        preprocess(chosen, data, "--tokenizer", model)
    checkpoint = f"{short_name}.pt"
    if "roberta" in model and not (CACHE / checkpoint).exists():
        measure("nbmlm", "convert", model, checkpoint)
    return data


def sample_sizes(config, data):
    """Return the tokens in each sample, with its <s>."""
    return (DataDirectory(CACHE / data).items("train").sizes + 1).clip(max=window_of(config))


def operations_a_token(config, data):
    """Return the floating-point operations that our forward and backward passes need for a token."""
    width = config.hidden_size
    sizes = sample_sizes(config, data).astype(np.int64)
    attended = (sizes @ sizes) / sizes.sum()  # the length of the mean token's sample

    # These count multiplications.
    keys_and_values = 2 * width**2
    rest_of_layer = 2 * width**2 + 2 * width * config.intermediate_size + 2 * attended * width
    layers = config.num_hidden_layers * (keys_and_values + rest_of_layer)
    spared = (1 - TARGET_SHARE) * rest_of_layer  # the last layer runs at the targets alone
    head = TARGET_SHARE * (width**2 + width * config.vocab_size)
    # Each multiplication comes with an addition, and the backward pass costs twice the forward one.
    return 2 * 3 * (layers - spared + head)


def run_round(name, model, *arguments, **environment):
    """Run masked_epoch.py with those arguments."""
    run = measure_script("masked_epoch.py", name, model, *arguments, **environment)
    result = Round(run.record["rate"], run.record["gpu_gigabytes"] or run.gigabytes)
    note(
        f"{model}, {name}: {result.rate:.2f} tokens a second over {run.record['tokens']:,} tokens, "
        f"{result.gigabytes:.2f} GB; {run.seconds:.0f} s in all"
    )
    return result


def efficiency(rate, config, data, precision, matrix_size):
    """Return a sentence on how near our rate comes to the machine's limit."""
    reached = rate * operations_a_token(config, data) / 1e9
    possible = matrix_rate(precision, matrix_size)
    return (
        f"Ours computes at {reached:,.0f} GFLOP/s, which is {reached / possible:.0%} of the "
        f"{possible:,.0f} that one large matrix product reaches."
    )


def table(model, *, batch, accumulated, batches):
    """Run every contender twice on the CPU, and return the model's section of docs/speed.md."""
    data = prepare(model, batch, batches)
    rounds = {name: [] for name in CONTENDERS}
    if "roberta" not in model:
        del rounds["stock"]  # stock fairseq cannot load a Transformers model
    # The peers get one round with malloc as it comes, and one with it set as ours is. The better round counts.
    for peers_environment in ({}, KEEP_MEMORY):
        for name in rounds:
            environment = {} if name == "ours" else peers_environment
            rounds[name].append(run_round(name, model, data, batch, accumulated, "fp32", **environment))

    best = {name: max(result.rate for result in results) for name, results in rounds.items()}
    rows = []
    for name, results in rounds.items():
        rates = ", ".join(f"{result.rate:,.0f}" for result in results)
        memory = ", ".join(f"{result.gigabytes:.2f}" for result in results)
        rows.append((CONTENDERS[name], rates, f"{best['ours'] / best[name]:.2f}", memory))
    from transformers import AutoConfig  # only now, as what this process holds counts in its children's peak memory

    header = ("contender", "tokens a second, rounds 1 and 2", "ours is this many times as fast", "peak GB, each round")
    return (
        f"`{model}` in fp32, on {batch * batches:,} reviews, in updates of {batch * accumulated}:\n\n"
        f"{markdown(header, rows)}\n\n"
        f"{efficiency(best['ours'], AutoConfig.from_pretrained(model), data, 'fp32', CPU_MATRIX_SIZE)}"
    )
