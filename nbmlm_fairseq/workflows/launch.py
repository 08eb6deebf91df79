"""Runs a stage as a subprocess: exactly the command that it prints."""

from __future__ import annotations

import importlib.util
import logging
import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from collections.abc import Mapping
from pathlib import Path

from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

PACKAGE = Path(__file__).resolve().parent.parent
_PROGRESS = re.compile(r"\[(?:train_inner|valid)\]\[INFO\] - (.*)")
_SHOWN = re.compile(r"epoch \d+|valid on|(?:loss|accuracy|macro_f1|num_updates)[ =][\d.]+")


def require_fairseq() -> None:
    if importlib.util.find_spec("fairseq") is None:
        raise NbmlmError("This needs fairseq. Install it with: pip install --no-deps fairseq==0.12.2")


def hydra_command(config: str, overrides: Mapping[str, object]) -> list[str]:
    def spelled(value: object) -> str:
        if isinstance(value, Path):  # Hydra reads spaces, commas and brackets in a bare value
            return (
                str(value)
                if re.fullmatch(r"[\w./-]+", str(value), re.ASCII)
                else "'" + str(value).replace("'", r"\'") + "'"
            )
        return f"{value:.2g}" if isinstance(value, float) else str(value)

    settings = [f"{key}={spelled(value)}" for key, value in {"common.user_dir": PACKAGE, **overrides}.items()]
    return ["fairseq-hydra-train", "--config-dir", str(PACKAGE / "config"), "--config-name", config, *settings]


def run_stage(name: str, command: list[str], stages: Path, threads: int = 0) -> None:
    """Skips a stage that has finished. Its whole output goes to a log in ``stages``."""
    done, log_file = stages / f"{name}.done", stages / f"{name}.log"
    if done.exists():
        log.info("The stage %s has finished already", name)
        return
    log.info("\n$ %s", shlex.join(command))
    program = shutil.which(command[0], path=sysconfig.get_path("scripts")) or shutil.which(command[0])
    if program is None:
        raise NbmlmError(f"{command[0]} is not on the PATH. Activate the environment that it was installed in.")
    environment = {"PYTHONWARNINGS": "ignore::UserWarning", **os.environ}
    environment |= {"OMP_NUM_THREADS": str(threads)} if threads else {}
    last = ""
    with (
        open(log_file, "a", encoding="utf-8") as file,
        subprocess.Popen(
            [program, *command[1:]],
            cwd=stages,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process,
    ):
        try:
            for line in process.stdout or ():
                print(line, end="", file=file, flush=True)
                if line.strip() and "HYDRA_FULL_ERROR" not in line:
                    last = line.strip()
                if found := _PROGRESS.search(line):
                    log.info("  %s", ", ".join(_SHOWN.findall(found[1])).replace("valid on", "dev"))
        except BaseException:
            process.terminate()
            raise
    if process.returncode:
        cause = last.partition("error: ")[2] or last
        if process.returncode < 0:
            cause = f"it got signal {-process.returncode}. If memory ran out, choose a smaller encoder"
        raise NbmlmError(f"The stage {name} failed: {cause[:500]} (its log is {log_file})")
    done.touch()
