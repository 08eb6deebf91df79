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
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nbmlm_fairseq.errors import NbmlmError, first_line

log = logging.getLogger(__name__)

PACKAGE = Path(__file__).resolve().parent.parent
INSTALL_FAIRSEQ = "pip install --no-deps fairseq==0.12.2"
_PROGRESS = re.compile(r"\[(?:train_inner|valid)\]\[INFO\] - (.*)")
_SHOWN = re.compile(r"epoch \d+|valid on|(?:loss|accuracy|macro_f1|num_updates)[ =][\d.]+")
_running: set[subprocess.Popen[str]] = set()
_stopping = threading.Event()


def require_fairseq() -> None:
    if importlib.util.find_spec("fairseq") is None:
        raise NbmlmError(f"This needs fairseq. Install it with: {INSTALL_FAIRSEQ}")


def hydra_command(config: str, overrides: Mapping[str, object], typed: Sequence[str] = ()) -> list[str]:
    """``typed`` are overrides as a user writes them. Of two for one key, the later counts."""

    def spelled(value: object) -> str:
        if isinstance(value, Path):  # Hydra reads spaces, commas and brackets in a bare value
            return (
                str(value)
                if re.fullmatch(r"[\w./-]+", str(value), re.ASCII)
                else "'" + str(value).replace("'", r"\'") + "'"
            )
        return f"{value:.2g}" if isinstance(value, float) else str(value)

    settings = [f"{key}={spelled(value)}" for key, value in {"common.user_dir": PACKAGE, **overrides}.items()]
    settings = list({setting.partition("=")[0]: setting for setting in (*typed, *settings)}.values())
    return ["fairseq-hydra-train", "--config-dir", str(PACKAGE / "config"), "--config-name", config, *settings]


def composed(config: str, overrides: Sequence[str] = ()) -> Any:
    """A shipped config with those overrides, without fairseq's defaults."""
    from omegaconf import OmegaConf

    files, values = {"": PACKAGE / f"config/{config}.yaml"}, []
    for key, _, value in (override.lstrip("+").partition("=") for override in overrides):
        if key in ("recipe", "length"):
            files[key] = PACKAGE / f"config/{key}/{value}.yaml"
            if not files[key].is_file():
                known = ", ".join(sorted(path.stem for path in (PACKAGE / "config" / key).glob("*.yaml")))
                raise NbmlmError(f"There is no {key} {value!r}. Choose from {known}.")
        else:
            values.append(f"{key}={value}")
    try:
        return OmegaConf.merge(*map(OmegaConf.load, files.values()), OmegaConf.from_dotlist(values))
    except Exception as error:  # YAML's and OmegaConf's own
        raise NbmlmError(f"Cannot read the overrides: {first_line(error)}. Write them as KEY=VALUE.") from None


@contextmanager
def stop_stages() -> Iterator[None]:
    """For stages that other threads run: those under way save and end, and no more start."""
    _stopping.set()
    for process in list(_running):
        process.terminate()
    try:
        yield
    finally:
        _stopping.clear()


def run_stage(
    name: str, command: list[str], stages: Path, threads: int = 0, variables: Mapping[str, str] | None = None
) -> None:
    """Skips a stage that has finished. Its whole output goes to a log in ``stages``."""
    done, log_file = stages / f"{name}.done", stages / f"{name}.log"
    if done.exists():
        log.info("The stage %s has finished already", name)
        return
    if _stopping.is_set():
        raise NbmlmError(f"The stage {name} was not started, as another failed.")
    log.info("\n$ %s", shlex.join(command))
    program = shutil.which(command[0], path=sysconfig.get_path("scripts")) or shutil.which(command[0])
    if program is None:
        raise NbmlmError(f"{command[0]} is not on the PATH. Activate the environment that it was installed in.")
    environment = {"PYTHONWARNINGS": "ignore::UserWarning", **os.environ, **(variables or {})}
    environment["PATH"] = os.pathsep.join([str(Path(program).parent), *os.get_exec_path()])  # torchrun looks there
    whose = "" if variables is None else f"{stages.name}, {name}: "  # it runs beside others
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
        _running.add(process)
        try:
            for line in process.stdout or ():
                print(line, end="", file=file, flush=True)
                if line.strip() and "HYDRA_FULL_ERROR" not in line and "nbmlm: error: " not in last:
                    last = line.strip()
                if found := _PROGRESS.search(line):
                    log.info("  %s%s", whose, ", ".join(_SHOWN.findall(found[1])).replace("valid on", "dev"))
        except BaseException:
            process.terminate()  # it saves first
            file.writelines(process.stdout or ())
            raise
        finally:
            _running.discard(process)
    if process.returncode:
        cause = last.partition("error: ")[2] or last
        if process.returncode < 0:
            cause = f"it got signal {-process.returncode}. If memory ran out, choose a smaller encoder"
        raise NbmlmError(f"The stage {name} failed: {cause[:500]} (its log is {log_file})")
    done.touch()
