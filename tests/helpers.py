import contextlib
import csv
import io
import json
import logging
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pytest

from nbmlm_fairseq.cli.main import main
from nbmlm_fairseq.corpus.documents import ReadOptions
from nbmlm_fairseq.corpus.reader import read

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = ROOT / "nbmlm_fairseq"
SAMPLE = PACKAGE / "sample" / "reviews.csv"
ENVIRONMENT = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
ENVIRONMENT |= {"OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""}  # or each command compiles the package again
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def sample_rows():
    with open(SAMPLE, encoding="utf-8", newline="") as file:
        return [(row["text"], row["label"]) for row in csv.DictReader(file)]


def shared(name):
    """A public data set that is not part of the project."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs ../shared/data/{name}")
    return path


def write_csv(path, rows, header=("text", "label")):
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def pairs(path, labelled=True, **options):
    return [(d.text, d.label) for d in read(path, ReadOptions(**options), labelled=labelled)]


class Result(NamedTuple):
    status: int
    out: str
    err: str


def nbmlm(*args):
    """The command, in this process."""
    out, err = io.StringIO(), io.StringIO()
    log = logging.getLogger("nbmlm_fairseq")
    before = log.handlers, log.propagate, log.level
    try:
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            status = main(list(map(str, args)))
    finally:
        log.handlers, log.propagate = before[:2]
        log.setLevel(before[2])
    return Result(status, out.getvalue(), err.getvalue())


def refusal(*args):
    """The one message of a command that must fail."""
    result = nbmlm(*args)
    assert result.status == 1 and result.err.count("error:") == 1, result
    return result.err.splitlines()[-1]


def run(*command, cwd=None, ok=True, stdin="", gpu=False, **environment):
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=ENVIRONMENT | ({} if gpu else NO_GPU) | environment,
        input=stdin,
        text=True,
        capture_output=True,
        timeout=400,
    )
    output = done.stdout + done.stderr
    assert (done.returncode == 0) == ok, output[-9000:]
    return output


def torchrun(processes):
    return ["torchrun", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", processes, "--no-python"]


def masked_lm_options(data, *options):
    usual = (
        "--task nb_masked_lm --criterion masked_lm --optimizer adam --lr 3e-3 --tokens-per-sample 64 --batch-size 16"
    )
    quiet = "--log-format json --log-interval 1 --num-workers 0 --no-epoch-checkpoints"
    return [str(option) for option in (data, "--user-dir", PACKAGE, *usual.split(), *quiet.split(), *options)]


def logged(output, tag, key):
    """A value from each of fairseq's JSON log lines of one kind."""
    lines = [json.loads(line[line.index("{") :]) for line in output.splitlines() if f"| {tag} | {{" in line]
    return [float(line.get(key) or line[f"{tag}_{key}"]) for line in lines]


def weights_of(path):
    from nbmlm_fairseq.checkpoints.checkpoint import Checkpoint

    return Checkpoint(path).weights


def task_from(options):
    """Sets a task up as fairseq-train does. Returns it with the whole config."""
    import fairseq
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf

    import nbmlm_fairseq.tasks  # noqa: F401

    with patch.object(sys, "argv", ["fairseq-train"]):
        args = fairseq.options.parse_args_and_arch(fairseq.options.get_training_parser(), options)
    config = convert_namespace_to_omegaconf(args)
    return fairseq.tasks.setup_task(config.task), config


def train_refusal(options):
    """The message with which the real fairseq-train stops. It runs in this process, to spare the imports."""
    from fairseq_cli.train import cli_main

    import nbmlm_fairseq.tasks  # noqa: F401

    with patch.object(sys, "argv", ["fairseq-train", *map(str, options)]), pytest.raises(SystemExit) as stop:
        cli_main()
    assert str(stop.value).startswith("nbmlm: error: ")
    return str(stop.value)


def topics(count, seed):
    """Three classes, each of which favours its own twenty of 400 words."""
    generator = np.random.default_rng(seed)
    labels = np.sort(generator.integers(3, size=count))
    rows = [np.r_[generator.integers(400, size=20), 20 * label + generator.integers(20, size=5)] for label in labels]
    return [" ".join(f"w{i}" for i in generator.permutation(row)) for row in rows], labels
