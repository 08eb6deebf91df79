"""This process's GPUs and threads. The code above this layer, which does not import torch itself, asks here too."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch

_FIRST_CAPABILITY_WITH_BF16 = 8  # Ampere's


def gpu_count() -> int:
    """Return the number of visible GPUs. This makes no CUDA context, so it takes none of their memory."""
    return torch.cuda.device_count()


def has_bf16() -> bool:
    """Return whether the current GPU computes in bf16. Torch's own answer is yes also where it only emulates that."""
    return torch.cuda.get_device_capability()[0] >= _FIRST_CAPABILITY_WITH_BF16


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def mixed_precision() -> torch.autocast:
    """Return a context in which a GPU computes in bf16 if it can, and else in fp16. Without a GPU it does nothing."""
    if not torch.cuda.is_available():
        return torch.autocast("cpu", enabled=False)
    return torch.autocast("cuda", torch.bfloat16 if has_bf16() else torch.float16)


def describe_device() -> str:
    """Return, in words, where ``best_device`` computes under ``mixed_precision``."""
    if not torch.cuda.is_available():
        return "the CPU, in fp32"
    precision = "bf16" if has_bf16() else "fp16"
    return f"{torch.cuda.get_device_name()}, in {precision}"


def use_threads(count: int) -> None:
    torch.set_num_threads(count)


def cpu_has_bf16() -> bool:
    """Return whether this CPU has instructions for bf16, with which a matrix product takes half the time."""
    capabilities = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    return bool(capabilities.get("avx512_bf16")) and torch.backends.mkldnn.is_available()


@contextmanager
def with_threads(count: int) -> Iterator[None]:
    """Have torch compute with that many threads until the block ends. 0 leaves the number as it is."""
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
