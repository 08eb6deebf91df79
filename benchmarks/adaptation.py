"""NB-MLM from pretrained weights on IMDB, through each of fairseq's launchers. Usage: adaptation.py [roberta] [small]

It prints each command and its losses.
"""

import json
import shlex
import shutil
import sys

from common import CACHE, ROOT, imdb_directory, measure

SMALL, USER_DIR = "google/bert_uncased_L-2_H-128_A-2", ROOT / "nbmlm_fairseq"
TORCHRUN = "torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 --no-python"


def run(command):
    print("$", command, flush=True)
    shutil.rmtree(CACHE / "checkpoints/adaptation", ignore_errors=True)
    records = [line for line in measure(*shlex.split(command)).output.splitlines() if '{"epoch"' in line]
    records = [json.loads(line[line.index("{") :]) for line in records]
    print("  train loss:", *[record["loss"] for record in records if "update" in record])
    print("  valid loss:", *[record["valid_loss"] for record in records if "valid_loss" in record], flush=True)


def each_launcher(data, flags, overrides, batch):
    train = f"fairseq-train {data} --user-dir {shlex.quote(str(USER_DIR))} --task nb_masked_lm --criterion masked_lm"
    train += f" {flags} --optimizer adam --log-format json --no-save --save-dir checkpoints/adaptation"
    run(f"{train} --batch-size {batch}")
    hydra = f"fairseq-hydra-train --config-dir {shlex.quote(str(USER_DIR / 'config'))} --config-name tapt"
    hydra += f" {shlex.quote(f'common.user_dir={USER_DIR}')} task.data={data} {overrides} dataset.batch_size={batch}"
    run(f"{hydra} optimization.update_freq=[1] common.log_format=json checkpoint.no_save=true")
    run(f"{TORCHRUN} {train} --batch-size {batch // 2} --distributed-world-size 2 --distributed-backend gloo")


models = sys.argv[1:] or ["roberta", "small"]
if "roberta" in models:
    if not (CACHE / "roberta.pt").exists():
        measure("nbmlm", "convert", "FacebookAI/roberta-base", "roberta.pt")
    each_launcher(
        imdb_directory("imdb-roberta").name,
        "--arch roberta_base --finetune-from-model roberta.pt --lr 1e-5 --max-update 3 --max-valid-steps 15"
        " --log-interval 1",
        "checkpoint.finetune_from_model=roberta.pt optimization.lr=[1e-5] optimization.max_update=3"
        " dataset.max_valid_steps=15 common.log_interval=1",
        batch=2,
    )
if "small" in models:
    each_launcher(
        imdb_directory("imdb-bert", "--tokenizer", SMALL).name,
        f"--arch hf_encoder --hf-model {SMALL} --tokens-per-sample 128 --lr 3e-4 --lr-scheduler polynomial_decay"
        " --warmup-fraction 0.06 --max-update 300 --validate-interval-updates 100",
        f"model.hf_model={SMALL} task.tokens_per_sample=128 optimization.lr=[3e-4] optimization.max_update=300"
        " dataset.validate_interval_updates=100 common.log_interval=100",
        batch=8,
    )
