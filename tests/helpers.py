"""Ways to run the commands and to read what they write."""

import contextlib
import csv
import io
import json
import logging
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import fork_server
import numpy as np
import pytest
import without_fairseq

from nbmlm_fairseq.cli.main import main
from nbmlm_fairseq.corpus.documents import ReadOptions
from nbmlm_fairseq.corpus.reader import read

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = ROOT / "nbmlm_fairseq"
SAMPLE = PACKAGE / "sample" / "reviews.csv"
# A process that is started with these variables is a fresh one, and no fork of the server.
ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "OMP_NUM_THREADS": "1",
    fork_server.ADDRESS_VARIABLE: "",
}
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def sample_rows():
    with open(SAMPLE, encoding="utf-8", newline="") as file:
        return [(row["text"], row["label"]) for row in csv.DictReader(file)]


def shared(name):
    """Return the path of a public data set that is not part of the project, or skip the test without it."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs ../shared/data/{name}")
    return path


def write_csv(path, rows, header=("text", "label")):
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def pairs(path, labelled=True, **options):
    """Read a source, and return the text and the label of each document."""
    return [(document.text, document.label) for document in read(path, ReadOptions(**options), labelled=labelled)]


class Result(NamedTuple):
    status: int
    out: str
    err: str


def nbmlm(*args):
    """Run the command in this process."""
    out, err = io.StringIO(), io.StringIO()
    log = logging.getLogger("nbmlm_fairseq")
    handlers, propagate, level = log.handlers, log.propagate, log.level
    try:
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            status = main(list(map(str, args)))
    finally:
        log.handlers = handlers
        log.propagate = propagate
        log.setLevel(level)
    return Result(status, out.getvalue(), err.getvalue())


def refusal(*args):
    """Run a command that must fail, and return its one message."""
    result = nbmlm(*args)
    assert result.status == 1 and result.err.count("error:") == 1, result
    return result.err.splitlines()[-1]


def run(*command, cwd=None, ok=True, stdin="", gpu=False, fresh=False, **environment):
    """Run a program, check that it succeeds (or fails, without ``ok``), and return its output and then its errors.

    The commands of nbmlm and fairseq run as forks of a server that has done the imports: see startup/fork_server.py.
    They are fresh processes with ``fresh``, with ``gpu``, with variables of their own, and under torchrun.
    """
    variables = ENVIRONMENT | environment if gpu else ENVIRONMENT | NO_GPU | environment
    if not (fresh or gpu or environment or command[0] == "torchrun"):
        variables[fork_server.ADDRESS_VARIABLE] = os.environ.get(fork_server.ADDRESS_VARIABLE, "")
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=variables, input=stdin, text=True, capture_output=True, timeout=400
    )
    output = done.stdout + done.stderr
    if without_fairseq.REASON in output:
        pytest.skip(without_fairseq.REASON)
    assert (done.returncode == 0) == ok, output[-9000:]
    return output


def simulated_gpu(**card):
    """Return the variables with which ``run`` gives a command the GPU of simulated_gpu/sitecustomize.py."""
    variables = {f"SIMULATED_GPU_{name.upper()}": str(value) for name, value in card.items()}
    return {**variables, "PYTHONPATH": os.pathsep.join([str(ROOT / "tests/simulated_gpu"), os.environ["PYTHONPATH"]])}


def wait_until(condition, process=None, seconds=200, pause=0.02):
    """Wait until ``condition()`` holds. Fail once the time is up, or once the process that should see to it ends."""
    deadline = time.monotonic() + seconds
    while True:
        has_ended = process is not None and process.poll() is not None
        if condition():
            return
        assert not has_ended, f"{process.args} ended too soon, with the status {process.returncode}"
        assert time.monotonic() < deadline, f"It did not happen within {seconds} seconds"
        time.sleep(pause)


def torchrun(processes):
    """Return the words that, put before a command, run it in that many processes."""
    return ["torchrun", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", processes, "--no-python"]


def masked_lm_options(data, *options):
    """Return the arguments of fairseq-train for a toy run. Of an option that is given twice, the last counts."""
    usual = (
        "--task nb_masked_lm --criterion masked_lm --optimizer adam --lr 3e-3 --tokens-per-sample 64 --batch-size 16"
    )
    quiet = "--log-format json --log-interval 1 --num-workers 0 --no-epoch-checkpoints"
    return [str(option) for option in (data, "--user-dir", PACKAGE, *usual.split(), *quiet.split(), *options)]


def logged(output, tag, key):
    """Return the value of ``key`` in each of fairseq's JSON log lines with the tag, such as "valid"."""
    lines = [json.loads(line[line.index("{") :]) for line in output.splitlines() if f"| {tag} | {{" in line]
    return [float(line.get(key) or line[f"{tag}_{key}"]) for line in lines]


def weights_of(path):
    from nbmlm_fairseq.checkpoints.checkpoint import Checkpoint

    return Checkpoint(path).weights


def assert_same_weights(first, second, tolerance=0):
    """Compare two checkpoints. A folder stands for its last checkpoint."""
    import torch

    paths = [path / "checkpoint_last.pt" if path.is_dir() else path for path in (first, second)]
    torch.testing.assert_close(*(dict(weights_of(path)) for path in paths), rtol=0, atol=tolerance)


def task_from(options):
    """Set a task up as fairseq-train does, and return it with the whole config."""
    import fairseq
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf

    import nbmlm_fairseq.tasks  # noqa: F401

    with patch.object(sys, "argv", ["fairseq-train"]):
        args = fairseq.options.parse_args_and_arch(fairseq.options.get_training_parser(), options)
    config = convert_namespace_to_omegaconf(args)
    return fairseq.tasks.setup_task(config.task), config


def train_refusal(options):
    """Run the real fairseq-train in this process, and return the message with which it must stop."""
    from fairseq_cli.train import cli_main

    import nbmlm_fairseq.tasks  # noqa: F401

    with patch.object(sys, "argv", ["fairseq-train", *map(str, options)]), pytest.raises(SystemExit) as stop:
        cli_main()
    assert str(stop.value).startswith("nbmlm: error: ")
    return str(stop.value)


def topics(count, seed):
    """Return texts and their labels, of three classes. Each class favours its own twenty of 400 words."""
    generator = np.random.default_rng(seed)
    labels = np.sort(generator.integers(3, size=count))
    rows = []
    for label in labels:
        any_words = generator.integers(400, size=20)
        favoured_words = 20 * label + generator.integers(20, size=5)
        rows.append(np.concatenate([any_words, favoured_words]))
    return [" ".join(f"w{i}" for i in generator.permutation(row)) for row in rows], labels


def read_by(encoder, texts, output="features"):
    """Return an encoder's features or vectors for the first window of each text."""
    return encoder.run(encoder.framing.windows(texts).items, output)


def word_order(count):
    """Return texts whose class is whether their two ends agree, which no linear model over their words can tell."""
    generator = np.random.default_rng(0)
    ends = generator.choice(["good", "bad"], (count, 2))
    middles = generator.choice(["the", "a", "and", "it", "is", "was"], (count, 4))
    texts = [f"{first} {' '.join(middle)} {last}" for (first, last), middle in zip(ends, middles, strict=True)]
    return texts, (ends[:, 0] == ends[:, 1]).astype(int)
