"""This process's GPUs and threads, for the code above this layer, which does not import torch itself."""

from __future__ import annotations

import torch


def gpu_count() -> int:
    return torch.cuda.device_count()


def release_gpu() -> None:
    """Give back the GPU memory that torch holds but no longer uses, so that another process can have it."""
    torch.cuda.empty_cache()


def use_threads(count: int) -> None:
    torch.set_num_threads(count)


def has_bf16() -> bool:
    return torch.cuda.get_device_capability()[0] >= 8
