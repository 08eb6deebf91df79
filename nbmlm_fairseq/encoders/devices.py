"""What this machine and its torch offer: GPUs, precisions, threads and memory."""

from __future__ import annotations

import ctypes
import logging
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from nbmlm_fairseq.errors import NbmlmError, first_line

log = logging.getLogger(__name__)

_FIRST_CAPABILITY_WITH_BF16 = 8  # Ampere's
_NO_CARDS = ("", "-1", "NoDevFiles")  # what users and schedulers put in CUDA_VISIBLE_DEVICES to hide every GPU
# The numbers of two of mallopt's parameters, from malloc.h, and the highest value that it takes.
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_HIGHEST = 2**31 - 1


def gpu_count() -> int:
    """Return the number of visible GPUs. This makes no CUDA context, so it takes none of their memory."""
    return torch.cuda.device_count()


def has_bf16() -> bool:
    """Return whether the current GPU computes in bf16. Torch's own answer is yes also where it only emulates that."""
    return torch.cuda.get_device_capability()[0] >= _FIRST_CAPABILITY_WITH_BF16


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def sent(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy a tensor from the host, which goes on at once."""
    if device.type == "cuda":  # from memory that is not pinned, it would wait
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def mixed_precision() -> torch.autocast:
    """Return a context in which a GPU computes in bf16 if it can, and else in fp16. Without a GPU it does nothing."""
    if not torch.cuda.is_available():
        return torch.autocast("cpu", enabled=False)
    return torch.autocast("cuda", torch.bfloat16 if has_bf16() else torch.float16)


def fast_precision() -> torch.autocast:
    """Return a context in which matrix products take 16 bits, on a GPU and on a CPU that is faster so."""
    if torch.cuda.is_available():
        return mixed_precision()
    return torch.autocast("cpu", torch.bfloat16, enabled=cpu_has_bf16())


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


def require_gpu(reason: str, way_out: str) -> None:
    """Refuse if torch can use no GPU. ``reason`` says why one is expected, and ``way_out`` how to do without."""
    if not torch.cuda.is_available():
        raise NbmlmError(
            f"{reason}, but torch {torch.__version__} can use none: {_why_unusable()}. "
            f"Install a build of torch that suits the GPU's driver. To train on the CPU, {way_out}."
        )


def require_allotted_gpu() -> None:
    """Refuse if Slurm or CUDA_VISIBLE_DEVICES gave this process a GPU, and torch can use none.

    If the driver is too old for its build, torch only warns, and fairseq then trains on the CPU for days.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible in _NO_CARDS:
        return
    way_out = "set CUDA_VISIBLE_DEVICES to an empty string"
    if os.environ.get("SLURM_GPUS_ON_NODE", "0") != "0":
        require_gpu("Slurm gave this job a GPU", way_out)
    elif visible:
        require_gpu(f"CUDA_VISIBLE_DEVICES={visible} names a GPU", way_out)


def _why_unusable() -> str:
    try:
        torch.cuda.init()
    except (AssertionError, RuntimeError) as error:  # the first is from a build without CUDA
        return first_line(error)
    return "it finds no device"


def reuse_memory() -> None:
    """Have glibc keep freed memory for the rest of the process.

    It would give each large tensor fresh pages, which the kernel zeroes: several times as slow as a pass over them.
    This does nothing with another C library, or if the user has set MALLOC_MMAP_THRESHOLD_.
    """
    if platform.libc_ver()[0] == "glibc" and "MALLOC_MMAP_THRESHOLD_" not in os.environ:
        for parameter in (_TRIM_THRESHOLD, _MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, _HIGHEST)


def torch_has(name: str, without_it: str) -> bool:
    """Return whether torch still has a private function. If not, warn once of what happens ``without_it``."""
    if hasattr(torch, name):
        return True
    _warn_once(name, without_it)
    return False


@cache
def _warn_once(name: str, without_it: str) -> None:
    log.warning(
        "torch %s has no %s, so %s. For full speed, install a version of torch that docs/install.md lists",
        torch.__version__,
        name,
        without_it,
    )
