"""What the benchmarks share. Run them one at a time, on an idle machine, from any directory."""

import os
import platform
import re
import subprocess
import sys
import tarfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / ".cache"
DATA = Path(os.environ.get("NBMLM_DATA", ROOT.parent / "shared" / "data"))
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


class Measured(NamedTuple):
    seconds: float
    gigabytes: float  # the peak resident memory of the largest process
    output: str

    def __str__(self):
        return f"{self.seconds:.0f} s, {self.gigabytes:.2f} GB"


def measure(*command, **environment):
    start = time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)),
        cwd=CACHE,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{output[-3000:]}\nFailed: {' '.join(map(str, command))}")
    return Measured(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9, output)


def dataset(name):
    if not (DATA / name).exists():
        sys.exit(f"{DATA / name} is missing. Set NBMLM_DATA to a folder that holds {name}.")
    CACHE.mkdir(exist_ok=True)
    return DATA / name


def imdb():
    if not (CACHE / "aclImdb").exists():
        with tarfile.open(dataset("imdb/aclImdb.tar.bz2")) as archive:
            archive.extractall(CACHE / "unpacking", filter="data")
        (CACHE / "unpacking/aclImdb").rename(CACHE / "aclImdb")
    return CACHE / "aclImdb"


def imdb_directory(name, *options):
    """A data directory in the cache, made on first use."""
    if not (CACHE / name).exists():
        measure(ROOT / "preprocess/imdb.sh", imdb(), name, *options)
    return CACHE / name


def hardware():
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{name[1] if name else platform.processor()}, {os.cpu_count()} cores"


def markdown(header, rows):
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))


def _fastest(setup, statement):
    """Seconds, in another process: a child's peak memory would count what its parent holds."""
    code = f"import timeit, torch\n{setup}\nprint(min(timeit.repeat(lambda: {statement}, number=1, repeat=12)))"
    return float(measure(sys.executable, "-c", code).output.split()[-1])


def matrix_rate(precision):
    """GFLOP/s."""
    dtype, size = {"fp32": ("float32", 2048), "fp16": ("float16", 8192), "bf16": ("bfloat16", 8192)}[precision]
    device = "'cuda' if torch.cuda.is_available() else 'cpu'"
    setup = f"a, b, c = torch.randn(3, {size}, {size}, dtype=torch.{dtype}, device={device})"
    return 2 * size**3 / _fastest(setup, "torch.mm(a, b, out=c)[0, 0].item()") / 1e9


def memory_bandwidth():
    """GB/s read and written, when every core changes a gigabyte in place."""
    return 2 * 2**30 / _fastest("a = torch.ones(2**28)", "a.add_(1)") / 1e9
