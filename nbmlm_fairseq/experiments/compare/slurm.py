"""Submits an experiment's jobs to Slurm as one array."""

from __future__ import annotations

import logging
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.experiments.compare.jobs import Job
from nbmlm_fairseq.pipeline.configs import CONFIG_DIR

log = logging.getLogger(__name__)

_SCRIPT = """\
#!/usr/bin/env bash
#SBATCH --job-name=nbmlm-compare
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=%a.log
. {helpers}
requeue_when_warned srun --ntasks=1 --cpu-bind=none {python} -m nbmlm_fairseq.cli.job "$SLURM_ARRAY_TASK_ID.json"
"""
_CPUS_FOR_EACH_GPU = 4
_GIGABYTES_FOR_EACH_GPU = 32
_CPU_OPTION = re.compile(r"-c|--cpus-per-|--mincpus")
_MEMORY_OPTION = re.compile(r"--mem($|=|-per-)")
# If this command itself runs in a job, these variables describe that job. srun would apply them to the new ones.
_OUTER_JOB_VARIABLE = re.compile(r"SLURM_(MEM_PER_|CPU_BIND|CPUS_PER_|TRES_PER_|NTASKS|GPUS|JOB_GPUS|STEP_GPUS)")
_QUEUED = "queued"  # a file in a submission's folder, from before its jobs are submitted until they have all ended


def may_have_jobs(submissions: Path) -> bool:
    """Return whether a command was ended while it waited for its jobs, which may therefore still be in the queue."""
    return any(submissions.glob(f"*/{_QUEUED}"))


def submit_array(jobs: Sequence[Job], submissions: Path, at_once: int, gpus: int, options: Sequence[str]) -> None:
    """Submit the jobs from a new folder in ``submissions``, and wait for them. They go on if this process is ended."""
    earlier = list(submissions.glob("*"))
    folder = submissions / str(len(earlier) + 1)
    folder.mkdir(parents=True)
    for number, job in enumerate(jobs):
        job.write(folder / f"{number}.json")
    script = _SCRIPT.format(helpers=shlex.quote(str(CONFIG_DIR / "slurm.sh")), python=shlex.quote(sys.executable))
    (folder / "jobs.sbatch").write_text(script, "utf-8")

    limit = f"%{at_once}" if at_once else ""
    command = ["sbatch", "--wait", f"--array=0-{len(jobs) - 1}{limit}"]
    if gpus:
        command.append(f"--gpus-per-node={gpus}")
    command += [*_default_resources(gpus, options), *options, "jobs.sbatch"]
    log.info("In %s:\n$ %s", folder, shlex.join(command))
    environment = {name: value for name, value in os.environ.items() if not _OUTER_JOB_VARIABLE.match(name)}
    (folder / _QUEUED).touch()
    done = subprocess.run(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    (folder / _QUEUED).unlink()

    if failed := [number for number, job in enumerate(jobs) if job.unfinished]:
        first_log = folder / f"{failed[0]}.log"
        reply = done.stdout.strip().partition("\n")[0].rstrip(".") or "nothing"
        cause = f"See {first_log}" if first_log.exists() else f"sbatch said: {reply}"
        raise NbmlmError(f"{len(failed)} of {len(jobs)} jobs did not finish. {cause}. The same command goes on.")


def _default_resources(gpus: int, options: Sequence[str]) -> list[str]:
    """Return the options that ask for CPUs and for memory, unless the user's do. Slurm's own default is one core."""
    shares = max(gpus, 1)  # a job without GPUs gets as much as a job with one
    resources = []
    if not any(_CPU_OPTION.match(option) for option in options):
        resources.append(f"--mincpus={_CPUS_FOR_EACH_GPU * shares}")
    if not any(_MEMORY_OPTION.match(option) for option in options):
        resources.append(f"--mem={_GIGABYTES_FOR_EACH_GPU * shares}G")
    return resources
