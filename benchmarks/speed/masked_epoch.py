"""Masked training by one contender, in a process of its own. masked_speed.py and gpu_speed.py run this.

The last line of output is JSON. The clock runs from the first batch to the end of the last update, so start-up is
left out. With --warm-up there are two epochs, and it starts after the second one's first update. By then a GPU has
met the batches' shapes, and the loader's workers are running.
"""

import json
import sys
import time
from argparse import ArgumentParser
from itertools import chain
from unittest.mock import patch

import torch
import transformers
from common import CACHE, USER_DIR, read_records, window_of

THROUGH_FAIRSEQ = ("ours", "stock")
THROUGH_TRANSFORMERS = ("packed", "grouped", "lines")


class Clock:
    """Counts the seconds and the tokens from its first tick in an epoch to its last. The last epoch is the result."""

    def __init__(self, warm_up):
        self.warm_up = warm_up
        self.begin_epoch()

    def begin_epoch(self):
        self.ticks = []
        self.tokens = 0

    def begin_batch(self, tokens):
        """``tokens`` may be a tensor, which is not read before the end, so that counting never waits for a GPU."""
        if not self.ticks and not self.warm_up:
            self.tick()
        if self.ticks:
            self.tokens += tokens

    def tick(self):
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.ticks.append(time.perf_counter())

    @property
    def rate(self):
        return int(self.tokens) / (self.ticks[-1] - self.ticks[0])


def fairseq_flags(args, config):
    window = window_of(config)
    flags = (
        f"--criterion masked_lm --sample-break-mode eos --tokens-per-sample {window} --max-positions {window}"
        f" --update-freq {args.accumulated} --optimizer adam --lr 1e-5 --weight-decay 0.01 --max-epoch {args.epochs}"
        f" --no-save --disable-validation --distributed-world-size 1 --num-workers {args.workers}"
        " --save-dir checkpoints/speed --fp16-init-scale 4"
    )
    flags += f" --max-tokens {args.max_tokens}" if args.max_tokens else f" --batch-size {args.batch}"
    flags += " --valid-subset train --ignore-unused-valid-subsets"  # stock fairseq loads one even without validation
    if args.precision != "fp32":
        flags += f" --{args.precision}"
    if args.contender == "stock":  # it adds <s> after cutting, and would drop what is then too long
        flags += f" --task masked_lm --shorten-method truncate --tokens-per-sample {window - 1}"
    else:  # uniform, as the peers are
        flags += " --task nb_masked_lm --masking uniform"
    if config.model_type == "roberta":
        flags += (
            f" --arch roberta_base --encoder-layers {config.num_hidden_layers} --encoder-embed-dim {config.hidden_size}"
            f" --encoder-ffn-embed-dim {config.intermediate_size}"
            f" --encoder-attention-heads {config.num_attention_heads}"
        )
        if not args.random_weights:
            flags += f" --finetune-from-model {args.model.split('/')[-1]}.pt"
    else:
        flags += f" --arch hf_encoder --hf-model {args.model}"
    return flags.split()


def train_with_fairseq(args, config, clock):
    """Run fairseq-train in this process, with the clock on its updates."""
    from fairseq_cli import train as command

    train_epoch = command.train

    def timed_epoch(cfg, trainer, task, epoch_iterator):
        is_warm_up = epoch_iterator.next_epoch_idx < args.epochs
        # The clock goes on the trainer itself, and last. So it is outside whatever the task wraps around train_step.
        train_step = trainer.train_step

        def timed_step(samples):
            updates = trainer.get_num_updates()
            clock.begin_batch(sum(sample["ntokens"] for sample in samples))
            output = train_step(samples)
            if trainer.get_num_updates() == updates and not is_warm_up:  # in warm-up, the loss scale may settle
                sys.exit("fairseq dropped an update, for lack of memory or an overflow, so its rate would be false.")
            clock.tick()
            return output

        clock.begin_epoch()
        with patch.object(trainer, "train_step", timed_step):
            return train_epoch(cfg, trainer, task, epoch_iterator)

    command.train = timed_epoch
    sys.argv = ["fairseq-train", args.data, "--user-dir", str(USER_DIR), *fairseq_flags(args, config)]
    command.cli_main()


