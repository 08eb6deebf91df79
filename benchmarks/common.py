"""What the benchmarks share. Run them one at a time, on an idle machine, from any directory.

A script imports only from its own folder, so each folder has links to the modules here that it needs.
"""

import csv
import json
import os
import platform
import re
import subprocess
import sys
import tarfile
import threading
import time
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
USER_DIR = ROOT / "nbmlm_fairseq"
CACHE = ROOT / ".cache"  # commands run here
DATA = Path(os.environ.get("NBMLM_DATA", ROOT.parent / "shared" / "data"))

SMALL_MODEL = "google/bert_uncased_L-2_H-128_A-2"
DISTILROBERTA = "distilbert/distilroberta-base"
ROBERTA = "FacebookAI/roberta-base"
WINDOW = 512  # tokens
IMDB_ARCHIVE = "imdb/aclImdb.tar.bz2"
IMDB_SLICE = "imdb/slice.jsonl"  # what a bundle holds in the archive's place
SLICE_REVIEWS = 8192  # eight of the paper's updates
# A scheduler may allot only some of a node's cores.
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
TABLE_MARK = "RESULT\n"  # a script prints this before the table that speed.py takes from it
_UNPACKING_IMDB = threading.Lock()  # a script may run its experiments in several threads

# The commands of this Python's environment are found, whether or not it is activated.
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


class CommandFailed(SystemExit):
    """Stops a benchmark with the end of a command's output, unless it is caught."""


class Measured(NamedTuple):
    """What a command took and printed."""

    seconds: float
    gigabytes: float  # the peak resident memory of the largest process
    output: str  # standard output and standard error together

    def __str__(self):
        return f"{self.seconds:.0f} s, {self.gigabytes:.2f} GB"

    @property
    def last_line(self):
        return self.output.splitlines()[-1]

    @property
    def record(self):
        """The last line that is a JSON object. A library may print warnings after it, as Python exits."""
        lines = [line for line in self.output.splitlines() if line.startswith('{"')]
        return json.loads(lines[-1])


