"""An experiment's jobs, and running them: one after another, side by side, or as one array under Slurm.

A job is the run of one scheme with one seed: it adapts, then fine-tunes and predicts from each checkpoint.
"""

from __future__ import annotations

import json
import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

from joblib import cpu_count
from scipy.special import softmax

from nbmlm_fairseq.classifier.opening import open_transformer
from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.evaluation.predictions import PredictionWriter
from nbmlm_fairseq.files import exclusive, new_file
from nbmlm_fairseq.pipeline.configs import CONFIG_DIR
from nbmlm_fairseq.pipeline.isolation import run_isolated
from nbmlm_fairseq.pipeline.running import WHOLE_MACHINE, Allotment, run_stage, stop_stages

log = logging.getLogger(__name__)

_LOADING = threading.Lock()  # Transformers cannot load models in several threads at once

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


class Point(NamedTuple):
    """A point on a job's curve of accuracy against adaptation steps."""

    step: int
    start: str  # the model after that many steps
    finetune: list[str]  # the command that fine-tunes it


@dataclass(frozen=True)
class Job:
    """It holds only strings and numbers, so that it can be written to a file and run on another machine."""

    folder: str
    data: str
    adapt: list[str] | None  # the command, or None for no adaptation
    points: list[Point]

    @classmethod
    def read(cls, path: Path) -> Job:
        fields = json.loads(path.read_text("utf-8"))
        fields["points"] = [Point(*point) for point in fields["points"]]
        return cls(**fields)

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1), "utf-8")

    def predictions(self, step: int, split: str) -> Path:
        return Path(self.folder, f"step{step}.{split}.csv")

    @property
    def unfinished(self) -> list[Point]:
        return [point for point in self.points if not self._has_finished(point)]

    def run(self, allotment: Allotment = WHOLE_MACHINE) -> None:
        folder = Path(self.folder)
        folder.mkdir(parents=True, exist_ok=True)
        with exclusive(folder):
            if self.adapt:
                run_stage("adapt", self.adapt, folder, allotment)
            for point in self.unfinished:
                run_stage(f"step{point.step}", point.finetune, folder, allotment)
                run_isolated(f"Predicting in {folder}", partial(self._predict, point.step), allotment)
                self.tidy()

    def tidy(self) -> None:
        """Delete the classifiers that have predicted, and their snapshots. Each takes gigabytes."""
        for point in filter(self._has_finished, self.points):
            shutil.rmtree(Path(self.folder, f"step{point.step}"), ignore_errors=True)
            Path(self.folder, f"adapt/snapshot_{point.step}.pt").unlink(missing_ok=True)

    def _has_finished(self, point: Point) -> bool:
        return self.predictions(point.step, "valid").exists()

    def _predict(self, step: int) -> None:
        data = DataDirectory(self.data)
        assert data.manifest
        with _LOADING:
            encoder = open_transformer(Path(self.folder, f"step{step}/checkpoint_best.pt"))
        for split in ("test", "valid"):  # dev comes last, as its file marks the point as finished
            if not data.manifest.counts["documents"][split]:
                continue
            items, _ = data.labelled(split)
            ids = [record["id"] for record in data.labelled_documents(split)]
            probabilities = softmax(encoder.classify(items).logits.astype(float), axis=1)
            with new_file(self.predictions(step, split)) as path, open(path, "w", encoding="utf-8", newline="") as file:
                PredictionWriter(file, encoder.classes).write(ids, probabilities)


@dataclass(frozen=True)
class Runner:
    at_once: int = 0  # 0 means one job at a time on this machine, and no limit under Slurm
    gpus: int = 0  # for each job
    slurm: bool = False
    sbatch: tuple[str, ...] = ()  # more options for sbatch

    def __post_init__(self) -> None:
        if self.slurm and not shutil.which("sbatch"):
            raise NbmlmError(
                "--slurm needs sbatch, which is not on the PATH. Run this on the cluster, or leave it out."
            )
        if self.sbatch and not self.slurm:
            raise NbmlmError("--sbatch goes with --slurm. Add that, or leave it out.")

    def run(self, jobs: Sequence[Job], out: Path) -> None:
        """Run what is unfinished of ``jobs``, and return once all of them have finished."""
        for job in jobs:
            job.tidy()  # it may have been killed just before it could
        waiting = [job for job in jobs if job.unfinished]
        log.info("%d of %d runs have finished already", len(jobs) - len(waiting), len(jobs))
        if not waiting:
            return
        if self.slurm:
            submit_array(waiting, out / "slurm", self.at_once, self.gpus, self.sbatch)
        elif self.at_once > 1:
            self._side_by_side(waiting)
        else:
            for job in waiting:
                job.run()

    def _side_by_side(self, jobs: Sequence[Job]) -> None:
        """Give each job an allotment while it runs. If one fails, the others save and stop."""
        from nbmlm_fairseq.encoders.devices import use_threads  # imports torch

        threads = max(1, cpu_count() // self.at_once)
        free: SimpleQueue[Allotment] = SimpleQueue()
        for variables in self._gpus_of_each_slot():
            free.put(Allotment(threads, variables, beside_others=True))

        def run(job: Job) -> None:
            allotment = free.get()
            try:
                job.run(allotment)
            finally:
                free.put(allotment)

        with ThreadPoolExecutor(self.at_once, initializer=use_threads, initargs=(threads,)) as pool:
            try:
                futures = [pool.submit(run, job) for job in jobs]
                for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                    future.result()
            except BaseException:
                with stop_stages():
                    pool.shutdown(cancel_futures=True)
                raise

    def _gpus_of_each_slot(self) -> list[dict[str, str]]:
        """Deal the cards out to the jobs that run at once, as environment variables. Too few cards are shared."""
        from nbmlm_fairseq.encoders.devices import gpu_count  # imports torch

        if not self.gpus and not gpu_count():
            return [{} for _ in range(self.at_once)]
        if self.gpus > gpu_count():
            raise NbmlmError(f"--gpus is {self.gpus}, and torch finds {gpu_count()}. Lower it, or leave it out.")
        all_cards = ",".join(map(str, range(gpu_count())))
        cards = os.environ.get("CUDA_VISIBLE_DEVICES", all_cards).split(",")
        share = self.gpus or 1  # without --gpus a job still trains on a card, and all would take the first
        slots = []
        for slot in range(self.at_once):
            own = [cards[(slot * share + number) % len(cards)] for number in range(share)]
            slots.append({"CUDA_VISIBLE_DEVICES": ",".join(own)})
        return slots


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
