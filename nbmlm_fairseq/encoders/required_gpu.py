"""Refuses to go on without a GPU where one was asked for or allotted.

If the driver is too old for its build, torch only warns, and fairseq then trains on the CPU for days.
"""

from __future__ import annotations

import os

import torch

from nbmlm_fairseq.errors import NbmlmError, first_line

_NO_CARDS = ("", "-1", "NoDevFiles")  # what users and schedulers put in CUDA_VISIBLE_DEVICES to hide every GPU


def require_gpu(reason: str, way_out: str) -> None:
    """Refuse if torch can use no GPU. ``reason`` says why one is expected, and ``way_out`` how to do without."""
    if not torch.cuda.is_available():
        raise NbmlmError(
            f"{reason}, but torch {torch.__version__} can use none: {_why_unusable()}. "
            f"Install a build of torch that suits the GPU's driver. To train on the CPU, {way_out}."
        )


def require_allotted_gpu() -> None:
    """Refuse if Slurm or CUDA_VISIBLE_DEVICES gave this process a GPU, and torch can use none."""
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
