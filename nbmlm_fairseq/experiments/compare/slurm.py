"""Submits an experiment's jobs to Slurm as one array."""

from __future__ import annotations

import logging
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
requeue_when_warned {python} -m nbmlm_fairseq.cli.job "$SLURM_ARRAY_TASK_ID.json"
"""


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
    command += [*options, "jobs.sbatch"]
    log.info("In %s:\n$ %s", folder, shlex.join(command))
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    if failed := [number for number, job in enumerate(jobs) if job.unfinished]:
        first_log = folder / f"{failed[0]}.log"
        reply = done.stdout.strip().partition("\n")[0].rstrip(".") or "nothing"
        cause = f"See {first_log}" if first_log.exists() else f"sbatch said: {reply}"
        raise NbmlmError(f"{len(failed)} of {len(jobs)} jobs did not finish. {cause}. The same command goes on.")