def measure(*command, **environment):
    """Run a command in the cache, with those variables added to its environment. If it fails, stop the benchmark."""
    words = [str(word) for word in command]
    start = time.perf_counter()
    process = subprocess.Popen(
        words, cwd=CACHE, env=os.environ | environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise CommandFailed(f"{output[-3000:]}\nFailed: {' '.join(words)}")
    return Measured(time.perf_counter() - start, peak_gigabytes(usage), output)


def measure_script(name, *arguments, **environment):
    """Run a script of speed/, in a process of its own."""
    return measure(sys.executable, ROOT / "benchmarks/speed" / name, *arguments, **environment)


def peak_gigabytes(usage):
    """Return the peak memory in a process's resource usage."""
    return usage.ru_maxrss * 1024 / 1e9  # Linux counts it in KiB


def megabytes_in(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*.*")) / 1e6


def note(*values):
    """Show progress, on standard error."""
    print(*values, file=sys.stderr, flush=True)


def chosen_names(known, description):
    """Return the names on the command line, which must be among those ``known``. There may be none."""
    parser = ArgumentParser(description=description, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(known)}")
    names = parser.parse_args().names
    for name in names:
        if name not in known:
            parser.error(f"there is no benchmark {name!r}. Choose from {', '.join(known)}.")
    return names


def evaluate(predictions, gold):
    """Return the report of ``nbmlm evaluate --json``."""
    output = measure("nbmlm", "evaluate", predictions, "--gold", gold, "--json").output
    return json.loads(output[output.index("{") :])  # it first says what it read


def dataset(name):
    """Return the path of a data set, or stop if it is missing."""
    if not (DATA / name).exists():
        sys.exit(f"{DATA / name} is missing. Set NBMLM_DATA to a folder that holds {name}.")
    CACHE.mkdir(exist_ok=True)
    return DATA / name


def imdb():
    """Return the folder of IMDB's reviews, which is unpacked into the cache on first use."""
    with _UNPACKING_IMDB:
        if not (CACHE / "aclImdb").exists():
            with tarfile.open(dataset(IMDB_ARCHIVE)) as archive:
                archive.extractall(CACHE / "unpacking", filter="data")
            (CACHE / "unpacking/aclImdb").rename(CACHE / "aclImdb")
    return CACHE / "aclImdb"


def imdb_slice():
    """Return a JSON Lines file of labelled reviews, the shortest first, whose lengths are spread as in all of train."""
    if (DATA / IMDB_SLICE).exists():
        return dataset(IMDB_SLICE)
    name = f"imdb-slice-{SLICE_REVIEWS}.jsonl"
    if not (CACHE / name).exists():
        reviews = []
        with tarfile.open(dataset(IMDB_ARCHIVE)) as archive:
            for member in archive:
                match = re.search(r"train/(?P<label>pos|neg)/.*\.txt", member.name)
                if match:
                    reviews.append({"text": archive.extractfile(member).read().decode(), "label": match["label"]})
        reviews.sort(key=lambda review: len(review["text"].split()))
        write_records(name, evenly_spaced(reviews, SLICE_REVIEWS))
    return CACHE / name


def evenly_spaced(items, count):
    """Cut a list into ``count`` equal stretches, and return the middle item of each."""
    return [items[int((place + 0.5) * len(items) / count)] for place in range(count)]


def imdb_directory(name, *options):
    """Return a data directory of IMDB in the cache, which is preprocessed with ``options`` on first use."""
    if not (CACHE / name).exists():
        measure(ROOT / "preprocess/imdb.sh", imdb(), name, *options)
    return CACHE / name


def imdb_ngrams():
    """Return the data directory of the 1- to 3-grams of all IMDB's texts."""
    return imdb_directory("imdb-ngrams", "--ngrams", 3)


def on_all_imdb_texts():
    """Return the options with which ``nbmlm fit`` also trains on IMDB's unlabelled and test texts."""
    sources = ["--unlabeled", imdb() / "train/unsup", "--test", imdb() / "test"]
    return [*sources, "--adapt-on", "train,valid,test,unlabeled"]


def read_review(path):
    """Return one of IMDB's files as a record. Its label is the name of its folder."""
    return {"text": path.read_text("utf-8"), "label": path.parent.name}


def write_records(name, records):
    """Write JSON Lines into the cache."""
    unfinished = CACHE / f"{name}.unfinished"
    with open(unfinished, "w", encoding="utf-8") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
    unfinished.replace(CACHE / name)


def write_csv(name, rows):
    """Write rows (text, label) into the cache, and return the file's name."""
    with open(CACHE / name, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return name


def read_records(path):
    """Return the records of a JSON Lines file."""
    with open(path, encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def window_of(config):
    """Return the most tokens in a sample of a Transformers model. RoBERTa keeps two positions for itself."""
    spare = 2 if config.model_type == "roberta" else 0
    return min(WINDOW, config.max_position_embeddings - spare)


def hardware():
    """Return the name of the CPU and the number of its cores that are ours."""
    info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (?P<name>.*)", info.read_text()) if info.exists() else None
    name = match["name"] if match else platform.processor()
    return f"{name}, {CORES} cores"


def markdown(header, rows):
    """Return a table in Markdown."""
    rule = ["---"] * len(header)
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, rule, *rows))


def matrix_rate(precision, size):
    """Return the GFLOP/s of the product of two square matrices, on the GPU if there is one."""
    dtype = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}[precision]
    device = "'cuda' if torch.cuda.is_available() else 'cpu'"
    setup = f"a, b, c = torch.randn(3, {size}, {size}, dtype=torch.{dtype}, device={device})"
    seconds = _fastest(setup, "torch.mm(a, b, out=c)[0, 0].item()")  # reading a number waits for the GPU
    return 2 * size**3 / seconds / 1e9


def memory_bandwidth():
    """Return the GB/s that are read and written when all cores change a gigabyte in place."""
    return 2 * 2**30 / _fastest("a = torch.ones(2**28)", "a.add_(1)") / 1e9


def _fastest(setup, statement):
    """Return the seconds of the fastest of 12 runs of a statement.

    It runs in another process, because whatever this one held would count in the peak memory of its later children.
    """
    code = f"import timeit, torch\n{setup}\nprint(min(timeit.repeat(lambda: {statement}, number=1, repeat=12)))"
    return float(measure(sys.executable, "-c", code).last_line)
