"""Fits a run's precision and processes to the machine, so that one config serves any card, and a CPU too."""

from __future__ import annotations

from typing import Any

import torch

from nbmlm_fairseq.encoders.devices import has_bf16
from nbmlm_fairseq.tasks.run.starting import Start


def fit_to_device(config: Any, prefer_bf16: bool, start: Start | None) -> None:
    common = config.common
    if common.bf16 or common.amp:  # the shipped configs ask for fp16, which fairseq would apply as well
        common.fp16 = False
    if not _uses_gpu(config):
        common.fp16 = False
        common.memory_efficient_fp16 = False
        # fairseq always passes a GPU's number to torch's own DistributedDataParallel.
        if str(config.distributed_training.ddp_backend) in ("pytorch_ddp", "c10d"):
            config.distributed_training.ddp_backend = "legacy_ddp"
    elif prefer_bf16 and common.fp16 and not common.memory_efficient_fp16 and _can_use_bf16(config, start):
        common.fp16 = False
        common.bf16 = True


def describe_device(config: Any) -> str:
    """Return the device and the precision, as in "NVIDIA A100 in bf16"."""
    device = torch.cuda.get_device_name() if _uses_gpu(config) else "the CPU"
    precisions = {"fp16": config.common.fp16, "bf16": config.common.bf16, "fp16 under autocast": config.common.amp}
    precision = next((name for name, is_on in precisions.items() if is_on), "fp32")
    return f"{device} in {precision}"


def rounds_the_model(config: Any) -> bool:
    """Tell whether fairseq's trainer casts the model to half precision. A sharded model keeps its own fp32 weights."""
    is_sharded = str(config.distributed_training.ddp_backend) == "fully_sharded"
    return (config.common.fp16 or config.common.bf16) and not is_sharded


def keeps_batches_as_they_are(config: Any) -> bool:
    """Tell whether a process must take exactly one pass for each batch.

    A sharded model's processes talk to each other in every pass, and a TPU compiles each new shape.
    """
    return config.common.tpu or str(config.distributed_training.ddp_backend) == "fully_sharded"


def _uses_gpu(config: Any) -> bool:
    return torch.cuda.is_available() and not config.common.cpu


def _can_use_bf16(config: Any, start: Start | None) -> bool:
    """A resumed run keeps its precision on any card, as fairseq lays the optimiser's state out differently for each."""
    if start and start.loads_optimizer and start.checkpoint.state.get("last_optimizer_state"):
        return bool(start.checkpoint.saved_config["common"]["bf16"])
    return has_bf16() and str(config.distributed_training.ddp_backend) != "fully_sharded"
