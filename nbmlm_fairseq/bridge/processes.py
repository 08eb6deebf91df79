"""Decisions that every process of a run must take alike."""

from __future__ import annotations

import torch
import torch.distributed as dist


def in_any_process(value: int) -> int:
    """The highest of the processes' values. All of them must ask."""
    if not dist.is_initialized():
        return int(value)
    shared = torch.tensor(int(value), device="cuda" if dist.get_backend() == "nccl" else "cpu")
    dist.all_reduce(shared, dist.ReduceOp.MAX)
    return int(shared)
