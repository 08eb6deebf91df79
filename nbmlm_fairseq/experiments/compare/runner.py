"""Runs an experiment's jobs: one after another, side by side, or under Slurm."""

from __future__ import annotations

import logging
import os
import shutil
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue

from joblib import cpu_count

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.experiments.compare.jobs import Job
from nbmlm_fairseq.experiments.compare.slurm import submit_array
from nbmlm_fairseq.pipeline.running import Allotment, stop_stages

log = logging.getLogger(__name__)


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
