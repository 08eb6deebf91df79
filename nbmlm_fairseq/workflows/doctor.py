"""``nbmlm doctor``: finds what this installation has and lacks.

Heavy libraries are tried in another process, where a crash does no harm.
"""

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
from nbmlm_fairseq.pipeline.configs import CONFIG_DIR, USER_DIR
from nbmlm_fairseq.pipeline.running import INSTALL_FAIRSEQ

_VERSIONS_SHOWN = ("numpy", "scipy", "scikit-learn", "numba", "torch", "transformers", "onnxruntime", "hydra-core")
_OPTIONAL = {"pyarrow": "Parquet files", "openpyxl": "xlsx files", "accelerate": "Transformers' Trainer"}

_TRY_FAIRSEQ = "import fairseq.data.data_utils_fast, nbmlm_fairseq.tasks; print('loads')"
_TRY_KERNEL = "import nbmlm_fairseq.vectors.kernel; print('loads')"
# fairseq writes --tensorboard-logdir with the first of these packages that is installed.
_TRY_TENSORBOARD = {
    "tensorboard": "from torch.utils.tensorboard import SummaryWriter",
    "tensorboardX": "from tensorboardX import SummaryWriter",
}
_LIST_GPUS = """
import torch
names = [torch.cuda.get_device_name(card) for card in range(torch.cuda.device_count())]
print(", ".join(names) or "none")
"""


class Finding(NamedTuple):
    name: str
    state: str
    advice: str = ""
    broken: bool = False  # something that is merely absent, such as a GPU, is not broken


class _Outcome(NamedTuple):
    worked: bool
    last_line: str


def examine() -> Iterator[Finding]:
    """Yield the findings one by one, as some take seconds."""
    yield Finding("nbmlm", __version__)
    system = f"{platform.system()} {platform.machine()}"
    yield Finding("Python", f"{platform.python_version()} on {system}, {sys.executable}")
    yield from _libraries()
    yield _fairseq()
    yield _tensorboard()
    yield _kernel()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    yield Finding("CPU cores", str(cores))
    yield _gpus()
    yield Finding("Slurm", shutil.which("sbatch") or "none")
    yield Finding("user directory", str(USER_DIR))
    yield Finding("config directory", str(CONFIG_DIR))


def _libraries() -> Iterator[Finding]:
    for requirement in metadata.requires("nbmlm-fairseq") or ():
        if ";" in requirement:  # it belongs to an extra, or to some versions of Python alone
            continue
        name = re.split(r"[^\w-]", requirement)[0]
        version = _version(name)
        if version is None:
            yield Finding(name, "missing", f"Run: pip install {name}", broken=True)
        elif name in _VERSIONS_SHOWN:
            yield Finding(name, version)
    for name, use in _OPTIONAL.items():
        version = _version(name)
        if version is None:
            yield Finding(name, "missing", f"For {use}, run: pip install {name}")
        else:
            yield Finding(name, version)


def _fairseq() -> Finding:
    version = _version("fairseq")
    if version is None:
        first = "" if shutil.which("c++") else "install a C++ compiler, then "
        return Finding("fairseq", "missing", f"bon and dv work without it. For the rest, {first}run: {INSTALL_FAIRSEQ}")
    outcome = _try(_TRY_FAIRSEQ)
    if not outcome.worked:
        state = f"{version}, which fails to load: {outcome.last_line[:200]}"
        return Finding("fairseq", state, _fairseq_advice(outcome.last_line), broken=True)
    if version != "0.12.2":
        return Finding("fairseq", version, f"Only 0.12.2 is tested. Run: {INSTALL_FAIRSEQ}")
    if not shutil.which("fairseq-train"):
        return Finding("fairseq", version, f"For fairseq-train, put {sysconfig.get_path('scripts')} on the PATH.")
    return Finding("fairseq", version)


def _fairseq_advice(error: str) -> str:
    if "No module named" in error and "fairseq" not in error:
        return "Install what is missing above."
    if "mutable default" in error or "_MISSING_TYPE" in error:
        return "The import hook is off. Unset NBMLM_NO_HOOK, or install this package again with pip."
    return f"Run: {INSTALL_FAIRSEQ} --force-reinstall"


def _tensorboard() -> Finding:
    for package, code in _TRY_TENSORBOARD.items():
        version = _version(package)
        if version is None:
            continue
        outcome = _try(code)
        if not outcome.worked:
            state = f"{package} {version}, which fails to load: {outcome.last_line[:200]}"
            return Finding("TensorBoard", state, f"For --tensorboard-logdir, run: pip install --upgrade {package}")
        return Finding("TensorBoard", f"--tensorboard-logdir works, with {package} {version}")
    return Finding("TensorBoard", "missing", "For --tensorboard-logdir, run: pip install tensorboard")


def _kernel() -> Finding:
    outcome = _try(_TRY_KERNEL)
    if not outcome.worked:
        return Finding("vector kernel", outcome.last_line, "Run: pip install --upgrade numba", broken=True)
    return Finding("vector kernel", outcome.last_line)


def _gpus() -> Finding:
    outcome = _try(_LIST_GPUS)
    if not outcome.worked:
        return Finding("GPUs", outcome.last_line, "Install torch again.", broken=True)
    if outcome.last_line == "none" and shutil.which("nvidia-smi"):
        advice = "There is an NVIDIA driver. Check CUDA_VISIBLE_DEVICES, or install a CUDA build of torch."
        return Finding("GPUs", "none", advice)
    return Finding("GPUs", outcome.last_line)


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _try(code: str) -> _Outcome:
    """Run code in a new Python. It starts in an empty folder, as it would import from the working directory first."""
    with tempfile.TemporaryDirectory() as empty:
        done = subprocess.run([sys.executable, "-c", code], cwd=empty, capture_output=True, text=True, errors="replace")
    worked = done.returncode == 0
    lines = (done.stdout if worked else done.stderr).strip().splitlines()
    return _Outcome(worked, lines[-1] if lines else f"exit status {done.returncode}")
