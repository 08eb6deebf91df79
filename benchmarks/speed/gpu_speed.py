"""Runs one of the GPU's benchmarks, and adds its section of docs/speed.md to a file. speed.py gpu runs them all.

bf16 and fp16 time RoBERTa-base against stock fairseq and Transformers. They need only its config and tokenizer.
"""

import math
import os
import sys
from argparse import ArgumentParser
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import masked_speed
import vector_speed
from common import (
    CACHE,
    CORES,
    DATA,
    IMDB_ARCHIVE,
    ROBERTA,
    SLICE_REVIEWS,
    CommandFailed,
    evenly_spaced,
    hardware,
    imdb_ngrams,
    imdb_slice,
    markdown,
    measure,
    note,
    read_records,
)

SECTIONS = ("bf16", "fp16", "vectors")
TARGETS = {"stock": 1.5, "packed": 2.0}  # ours is to be this many times as fast
# The room that Trainer is given for each review in a batch. We estimate that it needs two thirds of this.
GIGABYTES_A_REVIEW = 0.45
MOST_WORKERS = 8
TOY_SHAPE = {
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "max_position_embeddings": 34,
}
REHEARSAL_NOTICE = "**This is a rehearsal at toy size, with no GPU. Its figures mean nothing.**"
INCOMPLETE = "A round failed, so the table is incomplete. The round's output is above."
DESCRIBE_CARD = """
import json, torch
card = torch.cuda.get_device_properties(0) if torch.cuda.is_available() else None
print(json.dumps({"card": card and [card.name, card.total_memory / 1e9, card.major >= 8]}))
"""


class Card(NamedTuple):
    name: str
    gigabytes: float
    has_bf16: bool


class Size(NamedTuple):
    """How large the benchmarks are."""

    masked: int  # the reviews in an epoch of adaptation
    update: int  # the reviews in an update
    our_batch: int  # the reviews in one of our batches
    rounds: int  # of each contender
    vectors: int  # the reviews that get a vector
    matrix: int  # the side of the product that shows the machine's limit


class Section(NamedTuple):
    text: str
    complete: bool = True


# The update and our batch are those of tapt.yaml.
FULL = Size(masked=SLICE_REVIEWS, update=1024, our_batch=16, rounds=2, vectors=SLICE_REVIEWS, matrix=8192)
TOY = Size(masked=48, update=16, our_batch=4, rounds=1, vectors=128, matrix=256)
NO_CARD = Card("no GPU", gigabytes=2, has_bf16=True)  # for a rehearsal


