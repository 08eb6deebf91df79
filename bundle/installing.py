"""The bundle's own environment on a node: a virtual one that borrows the node's packages, and adds those it lacks.

Nothing is written into the node's Python. This runs first, so it uses only the standard library.
"""

import importlib.util
import json
import os
import platform
import shutil
import site
import sys
import sysconfig
import venv
from collections.abc import Iterator
from pathlib import Path

import layout
from layout import ROOT, BundleError

VENV = ROOT / ".venv"
PYTHON = VENV / "bin/python"
CACHE = ROOT / ".cache"
INSTALLED = VENV / "installed.json"
# By the name that is imported, the packages that the node must have.
FROM_THE_NODE = {
    "safetensors": "safetensors",
    "huggingface_hub": "huggingface_hub",
    "jinja2": "jinja2",
    "joblib": "joblib",
    "matplotlib": "matplotlib",
    "numba": "numba",
    "numpy": "numpy",
    "regex": "regex",
    "scipy": "scipy",
    "sklearn": "scikit-learn",
    "tokenizers": "tokenizers",
    "torch": "torch",
    "tqdm": "tqdm",
    "transformers": "transformers",
    "yaml": "PyYAML",
}
TRY_IMPORTS = """
import fairseq.data.data_utils_fast, fairseq.data.token_block_utils_fast, nbmlm_fairseq.tasks
from importlib.metadata import version
print(", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "numpy", "numba", "fairseq")))
"""


def read_manifest() -> dict:
    if not (ROOT / layout.MANIFEST).exists():
        raise BundleError(f"{ROOT} is not an unpacked bundle. Run `make bundle`, and unpack its archive on the node.")
    return json.loads((ROOT / layout.MANIFEST).read_text("utf-8"))


def check_python(manifest: dict) -> None:
    """Refuse a Python that the bundle's wheels do not suit, or that lacks what the bundle does not carry."""
    version = sysconfig.get_python_version()
    machine = platform.machine()
    if (version, machine) != (manifest["python"], manifest["machine"]):
        raise BundleError(
            f"This bundle is for Python {manifest['python']} on {manifest['machine']}, and {sys.executable} is "
            f'{version} on {machine}. Pack it again: make bundle OPTIONS="--python {version} --machine {machine}"'
        )
    missing = [package for module, package in FROM_THE_NODE.items() if not importlib.util.find_spec(module)]
    if missing:
        raise BundleError(f"{sys.executable} lacks {', '.join(missing)}. Run this with a Python that has them.")


def variables() -> dict[str, str]:
    """Return the variables of every command: the environment is active and offline, and its caches are the bundle's."""
    ours = {
        "PATH": f"{PYTHON.parent}{os.pathsep}{os.environ['PATH']}",
        "VIRTUAL_ENV": VENV,
        "NBMLM_DATA": ROOT / layout.DATA,
        "HF_HUB_CACHE": ROOT / layout.HUB,
        "HF_HUB_OFFLINE": 1,
        "HF_HOME": CACHE / "huggingface",
        "XDG_CACHE_HOME": CACHE,
        "NUMBA_CACHE_DIR": CACHE / "numba",
        "TRITON_CACHE_DIR": CACHE / "triton",
        "CUDA_CACHE_PATH": CACHE / "cuda",
        "MPLCONFIGDIR": CACHE / "matplotlib",
        "PIP_CONFIG_FILE": os.devnull,
        # A read-only Python that has no bytecode would otherwise compile torch again at every start.
        "PYTHONPYCACHEPREFIX": CACHE / "bytecode",
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONUNBUFFERED": 1,
    }
    return os.environ | {name: str(value) for name, value in ours.items()}


def make_venv(folder: Path) -> None:
    """Make a virtual environment that finds the running Python's packages after its own.

    ``--system-site-packages`` would miss them where the running Python is itself a virtual environment.
    """
    venv.create(folder, clear=True, symlinks=True)
    borrowed = site.getsitepackages()
    if site.ENABLE_USER_SITE:
        borrowed.insert(0, site.getusersitepackages())
    own = folder / f"lib/python{sysconfig.get_python_version()}/site-packages"
    lines = [f"import site; site.addsitedir({path!r})\n" for path in borrowed]
    (own / "packages_of_the_node.pth").write_text("".join(lines), "utf-8")


def _description(manifest: dict) -> str:
    """Return what an installation depends on. A bundle that was moved, or unpacked over, must be installed again."""
    return json.dumps({"folder": str(ROOT), "python": sys.prefix, "packed": manifest["packed"]})


def is_installed(manifest: dict) -> bool:
    return INSTALLED.exists() and INSTALLED.read_text("utf-8") == _description(manifest)


def record_installation(manifest: dict) -> None:
    INSTALLED.write_text(_description(manifest), "utf-8")


def commands(manifest: dict) -> Iterator[list]:
    """Install afresh. This yields the commands, and the caller must stop at the first that fails."""
    headers = Path(sysconfig.get_path("include"))
    if not (headers / "Python.h").exists():
        raise BundleError(f"{headers} has no Python.h, which fairseq's extensions need. Use a Python with its headers.")
    make_venv(VENV)
    shutil.rmtree(ROOT / layout.FAIRSEQ / "build", ignore_errors=True)  # it may have been for another NumPy
    wheels = ROOT / layout.WHEELS
    pip = [PYTHON, next(wheels.glob("pip-*.whl")) / "pip", "--isolated", "--disable-pip-version-check"]
    install = [*pip, "install", "--no-index", "--no-deps", "--no-build-isolation", "--no-compile", "--no-cache-dir"]
    yield [*install, "--find-links", wheels, "--requirement", layout.REQUIREMENTS]
    yield [*install, "--ignore-installed", ROOT / layout.FAIRSEQ]
    yield [*install, "--ignore-installed", "--editable", ROOT]
    _write_torchrun()
    yield [PYTHON, "-c", TRY_IMPORTS]
    record_installation(manifest)


def _write_torchrun() -> None:
    """Give the environment a torchrun. The node's own would start the node's Python, which lacks fairseq."""
    script = PYTHON.with_name("torchrun")
    script.write_text('#!/bin/sh\nexec "$(dirname "$0")/python" -m torch.distributed.run "$@"\n', "utf-8")
    script.chmod(0o755)
