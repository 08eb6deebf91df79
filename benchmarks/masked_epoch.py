"""One epoch of masked training by one contender, in a process of its own. masked_speed.py runs this.

Usage: masked_epoch.py CONTENDER MODEL DATA_DIR BATCH ACCUMULATED PRECISION
The last line is JSON. The clock runs from the first batch to the end of the last update, so start-up is left out.
"""

import json
import sys
import time
from itertools import chain

import torch
from common import CACHE, ROOT

contender, model, data, batch, accumulated, precision = sys.argv[1:]
times = []


def tick():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    times.append(time.perf_counter())


def with_fairseq():
    from fairseq.trainer import Trainer
    from fairseq_cli.train import cli_main

    counts = []

    def timed_step(trainer, samples, step=Trainer.train_step):
        if not times:
            tick()
        output = step(trainer, samples)
        tick()
        counts.extend(sample["ntokens"] for sample in samples)
        return output

    Trainer.train_step = timed_step
    flags = f"--criterion masked_lm --sample-break-mode eos --tokens-per-sample 512 --batch-size {batch}"
    flags += f" --update-freq {accumulated} --optimizer adam --lr 1e-5 --weight-decay 0.01 --max-epoch 1 --no-save"
    flags += " --disable-validation --distributed-world-size 1 --num-workers 0 --save-dir checkpoints/speed"
    flags += " --valid-subset train --ignore-unused-valid-subsets"  # stock fairseq loads one even so
    flags += " --fp16-init-scale 4" + ("" if precision == "fp32" else f" --{precision}")
    if contender == "stock":  # it adds <s> after cutting, and would drop what is then too long
        flags += " --task masked_lm --shorten-method truncate --tokens-per-sample 511 --max-positions 512"
    else:  # uniform, as the peers are
        flags += " --task nb_masked_lm --masking uniform"
    if "roberta" in model:
        from transformers import AutoConfig

        flags += f" --arch roberta_base --encoder-layers {AutoConfig.from_pretrained(model).num_hidden_layers}"
        flags += f" --finetune-from-model {model.split('/')[-1]}.pt"
    else:
        flags += f" --arch hf_encoder --hf-model {model}"
    sys.argv = ["fairseq-train", data, "--user-dir", str(ROOT / "nbmlm_fairseq"), *flags.split()]
    cli_main()
    return sum(counts)


def with_transformers():
    import transformers

    class Clock(transformers.TrainerCallback):
        def on_epoch_begin(self, *_, **__):
            tick()

        on_step_end = on_epoch_begin

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    with open(f"{data}.jsonl", encoding="utf-8") as file:
        rows = tokenizer([json.loads(line)["text"] for line in file], truncation=True, max_length=512).input_ids
    size = int(batch)
    if contender == "packed":  # in updates of as many tokens as the others'
        ids = list(chain.from_iterable(rows))
        size = round(len(ids) / len(rows) * size / 512)
        rows = [ids[start : start + 512] for start in range(0, len(ids), 512)]
        rows = rows[: len(rows) // size * size]
    arguments = transformers.TrainingArguments(
        CACHE / "checkpoints/speed",
        per_device_train_batch_size=size,
        gradient_accumulation_steps=int(accumulated),
        train_sampling_strategy="group_by_length" if contender == "grouped" else "random",
        num_train_epochs=1,
        learning_rate=1e-5,
        weight_decay=0.01,
        optim="adamw_torch_fused",
        max_grad_norm=0,
        fp16=precision == "fp16",
        bf16=precision == "bf16",
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        transformers.AutoModelForMaskedLM.from_pretrained(model, attn_implementation="sdpa"),
        arguments,
        transformers.DataCollatorForLanguageModeling(tokenizer),
        [{"input_ids": row} for row in rows],
        callbacks=[Clock()],
    )
    trainer.train()
    return sum(map(len, rows))


tokens = with_fairseq() if contender in ("ours", "stock") else with_transformers()
on_gpu = torch.cuda.max_memory_allocated() / 1e9 if torch.cuda.is_available() else None
print(json.dumps({"rate": tokens / (times[-1] - times[0]), "gpu_gigabytes": on_gpu}))
