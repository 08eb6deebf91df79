"""One scheme and seed is a job: adapt, then fine-tune and predict at each checkpoint. It runs here or under Slurm."""

from __future__ import annotations

import json
import logging
import os
import shlex
import shutil
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

from joblib import cpu_count
from scipy.special import softmax

from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.errors import NbmlmError, first_line
from nbmlm_fairseq.evaluation.predictions import PredictionWriter
from nbmlm_fairseq.files import exclusive, new_file
from nbmlm_fairseq.workflows.launch import PACKAGE, run_stage, stop_stages
from nbmlm_fairseq.workflows.predict import open_encoder

log = logging.getLogger(__name__)

_PREDICTING = threading.Lock()  # Transformers' loading is not safe in threads


class Point(NamedTuple):
    step: int
    start: str
    finetune: list[str]


@dataclass(frozen=True)
class Job:
    folder: str
    data: str
    adapt: list[str] | None
    points: list[Point]

    @classmethod
    def read(cls, path: Path) -> Job:
        fields = json.loads(path.read_text("utf-8"))
        return cls(**{**fields, "points": [Point(*point) for point in fields["points"]]})

    def predictions(self, step: int, split: str) -> Path:
        return Path(self.folder, f"step{step}.{split}.csv")

    @property
    def unfinished(self) -> list[Point]:
        return [point for point in self.points if not self.predictions(point.step, "valid").exists()]

    def run(self, threads: int = 0, environment: dict[str, str] | None = None) -> None:
        folder = Path(self.folder)
        folder.mkdir(parents=True, exist_ok=True)
        with exclusive(folder):
            if self.adapt:
                run_stage("adapt", self.adapt, folder, threads, environment)
            for step, _, command in self.unfinished:
                run_stage(f"step{step}", command, folder, threads, environment)
                self._predict(step)
                self.tidy()

    def tidy(self) -> None:
        """A classifier takes gigabytes, and once it has predicted it has said all that is needed."""
        for step, start, _ in self.points:
            if self.predictions(step, "valid").exists():
                shutil.rmtree(Path(self.folder, f"step{step}"), ignore_errors=True)
                if Path(start) == Path(self.folder, f"adapt/snapshot_{step}.pt"):
                    Path(start).unlink(missing_ok=True)

    def _predict(self, step: int) -> None:
        from nbmlm_fairseq.encoders.devices import release_gpu

        data = DataDirectory(self.data)
        with _PREDICTING:
            encoder = open_encoder(Path(self.folder, f"step{step}/checkpoint_best.pt")).encoder
        for split in ("test", "valid"):  # the dev file marks the point as finished
            if data.manifest and data.manifest.counts["documents"][split]:
                logits = encoder.run(data.labelled(split)[0]).logits
                with (
                    new_file(self.predictions(step, split)) as path,
                    open(path, "w", encoding="utf-8", newline="") as file,
                ):
                    ids = [record["id"] for record in data.documents(split)]
                    PredictionWriter(file, encoder.classes).write(ids, softmax(logits.astype(float), axis=1))
        del encoder
        release_gpu()  # the next stage is another process


@dataclass(frozen=True)
class Runner:
    at_once: int = 0  # 0 is one here, and no limit under Slurm
    gpus: int = 0  # a job
    slurm: bool = False
    sbatch: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.slurm and not shutil.which("sbatch"):
            raise NbmlmError(
                "--slurm needs sbatch, which is not on the PATH. Run this on the cluster, or leave it out."
            )
        if self.sbatch and not self.slurm:
            raise NbmlmError("--sbatch goes with --slurm. Add that, or leave it out.")

    def run(self, jobs: Sequence[Job], out: Path) -> None:
        for job in jobs:
            job.tidy()  # it may have been killed just before that
        waiting = [job for job in jobs if job.unfinished]
        log.info("%d of %d runs have finished already", len(jobs) - len(waiting), len(jobs))
        if waiting and self.slurm:
            self._submit(waiting, out)
        elif self.at_once > 1:
            self._side_by_side(waiting)
        else:
            for job in waiting:
                job.run()

    def _side_by_side(self, jobs: Sequence[Job]) -> None:
        from nbmlm_fairseq.encoders.devices import gpu_count, use_threads

        slots: SimpleQueue[dict[str, str]] = SimpleQueue()
        cards = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpu_count())))).split(",")
        if self.gpus > gpu_count():
            raise NbmlmError(f"--gpus is {self.gpus}, and torch finds {gpu_count()}. Lower it, or leave it out.")
        for slot in range(self.at_once):
            own = ",".join(cards[(slot * self.gpus + number) % len(cards)] for number in range(self.gpus))
            slots.put({"CUDA_VISIBLE_DEVICES": own} if self.gpus else {})

        threads = max(1, cpu_count() // self.at_once)

        def run(job: Job) -> None:
            try:
                job.run(threads, slot := slots.get())
            finally:
                slots.put(slot)

        with ThreadPoolExecutor(self.at_once, initializer=use_threads, initargs=(threads,)) as pool:
            try:
                for future in wait([pool.submit(run, job) for job in jobs], return_when=FIRST_EXCEPTION).done:
                    future.result()
            except BaseException:
                with stop_stages():
                    pool.shutdown(cancel_futures=True)
                raise

    def _submit(self, jobs: Sequence[Job], out: Path) -> None:
        """As one array, for which it waits. The jobs go on if this process is ended."""
        folder = out / "slurm" / str(len(list(out.glob("slurm/*"))) + 1)
        folder.mkdir(parents=True)
        for number, job in enumerate(jobs):
            (folder / f"{number}.json").write_text(json.dumps(asdict(job), indent=1), "utf-8")
        (folder / "jobs.sbatch").write_text(
            "#!/usr/bin/env bash\n#SBATCH --job-name=nbmlm-compare\n#SBATCH --signal=B:USR1@300\n#SBATCH --requeue\n"
            f"#SBATCH --open-mode=append\n#SBATCH --output=%a.log\n. {shlex.quote(str(PACKAGE / 'config/slurm.sh'))}\n"
            f'requeue_when_warned {shlex.quote(sys.executable)} -m nbmlm_fairseq.cli.job "$SLURM_ARRAY_TASK_ID.json"\n',
            "utf-8",
        )
        command = ["sbatch", "--wait", f"--array=0-{len(jobs) - 1}" + f"%{self.at_once}" * bool(self.at_once)]
        command += [f"--gpus-per-node={self.gpus}"] * bool(self.gpus) + [*self.sbatch, "jobs.sbatch"]
        log.info("In %s:\n$ %s", folder, shlex.join(command))
        done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if failed := [number for number, job in enumerate(jobs) if job.unfinished]:
            place = folder / f"{failed[0]}.log"
            cause = f"See {place}" if place.exists() else f"sbatch said: {first_line(ValueError(done.stdout))}"
            raise NbmlmError(f"{len(failed)} of {len(jobs)} jobs did not finish. {cause}. The same command goes on.")
