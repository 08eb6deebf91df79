"""NB-MLM from pretrained weights on IMDB, through each of fairseq's launchers. By default it runs both models.

It prints each command and its losses.
"""

import json
import shlex
import shutil

from common import CACHE, ROBERTA, SMALL_MODEL, USER_DIR, chosen_names, imdb_directory, measure

TORCHRUN = "torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 --no-python"


def run(command):
    """Run a training command from the start, and print the losses in its log."""
    print("$", command, flush=True)
    shutil.rmtree(CACHE / "checkpoints/adaptation", ignore_errors=True)
    lines = measure(*shlex.split(command)).output.splitlines()
    records = [json.loads(line[line.index("{") :]) for line in lines if '{"epoch"' in line]
    print("  train loss:", *[record["loss"] for record in records if "update" in record])
    print("  valid loss:", *[record["valid_loss"] for record in records if "valid_loss" in record], flush=True)


def run_each_launcher(data, flags, overrides, batch):
    """Train three times. ``flags`` are for fairseq-train, and ``overrides`` say the same to Hydra."""
    user_dir = shlex.quote(str(USER_DIR))
    train = (
        f"fairseq-train {data} --user-dir {user_dir} --task nb_masked_lm --criterion masked_lm {flags}"
        " --optimizer adam --log-format json --no-save --save-dir checkpoints/adaptation"
    )
    run(f"{train} --batch-size {batch}")
    run(
        f"fairseq-hydra-train --config-dir {user_dir}/config --config-name tapt common.user_dir={user_dir}"
        f" task.data={data} {overrides} dataset.batch_size={batch} optimization.update_freq=[1]"
        " common.log_format=json checkpoint.no_save=true"
    )
    run(f"{TORCHRUN} {train} --batch-size {batch // 2} --distributed-world-size 2 --distributed-backend gloo")


def roberta():
    if not (CACHE / "roberta.pt").exists():
        measure("nbmlm", "convert", ROBERTA, "roberta.pt")
    flags = (
        "--arch roberta_base --finetune-from-model roberta.pt --lr 1e-5 --max-update 3 --max-valid-steps 15"
        " --log-interval 1"
    )
    overrides = (
        "checkpoint.finetune_from_model=roberta.pt optimization.lr=[1e-5] optimization.max_update=3"
        " dataset.max_valid_steps=15 common.log_interval=1"
    )
    run_each_launcher(imdb_directory("imdb-roberta").name, flags, overrides, batch=2)


def small():
    flags = (
        f"--arch hf_encoder --hf-model {SMALL_MODEL} --tokens-per-sample 128 --lr 3e-4 --lr-scheduler polynomial_decay"
        " --warmup-fraction 0.06 --max-update 300 --validate-interval-updates 100"
    )
    overrides = (
        f"model.hf_model={SMALL_MODEL} task.tokens_per_sample=128 optimization.lr=[3e-4] optimization.max_update=300"
        " dataset.validate_interval_updates=100 common.log_interval=100"
    )
    run_each_launcher(imdb_directory("imdb-bert", "--tokenizer", SMALL_MODEL).name, flags, overrides, batch=8)


def main():
    models = {"roberta": roberta, "small": small}
    for name in chosen_names(models, __doc__) or models:
        models[name]()


if __name__ == "__main__":
    main()
