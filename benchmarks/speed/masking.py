"""Updates of the small model under each masking in turn, with no loader to hide its cost. speed.py runs this."""

import time

import numpy as np
from common import SMALL_MODEL, TABLE_MARK, USER_DIR, WINDOW, imdb_directory, markdown
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.trainer import Trainer

import nbmlm_fairseq.tasks  # noqa: F401

UPDATES = 40
BATCH = 16
MASKINGS = {"uniform": ["--masking", "uniform"], "NB": [], "NB, whole words": ["--mask-whole-words"]}


def training_config(more_flags):
    flags = (
        f"--task nb_masked_lm --criterion masked_lm --arch hf_encoder --hf-model {SMALL_MODEL} --optimizer adam"
        f" --lr 1e-4 --batch-size {BATCH} --sample-break-mode eos --tokens-per-sample {WINDOW} --cpu"
        " --distributed-world-size 1"
    )
    data = imdb_directory("imdb-bert", "--tokenizer", SMALL_MODEL)
    arguments = [str(data), "--user-dir", str(USER_DIR), *flags.split(), *more_flags]
    return convert_namespace_to_omegaconf(options.parse_args_and_arch(options.get_training_parser(), arguments))


def new_trainer():
    config = training_config([])
    task = tasks.setup_task(config.task)
    model = task.build_model(config.model)
    trainer = Trainer(config, task, model, task.build_criterion(config.criterion))
    task.begin_epoch(1, model)
    return trainer


def masked_dataset(flags):
    task = tasks.setup_task(training_config(flags).task)
    task.load_dataset("train")
    return task.dataset("train")


def time_updates(trainer, datasets):
    """Return two dicts of each masking's seconds: those of making each batch, and those of each whole update."""
    batches = datasets["NB"].batch_by_size(datasets["NB"].ordered_indices(), max_sentences=BATCH)
    last_full_batch = len(batches) - 2
    of_every_length = np.linspace(last_full_batch, 0, UPDATES + 1, dtype=int)
    making = {name: [] for name in datasets}
    whole = {name: [] for name in datasets}
    for turn, number in enumerate(of_every_length):
        for name in np.roll(list(datasets), turn):  # so that none always goes first
            dataset = datasets[name]
            start = time.perf_counter()
            batch = dataset.collater([dataset[index] for index in batches[number]])
            made = time.perf_counter()
            trainer.train_step([batch])
            if turn > 0:  # the first turn warms up
                whole[name].append(time.perf_counter() - start)
                making[name].append(made - start)
    return making, whole


def main():
    trainer = new_trainer()
    datasets = {name: masked_dataset(flags) for name, flags in MASKINGS.items()}
    making, whole = time_updates(trainer, datasets)
    rows = []
    for name in datasets:
        log_ratios = np.log(np.divide(whole[name], whole["uniform"]))
        standard_error = log_ratios.std() / len(log_ratios) ** 0.5
        ratio = f"{np.exp(log_ratios.mean()):.3f} ± {2 * standard_error:.3f}"
        rows.append((name, f"{1000 * np.mean(whole[name]):.0f}", ratio, f"{sum(making[name]) / sum(whole[name]):.2%}"))
    header = ("masking", "ms an update", "times uniform masking's time", "share spent on masking and batching")
    print(TABLE_MARK + markdown(header, rows))


if __name__ == "__main__":
    main()
