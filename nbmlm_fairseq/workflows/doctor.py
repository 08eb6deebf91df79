"""What this installation has and lacks. Heavy libraries are tried in another process, where a crash does no harm."""

from __future__ import annotations

import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from importlib import metadata
from typing import NamedTuple

from nbmlm_fairseq import __version__
from nbmlm_fairseq.workflows.launch import INSTALL_FAIRSEQ, PACKAGE

_SHOWN = ("numpy", "scipy", "scikit-learn", "numba", "torch", "transformers", "hydra-core")
_OPTIONAL = {"pyarrow": "Parquet files", "openpyxl": "xlsx files", "accelerate": "Transformers' Trainer"}
_GPUS = "import torch; print(', '.join(map(torch.cuda.get_device_name, range(torch.cuda.device_count()))) or 'none')"
_FAIRSEQ = "import fairseq.data.data_utils_fast, nbmlm_fairseq.tasks; print('loads')"


class Finding(NamedTuple):
    name: str
    state: str
    advice: str = ""
    broken: bool = False  # as against merely absent


def examine() -> Iterator[Finding]:
    yield Finding("nbmlm", __version__)
    yield Finding(
        "Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}, {sys.executable}"
    )
    required = (line for line in metadata.requires("nbmlm-fairseq") or () if "extra ==" not in line)
    for name in (re.split(r"[^\w-]", line)[0] for line in required):
        if not (version := _version(name)):
            yield Finding(name, "missing", f"Run: pip install {name}", True)
        elif name in _SHOWN:
            yield Finding(name, version)
    for name, use in _OPTIONAL.items():
        version = _version(name)
        yield Finding(name, version) if version else Finding(name, "missing", f"For {use}, run: pip install {name}")
    yield _fairseq()
    worked, said = _tried("import nbmlm_fairseq.vectors.kernel; print('loads')")
    yield Finding("vector kernel", said, "" if worked else "Run: pip install --upgrade numba", not worked)
    yield Finding(
        "CPU cores", str(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count())
    )
    worked, said = _tried(_GPUS)
    advice = "" if worked else "Install torch again."
    if said == "none" and shutil.which("nvidia-smi"):
        advice = "There is an NVIDIA driver. Check CUDA_VISIBLE_DEVICES, or install a CUDA build of torch."
    yield Finding("GPUs", said, advice, not worked)
    yield Finding("Slurm", shutil.which("sbatch") or "none")
    yield Finding("user directory", str(PACKAGE))
    yield Finding("config directory", str(PACKAGE / "config"))


def _fairseq() -> Finding:
    if (version := _version("fairseq")) is None:
        compiler = "" if shutil.which("c++") else "install a C++ compiler, then "
        return Finding(
            "fairseq", "missing", f"bon and dv work without it. For the rest, {compiler}run: {INSTALL_FAIRSEQ}"
        )
    worked, said = _tried(_FAIRSEQ)
    if not worked:
        advice = f"Run: {INSTALL_FAIRSEQ} --force-reinstall"
        if "No module named" in said and "fairseq" not in said:
            advice = "Install what is missing above."
        elif "mutable default" in said or "_MISSING_TYPE" in said:
            advice = "The import hook is off. Unset NBMLM_NO_HOOK, or install this package again with pip."
        return Finding("fairseq", f"{version}, which fails to load: {said[:200]}", advice, True)
    if version != "0.12.2":
        return Finding("fairseq", version, f"Only 0.12.2 is tested. Run: {INSTALL_FAIRSEQ}")
    if not shutil.which("fairseq-train"):
        return Finding("fairseq", version, f"For fairseq-train, put {sysconfig.get_path('scripts')} on the PATH.")
    return Finding("fairseq", version)


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _tried(code: str) -> tuple[bool, str]:
    with tempfile.TemporaryDirectory() as empty:  # Python would import from the working directory first
        done = subprocess.run([sys.executable, "-c", code], cwd=empty, capture_output=True, text=True, errors="replace")
    lines = (done.stderr if done.returncode else done.stdout).strip().splitlines()
    return not done.returncode, lines[-1] if lines else f"exit status {done.returncode}"
