"""Runs a stage: exactly the command that it prints, as a subprocess, and only once."""

from __future__ import annotations

import importlib.util
import logging
import os
import re
import shlex
import shutil
import subprocess
import sysconfig
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

INSTALL_FAIRSEQ = "pip install --no-deps fairseq==0.12.2"

_PROGRESS_LINE = re.compile(r"\[(?:train_inner|valid)\]\[INFO\] - (.*)")
_SHOWN_FIGURES = re.compile(r"epoch \d+|valid on|(?:best_)?(?:loss|accuracy|macro_f1|num_updates)[ =][\d.]+")
# A warning from Hydra's log, from fairseq's own, or from Python. Those of deprecations are not for users.
_WARNING_LINE = re.compile(r"(?:\]\[WARNING\] - |\| WARNING \| [\w.]+ \| |:\d+: (?:User|Runtime)Warning: )(\w.*)")
_OUR_ERROR = "nbmlm: error: "
_HYDRAS_ADVICE = "To append to your config use "
_running: set[subprocess.Popen[str]] = set()
_stopping = threading.Event()


@dataclass(frozen=True)
class Allotment:
    """The share of this machine that a stage may use."""

    threads: int = 0  # 0 is every core
    variables: Mapping[str, str] = field(default_factory=dict)  # for its environment, such as CUDA_VISIBLE_DEVICES
    beside_others: bool = False  # other stages log at the same time, so its lines must say whose they are

    def environment(self) -> dict[str, str]:
        """Return the environment of a process that keeps to this share."""
        environment = {**os.environ, **self.variables}
        if self.threads:
            environment["OMP_NUM_THREADS"] = str(self.threads)
        return environment


WHOLE_MACHINE = Allotment()


def has_fairseq() -> bool:
    return importlib.util.find_spec("fairseq") is not None


def require_fairseq() -> None:
    if not has_fairseq():
        raise NbmlmError(f"This needs fairseq. Install it with: {INSTALL_FAIRSEQ}")


@contextmanager
def stop_stages() -> Iterator[None]:
    """Have the stages that other threads are running save and end, and let no more start until the block ends."""
    _stopping.set()
    for process in list(_running):
        process.terminate()
    try:
        yield
    finally:
        _stopping.clear()


def run_stage(name: str, command: list[str], folder: Path, allotment: Allotment = WHOLE_MACHINE) -> None:
    """Run the command in ``folder``, unless it has finished there before. Its whole output goes to NAME.log."""
    done_marker = folder / f"{name}.done"
    log_path = folder / f"{name}.log"
    if done_marker.exists():
        log.info("The stage %s has finished already", name)
        return
    if _stopping.is_set():
        raise NbmlmError(f"The stage {name} was not started, as another failed.")
    log.info("\n$ %s", shlex.join(command))
    prefix = f"{folder.name}, {name}: " if allotment.beside_others else ""
    with open(log_path, "a", encoding="utf-8") as log_file, _start(command, folder, allotment) as process:
        output = process.stdout or ()
        _running.add(process)
        try:
            last_words = _follow(output, log_file, prefix)
        except BaseException:
            process.terminate()  # it saves a checkpoint before it ends
            log_file.writelines(output)
            raise
        finally:
            _running.discard(process)
    if process.returncode:
        cause = last_words.partition("error: ")[2] or last_words
        if process.returncode < 0:
            cause = f"it got signal {-process.returncode}. If memory ran out, choose a smaller encoder"
        raise NbmlmError(f"The stage {name} failed: {cause[:500]} (its log is {log_path})")
    done_marker.touch()


def _start(command: list[str], folder: Path, allotment: Allotment) -> subprocess.Popen[str]:
    # The program beside this Python comes first, so that the environment need not be activated.
    program = shutil.which(command[0], path=sysconfig.get_path("scripts")) or shutil.which(command[0])
    if program is None:
        raise NbmlmError(f"{command[0]} is not on the PATH. Activate the environment that it was installed in.")
    environment = allotment.environment()
    environment["PATH"] = os.pathsep.join([str(Path(program).parent), *os.get_exec_path()])  # torchrun looks there
    return subprocess.Popen(
        [program, *command[1:]],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )


def _follow(lines: Iterable[str], log_file: IO[str], prefix: str) -> str:
    """Copy a command's output to its log, and show its progress and its warnings.

    Return the line that best explains a failure: our own error message, or Hydra's advice on an override that lacks
    its plus, or else the last line that says anything.
    """
    explanation = ""
    last_line = ""
    warnings_shown = set()
    for line in lines:
        print(line, end="", file=log_file, flush=True)
        if not explanation and (_OUR_ERROR in line or line.startswith(_HYDRAS_ADVICE)):
            explanation = line.strip()
        # Hydra ends an error with indented details, and with advice on how to see its traceback.
        if line.strip() and not line[0].isspace() and "HYDRA_FULL_ERROR" not in line:
            last_line = line.strip()

        if progress := _PROGRESS_LINE.search(line):
            shown = _SHOWN_FIGURES.findall(progress[1])
            if "valid on" not in shown:  # in training, the labels may be a model's own guesses
                shown = [figure for figure in shown if not figure.startswith("accuracy")]
            figures = ", ".join(shown)
            log.info("  %s%s", prefix, figures.replace("valid on", "dev"))
        warning = _WARNING_LINE.search(line)
        if warning and warning[1] not in warnings_shown:  # every process of a run may give the same one
            warnings_shown.add(warning[1])
            log.warning("%s%s", prefix, warning[1])
    return explanation or last_line
