"""What the workflows, which do not import torch, ask of this process's GPUs and threads."""

from __future__ import annotations

import torch


def gpu_count() -> int:
    return torch.cuda.device_count()


def release_gpu() -> None:
    torch.cuda.empty_cache()


def use_threads(count: int) -> None:
    torch.set_num_threads(count)
