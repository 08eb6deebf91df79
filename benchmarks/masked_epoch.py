"""One epoch of masked training by one contender, in a process of its own. masked_speed.py runs this.

The last line of output is JSON. The clock runs from the first batch to the end of the last update, so start-up is
left out.
"""

import json
import sys
import time
from argparse import ArgumentParser
from itertools import chain

import torch
from common import CACHE, USER_DIR, WINDOW

THROUGH_FAIRSEQ = ("ours", "stock")
THROUGH_TRANSFORMERS = ("packed", "grouped", "lines")


class Clock:
    """Measures from its first tick to its last."""

    def __init__(self):
        self.ticks = []

    def tick(self):
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.ticks.append(time.perf_counter())

    @property
    def seconds(self):
        return self.ticks[-1] - self.ticks[0]


def fairseq_flags(args):
    flags = (
        f"--criterion masked_lm --sample-break-mode eos --tokens-per-sample {WINDOW} --batch-size {args.batch}"
        f" --update-freq {args.accumulated} --optimizer adam --lr 1e-5 --weight-decay 0.01 --max-epoch 1 --no-save"
        " --disable-validation --distributed-world-size 1 --num-workers 0 --save-dir checkpoints/speed"
        " --fp16-init-scale 4"
    )
    flags += " --valid-subset train --ignore-unused-valid-subsets"  # stock fairseq loads one even without validation
    if args.precision != "fp32":
        flags += f" --{args.precision}"
    if args.contender == "stock":  # it adds <s> after cutting, and would drop what is then too long
        flags += f" --task masked_lm --shorten-method truncate --tokens-per-sample {WINDOW - 1}"
        flags += f" --max-positions {WINDOW}"
    else:  # uniform, as the peers are
        flags += " --task nb_masked_lm --masking uniform"
    if "roberta" in args.model:
        from transformers import AutoConfig

        layers = AutoConfig.from_pretrained(args.model).num_hidden_layers
        flags += f" --arch roberta_base --encoder-layers {layers} --finetune-from-model {args.model.split('/')[-1]}.pt"
    else:
        flags += f" --arch hf_encoder --hf-model {args.model}"
    return flags.split()


def train_with_fairseq(args, clock):
    """Run fairseq-train in this process, with the clock on its updates. Return the number of tokens."""
    from fairseq.trainer import Trainer
    from fairseq_cli.train import cli_main

    token_counts = []
    train_step = Trainer.train_step

    def timed_step(trainer, samples):
        if not clock.ticks:
            clock.tick()
        output = train_step(trainer, samples)
        clock.tick()
        token_counts.extend(sample["ntokens"] for sample in samples)
        return output

    Trainer.train_step = timed_step
    sys.argv = ["fairseq-train", args.data, "--user-dir", str(USER_DIR), *fairseq_flags(args)]
    cli_main()
    return sum(token_counts)


def packed(rows, batch_size):
    """Join the reviews into full windows. Return those, and a batch size that holds as many tokens as before."""
    ids = list(chain.from_iterable(rows))
    mean_length = len(ids) / len(rows)
    batch_size = round(mean_length * batch_size / WINDOW)
    windows = [ids[start : start + WINDOW] for start in range(0, len(ids), WINDOW)]
    whole_batches = len(windows) // batch_size
    return windows[: whole_batches * batch_size], batch_size


def train_with_transformers(args, clock):
    """Run Transformers' Trainer, with the clock on its updates. Return the number of tokens."""
    import transformers

    class Ticker(transformers.TrainerCallback):
        def on_epoch_begin(self, *_, **__):
            clock.tick()

        def on_step_end(self, *_, **__):
            clock.tick()

    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    with open(f"{args.data}.jsonl", encoding="utf-8") as file:
        texts = [json.loads(line)["text"] for line in file]
    rows = tokenizer(texts, truncation=True, max_length=WINDOW).input_ids
    batch_size = args.batch
    if args.contender == "packed":
        rows, batch_size = packed(rows, batch_size)
    arguments = transformers.TrainingArguments(
        CACHE / "checkpoints/speed",
        per_device_train_batch_size=batch_size,
        gradient_accumulation_steps=args.accumulated,
        train_sampling_strategy="group_by_length" if args.contender == "grouped" else "random",
        num_train_epochs=1,
        learning_rate=1e-5,
        weight_decay=0.01,
        optim="adamw_torch_fused",
        max_grad_norm=0,
        fp16=args.precision == "fp16",
        bf16=args.precision == "bf16",
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        model=transformers.AutoModelForMaskedLM.from_pretrained(args.model, attn_implementation="sdpa"),
        args=arguments,
        data_collator=transformers.DataCollatorForLanguageModeling(tokenizer),
        train_dataset=[{"input_ids": row} for row in rows],
        callbacks=[Ticker()],
    )
    trainer.train()
    return sum(map(len, rows))


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("contender", choices=[*THROUGH_FAIRSEQ, *THROUGH_TRANSFORMERS])
    parser.add_argument("model", help="a hub name")
    parser.add_argument("data", help="a data directory; DATA.jsonl holds the same reviews")
    parser.add_argument("batch", type=int, help="the reviews in a batch")
    parser.add_argument("accumulated", type=int, help="the batches in an update")
    parser.add_argument("precision", choices=["fp32", "fp16", "bf16"])
    args = parser.parse_args()

    clock = Clock()
    train = train_with_fairseq if args.contender in THROUGH_FAIRSEQ else train_with_transformers
    tokens = train(args, clock)
    gpu_gigabytes = torch.cuda.max_memory_allocated() / 1e9 if torch.cuda.is_available() else None
    print(json.dumps({"rate": tokens / clock.seconds, "gpu_gigabytes": gpu_gigabytes}))


if __name__ == "__main__":
    main()
