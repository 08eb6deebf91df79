"""Masking and batching as a share of an update of the small model, on IMDB, with no loader workers to hide it."""

import time

import numpy as np
from common import ROOT, hardware, imdb_directory
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.trainer import Trainer

import nbmlm_fairseq.tasks  # noqa: F401

MODEL, UPDATES = "google/bert_uncased_L-2_H-128_A-2", 30


def set_up(*more):
    flags = f"--criterion masked_lm --arch hf_encoder --hf-model {MODEL} --optimizer adam --lr 1e-4 --batch-size 16"
    flags += " --task nb_masked_lm --sample-break-mode eos --tokens-per-sample 512 --cpu --distributed-world-size 1"
    data = imdb_directory("imdb-bert", "--tokenizer", MODEL)
    arguments = [str(data), "--user-dir", str(ROOT / "nbmlm_fairseq"), *flags.split(), *more]
    config = convert_namespace_to_omegaconf(options.parse_args_and_arch(options.get_training_parser(), arguments))
    return tasks.setup_task(config.task), config


def batches(task):
    """Some batches, and the seconds that each took. Dealing the epoch is charged to its batches evenly."""
    task.load_dataset("train")
    dataset, start = task.dataset("train"), time.perf_counter()
    dealt = dataset.batch_by_size(dataset.ordered_indices(), max_sentences=16)
    dealing, start = (time.perf_counter() - start) / len(dealt), time.perf_counter()
    chosen = [dealt[i] for i in np.linspace(0, len(dealt) - 1, UPDATES + 2, dtype=int)[1:-1]]  # every length
    made = [dataset.collater([dataset[i] for i in batch]) for batch in chosen]
    return made, dealing + (time.perf_counter() - start) / UPDATES


task, config = set_up()
trainer = Trainer(config, task, task.build_model(config.model), task.build_criterion(config.criterion))
made, _ = batches(task)
trainer.train_step(made[:1])
start = time.perf_counter()
for batch in made:
    trainer.train_step([batch])
update = (time.perf_counter() - start) / UPDATES

print(f"{hardware()}\nan update of 16 reviews: {1000 * update:.0f} ms")
for name, more in {
    "nb": [],
    "uniform": ["--masking", "uniform"],
    "nb, whole words": ["--mask-whole-words"],
    "stock masked_lm": ["--task", "masked_lm", "--shorten-method", "truncate"],
}.items():
    seconds = batches(set_up(*more)[0])[1]
    print(f"{name}: {1000 * seconds:.1f} ms a batch, {seconds / update:.2%} of an update")
