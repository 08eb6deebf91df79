"""The variables of the tests' processes. conftest.py imports this first, as libraries read them when imported."""

import gc
import hashlib
import os
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def _compiled_code_folder():
    """Return the tests' own cache for numba, which all their processes share.

    numba notices a change to a function's own file, but not to the files of what it calls. So the folder is named
    after all of them.
    """
    sources = [path.read_bytes() for path in sorted((ROOT / "nbmlm_fairseq").rglob("*.py"))]
    compiled = [source for source in sources if b"numba" in source or b"@jit" in source]
    return ROOT / ".pytest_cache" / "numba" / hashlib.sha256(b"".join(compiled)).hexdigest()[:16]


def _python_path():
    """Put tests/startup first, once: the workers of pytest-xdist inherit the variable, and run this again."""
    folders = [str(ROOT / "tests" / "startup"), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    return os.pathsep.join(dict.fromkeys(folder for folder in folders if folder))


os.environ.setdefault("OMP_NUM_THREADS", "1")  # the test processes share the cores
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each command compiles the package again
os.environ["NUMBA_CACHE_DIR"] = str(_compiled_code_folder())
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for the tests that import ONNX Runtime themselves
if "NBMLM_TEST_CACHES" not in os.environ:  # converted encoders are kept for one run, which its workers share
    _caches = tempfile.TemporaryDirectory(prefix="nbmlm-test-caches-")
    _users_caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    os.environ.setdefault("HF_HOME", str(Path(_users_caches, "huggingface")))
    os.environ["XDG_CACHE_HOME"] = os.environ["NBMLM_TEST_CACHES"] = _caches.name
os.environ["PYTHONPATH"] = _python_path()
gc.set_threshold(100_000)  # startup/sitecustomize.py says why
