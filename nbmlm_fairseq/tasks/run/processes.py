"""Decisions that every process of a run must take alike."""

from __future__ import annotations

import torch
import torch.distributed as dist


def in_any_process(condition: bool) -> bool:
    """Return whether the condition holds in any process. Each process waits here until all of them have asked."""
    if not dist.is_initialized():
        return condition
    device = "cuda" if dist.get_backend() == "nccl" else "cpu"
    shared = torch.tensor(int(condition), device=device)
    dist.all_reduce(shared, dist.ReduceOp.MAX)
    return bool(shared)


def wait_for_all_processes() -> None:
    in_any_process(False)
