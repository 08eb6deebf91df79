"""Adaptation against stock fairseq and Transformers' Trainer. speed.py runs this."""

import json
import sys

import numpy as np
from common import CACHE, ROOT, imdb, markdown, matrix_rate, measure

from nbmlm_fairseq.datadir.directory import DataDirectory

NAMES = {
    "ours": "ours",
    "stock": "stock `masked_lm`",
    "packed": "`Trainer`, packed",
    "grouped": "`Trainer`, grouped by length",
    "lines": "`Trainer`, line by line",
}
KEEP_MEMORY = dict.fromkeys(("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"), str(2**31 - 1))


def sample(model, batch, batches):
    """A data directory of reviews. Each batch's worth is of one length, as batches are when all of IMDB is sorted."""
    name = f"speed-{model.split('/')[-1]}-{batch}x{batches}"
    if not (CACHE / name).exists():
        paths = sorted((imdb() / "train").glob("[pn]??/*.txt"))
        reviews = [{"text": path.read_text("utf-8"), "label": path.parent.name} for path in paths]
        reviews.sort(key=lambda review: len(review["text"].split()))
        starts = ((np.arange(batches) + 0.5) * len(reviews) / batches - batch / 2).astype(int)
        with open(CACHE / f"{name}.jsonl", "w", encoding="utf-8") as file:
            file.writelines(json.dumps(review) + "\n" for start in starts for review in reviews[start : start + batch])
        options = ["--adapt-on", "train,valid", "--holdout", 0, "--tokenizer", model, "--destdir", name]
        measure("nbmlm", "preprocess", "--train", f"{name}.jsonl", *options)
    if "roberta" in model and not (CACHE / (checkpoint := f"{model.split('/')[-1]}.pt")).exists():
        measure("nbmlm", "convert", model, checkpoint)
    return name


def operations_a_token(model, data):
    """What our pass must multiply and add, forward and backward."""
    from transformers import AutoConfig

    config, sizes = (
        AutoConfig.from_pretrained(model),
        (DataDirectory(CACHE / data).items("train").sizes + 1).clip(max=512),
    )
    width, length = config.hidden_size, (sizes @ sizes) / sizes.sum()
    keys = 2 * width**2
    rest = 2 * width**2 + 2 * width * config.intermediate_size + 2 * length * width
    head = width**2 + width * config.vocab_size
    return 6 * (config.num_hidden_layers * (keys + rest) - 0.85 * rest + 0.15 * head)


def table(model, batch, accumulated, batches, precision="fp32"):
    data, runs = sample(model, batch, batches), {name: [] for name in NAMES if name != "stock" or "roberta" in model}
    # Our task has malloc keep freed memory, so the peers get one round with that too, and their better figures count.
    for environment in ({}, KEEP_MEMORY):
        for name, results in runs.items():
            command = [sys.executable, ROOT / "benchmarks/masked_epoch.py", name, model, data, batch, accumulated]
            done = measure(*command, precision, **({} if name == "ours" else environment))
            result = json.loads(done.output.splitlines()[-1])
            results.append((result["rate"], result["gpu_gigabytes"] or done.gigabytes))
            print(model, name, *(f"{value:.2f}" for value in results[-1]), file=sys.stderr, flush=True)
    best = {name: max(rate for rate, _ in results) for name, results in runs.items()}
    rows = [
        (
            NAMES[name],
            ", ".join(f"{rate:,.0f}" for rate, _ in results),
            f"{best['ours'] / best[name]:.2f}",
            ", ".join(f"{memory:.2f}" for _, memory in results),
        )
        for name, results in runs.items()
    ]
    done, possible = best["ours"] * operations_a_token(model, data) / 1e9, matrix_rate(precision)
    header = ("", "real tokens a second", "ours is faster by", "peak GB")
    return (
        f"`{model}` in {precision}, on {batch * batches:,} reviews, {batch * accumulated} an update:\n\n"
        f"{markdown(header, rows)}\n\nOurs does {done:,.0f} GFLOP/s, which is {done / possible:.0%} of the "
        f"{possible:,.0f} that one large matrix product reaches."
    )
