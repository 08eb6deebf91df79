"""The options that adapting and fine-tuning share."""

from dataclasses import dataclass, field

from fairseq.dataclass import FairseqDataclass


@dataclass
class EncoderOptions(FairseqDataclass):
    warmup_fraction: float = field(
        default=0.0, metadata={"help": "share of the updates to warm up for, if --warmup-updates is 0"}
    )
    require_pretrained: bool = field(default=False, metadata={"help": "refuse to start from random weights"})
    shared_batch: int = field(
        default=0, metadata={"help": "if --batch-size times --update-freq is this, processes share it, not multiply it"}
    )
    reuse_dataloader: bool = field(default=False, metadata={"help": "no effect: each epoch gets new workers"})
