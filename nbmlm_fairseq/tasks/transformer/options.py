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
    reuse_dataloader: bool = field(
        default=False, metadata={"help": "has no effect: each epoch gets new loader workers, so that its masks are new"}
    )