def packed(rows, batch_size, window):
    """Join the reviews into full windows. Return those, and a batch size that holds as many tokens as before."""
    ids = list(chain.from_iterable(rows))
    mean_length = len(ids) / len(rows)
    batch_size = round(mean_length * batch_size / window)
    windows = [ids[start : start + window] for start in range(0, len(ids), window)]
    whole_batches = len(windows) // batch_size
    return windows[: whole_batches * batch_size], batch_size


def train_with_transformers(args, config, clock):
    """Run Transformers' Trainer, with the clock on its updates."""

    class Ticker(transformers.TrainerCallback):
        def on_epoch_begin(self, *_, **__):
            clock.begin_epoch()

        def on_step_end(self, *_, **__):
            clock.tick()

    class CountingTrainer(transformers.Trainer):
        def training_step(self, model, inputs, *rest, **options):
            clock.begin_batch(inputs["attention_mask"].sum())
            return super().training_step(model, inputs, *rest, **options)

    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    texts = [review["text"] for review in read_records(f"{args.data}.jsonl")]
    rows = tokenizer(texts, truncation=True, max_length=window_of(config)).input_ids
    batch_size = args.batch
    if args.contender == "packed":
        rows, batch_size = packed(rows, batch_size, window_of(config))
    if args.random_weights:
        model = transformers.AutoModelForMaskedLM.from_config(config, attn_implementation="sdpa")
    else:
        model = transformers.AutoModelForMaskedLM.from_pretrained(args.model, attn_implementation="sdpa")
    arguments = transformers.TrainingArguments(
        CACHE / "checkpoints/speed",
        per_device_train_batch_size=batch_size,
        gradient_accumulation_steps=args.accumulated,
        train_sampling_strategy="group_by_length" if args.contender == "grouped" else "random",
        num_train_epochs=args.epochs,
        dataloader_num_workers=args.workers,
        dataloader_prefetch_factor=args.accumulated if args.workers else None,  # it takes an update's batches at once
        logging_nan_inf_filter=False,  # which waits for the GPU at each batch
        use_cpu=not torch.cuda.is_available(),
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
    trainer = CountingTrainer(
        model=model,
        args=arguments,
        data_collator=transformers.DataCollatorForLanguageModeling(tokenizer),
        train_dataset=[{"input_ids": row} for row in rows],
        callbacks=[Ticker()],
    )
    trainer.train()


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("contender", choices=[*THROUGH_FAIRSEQ, *THROUGH_TRANSFORMERS])
    parser.add_argument("model", help="a hub name, or a folder in the cache")
    parser.add_argument("data", help="a data directory; DATA.jsonl holds the same reviews")
    parser.add_argument("batch", type=int, help="the reviews in a batch")
    parser.add_argument("accumulated", type=int, help="the batches in an update")
    parser.add_argument("precision", choices=["fp32", "fp16", "bf16"])
    parser.add_argument("--max-tokens", type=int, help="fairseq fills a batch up to this many tokens instead")
    parser.add_argument("--workers", type=int, default=0, help="the loader's processes")
    parser.add_argument("--warm-up", action="store_true", help="train for an epoch before the timed one")
    parser.add_argument("--random-weights", action="store_true", help="load only the config and tokenizer of a RoBERTa")
    args = parser.parse_args()
    args.epochs = 2 if args.warm_up else 1

    clock = Clock(args.warm_up)
    train = train_with_fairseq if args.contender in THROUGH_FAIRSEQ else train_with_transformers
    train(args, transformers.AutoConfig.from_pretrained(args.model), clock)
    gpu_gigabytes = torch.cuda.max_memory_allocated() / 1e9 if torch.cuda.is_available() else None
    print(json.dumps({"rate": clock.rate, "tokens": int(clock.tokens), "gpu_gigabytes": gpu_gigabytes}))


if __name__ == "__main__":
    main()