def hide_other_cards():
    """Leave only the first GPU visible to the commands. Trainer would spread its batches over all that it sees."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    os.environ["CUDA_VISIBLE_DEVICES"] = visible.partition(",")[0]


def find_card():
    """Return the GPU, or None. Another process asks, so that this one holds none of its memory."""
    found = measure(sys.executable, "-c", DESCRIBE_CARD).record["card"]
    return Card(*found) if found else None


def machine(card):
    return f"{card.name}, with {hardware()}, torch {version('torch')} and Transformers {version('transformers')}"


def batches_of(contender, card, size):
    """Return the reviews in a batch, for each round. A peer doubles its batch, up to what suits the card."""
    if contender == "ours":  # the task fits its batches to the card
        return [size.our_batch] * size.rounds
    largest = 2 ** int(math.log2(card.gigabytes / GIGABYTES_A_REVIEW))
    if contender == "stock":  # it needs half the memory, as it predicts only the masked tokens
        largest *= 2
    largest = min(largest, size.update)
    return [largest // 2**halvings for halvings in reversed(range(size.rounds))]


def data_of(kind, count, *options):
    """Return the name of a data directory of ``count`` reviews of the slice, which is preprocessed on first use."""
    data = f"gpu-{kind}-{count}"
    if not (CACHE / data).exists():
        note(f"Preprocessing {count:,} reviews")
        masked_speed.preprocess(evenly_spaced(read_records(imdb_slice()), count), data, *options)
    return data


def model_of(size):
    """Return the name and config of RoBERTa-base, or of a toy with its tokenizer."""
    from transformers import AutoConfig, AutoTokenizer

    if size == FULL:
        return ROBERTA, AutoConfig.from_pretrained(ROBERTA)
    name = "toy-roberta"
    config = AutoConfig.from_pretrained(ROBERTA, **TOY_SHAPE)
    config.save_pretrained(CACHE / name)
    AutoTokenizer.from_pretrained(ROBERTA).save_pretrained(CACHE / name)
    return name, config


def adaptation(precision, card, size):
    """Run the contenders in turn. A round that fails is marked in the table, and the others go on."""
    model, config = model_of(size)
    data = data_of("roberta", size.masked, "--tokenizer", ROBERTA)
    mean_tokens = masked_speed.sample_sizes(config, data).mean()
    workers = min(MOST_WORKERS, CORES // 2)
    batches = {name: batches_of(name, card, size) for name in ("ours", *TARGETS)}
    rounds = {name: [] for name in batches}
    for turn in range(size.rounds):
        for name in rounds:
            batch = batches[name][turn]
            arguments = [batch, size.update // batch, precision, "--workers", workers, "--warm-up", "--random-weights"]
            if name == "stock":  # with a fixed number of reviews, its batches of short ones would not fill the card
                arguments += ["--max-tokens", round(batch * mean_tokens)]
            try:
                rounds[name].append(masked_speed.run_round(name, model, data, *arguments))
            except CommandFailed as failure:
                note(failure)
                rounds[name].append(None)

    paragraphs = [
        f"`{model}` with random weights, in {precision}, on {size.masked:,} reviews, in updates of about "
        f"{size.update:,}, after an epoch of warm-up:",
        adaptation_table(rounds, batches),
    ]
    our_rate = best_rate(rounds["ours"])
    if our_rate:
        paragraphs.append(masked_speed.efficiency(our_rate, config, data, precision, size.matrix))
    complete = all(None not in results for results in rounds.values())
    return Section("\n\n".join(paragraphs), complete)


def best_rate(results):
    """Return the rate of the best round, or None if all failed."""
    return max((result.rate for result in results if result), default=None)


def adaptation_table(rounds, batches):
    our_rate = best_rate(rounds["ours"])
    rows = []
    for name, results in rounds.items():
        sizes = ", ".join(map(str, batches[name]))
        rates = ", ".join(f"{result.rate:,.0f}" if result else "failed" for result in results)
        memory = ", ".join(f"{result.gigabytes:.1f}" if result else "failed" for result in results)
        its_rate = best_rate(results)
        ratio = f"{our_rate / its_rate:.2f}" if our_rate and its_rate else "unknown"
        rows.append((masked_speed.CONTENDERS[name], sizes, rates, ratio, TARGETS.get(name, ""), memory))
    header = (
        "contender",
        "reviews a batch, in each round",
        "tokens a second",
        "ours is this many times as fast",
        "target",
        "peak GB",
    )
    return markdown(header, rows)


def vectors(size):
    """Time the vectors on all of IMDB where it is at hand, as a smaller corpus trains in smaller batches."""
    on_all_of_imdb = size == FULL and (DATA / IMDB_ARCHIVE).exists()
    data = imdb_ngrams() if on_all_of_imdb else data_of("ngrams", size.vectors, "--ngrams", 3)
    return Section(vector_speed.pairs_on_gpu(data))


def section(name, card, size):
    if name == "vectors":
        return vectors(size)
    if name == "bf16" and not card.has_bf16:
        return Section("bf16 was not measured, as this card has none.")
    if name == "fp16" and card == NO_CARD:  # neither ours nor Trainer trains in fp16 on a CPU
        return adaptation("fp32", card, size)
    return adaptation(name, card, size)


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=SECTIONS)
    parser.add_argument("file", type=Path, help="the Markdown file that the section is added to")
    parser.add_argument("--rehearse", action="store_true", help="run at toy size, on the CPU")
    args = parser.parse_args()
    CACHE.mkdir(exist_ok=True)
    if args.rehearse:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    hide_other_cards()
    card = NO_CARD if args.rehearse else find_card()
    if card is None:
        sys.exit("gpu_speed.py: error: torch finds no CUDA GPU. Add --rehearse to try this on the CPU.")

    result = section(args.name, card, TOY if args.rehearse else FULL)
    text = f"{result.text}\n\nMeasured on {machine(card)}.\n"
    if args.rehearse:
        text = f"{REHEARSAL_NOTICE}\n\n{text}"
    print(text)
    with open(args.file, "a", encoding="utf-8") as file:
        print(text, file=file)
    if not result.complete:
        sys.exit(INCOMPLETE)


if __name__ == "__main__":
    main()
