"""The options that adapting and fine-tuning share."""

from dataclasses import dataclass, field

from fairseq.dataclass import FairseqDataclass


@dataclass
class EncoderOptions(FairseqDataclass):
    warmup_fraction: float = field(
        default=0.0,
        metadata={"help": "the share of all updates over which the learning rate warms up, if --warmup-updates is 0"},
    )
    require_pretrained: bool = field(default=False, metadata={"help": "refuse to start from random weights"})
    shared_batch: int = field(
        default=0,
        metadata={
            "help": "the samples in an update, for any number of processes. It applies only if it equals --batch-size "
            "times --update-freq; otherwise each process takes that many, as in stock fairseq"
        },
    )
    tokens_at_once: int = field(
        default=0,
        metadata={
            "help": "the most tokens in one pass through the model. An update's batches are joined or cut to fit, "
            "which leaves its gradient the same. 0 goes by the memory of the device"
        },
    )
    prefer_bf16: bool = field(default=False, metadata={"help": "take bf16 in place of --fp16 on a card that has it"})
    reuse_dataloader: bool = field(
        default=False, metadata={"help": "has no effect, as these tasks have their own loader"}
    )
