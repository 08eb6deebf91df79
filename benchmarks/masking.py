"""Updates of the small model under each masking, in turn, with no loader worker to hide it. speed.py runs this."""

import time

import numpy as np
from common import ROOT, imdb_directory, markdown
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.trainer import Trainer

import nbmlm_fairseq.tasks  # noqa: F401

MODEL, UPDATES = "google/bert_uncased_L-2_H-128_A-2", 40


def set_up(*more):
    flags = f"--criterion masked_lm --arch hf_encoder --hf-model {MODEL} --optimizer adam --lr 1e-4 --batch-size 16"
    flags += " --task nb_masked_lm --sample-break-mode eos --tokens-per-sample 512 --cpu --distributed-world-size 1"
    data = imdb_directory("imdb-bert", "--tokenizer", MODEL)
    arguments = [str(data), "--user-dir", str(ROOT / "nbmlm_fairseq"), *flags.split(), *more]
    config = convert_namespace_to_omegaconf(options.parse_args_and_arch(options.get_training_parser(), arguments))
    return tasks.setup_task(config.task), config


def dataset_of(*more):
    task = set_up(*more)[0]
    task.load_dataset("train")
    return task.dataset("train")


task, config = set_up()
model = task.build_model(config.model)
trainer = Trainer(config, task, model, task.build_criterion(config.criterion))
task.begin_epoch(1, model)
datasets = {
    "uniform": dataset_of("--masking", "uniform"),
    "NB": dataset_of(),
    "NB, whole words": dataset_of("--mask-whole-words"),
}
dealt = datasets["NB"].batch_by_size(datasets["NB"].ordered_indices(), max_sentences=16)
seconds = {name: [] for name in datasets}
for turn, number in enumerate(np.linspace(len(dealt) - 2, 0, UPDATES + 1, dtype=int)):  # every length
    for name in np.roll(list(datasets), turn):
        start = time.perf_counter()
        batch = datasets[name].collater([datasets[name][i] for i in dealt[number]])
        made = time.perf_counter()
        trainer.train_step([batch])
        seconds[name].append((made - start, time.perf_counter() - start))

rows, uniform = [], np.array(seconds["uniform"])[1:, 1]
for name in datasets:
    masking, whole = np.array(seconds[name])[1:].T  # the first turn warms up
    ratios = np.log(whole / uniform)
    ratio = f"{np.exp(ratios.mean()):.3f} ± {2 * ratios.std() / len(ratios) ** 0.5:.3f}"
    rows.append((name, f"{1000 * whole.mean():.0f}", ratio, f"{masking.sum() / whole.sum():.2%}"))
header = ("masking", "ms an update", "over uniform, ± two standard errors", "masking and batching")
print(f"RESULT\n{markdown(header, rows)}")
