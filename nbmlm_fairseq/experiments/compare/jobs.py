"""A job is the run of one scheme with one seed: it adapts, then fine-tunes and predicts from each checkpoint."""

from __future__ import annotations

import json
import shutil
import threading
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from scipy.special import softmax

from nbmlm_fairseq.classifier.opening import open_transformer
from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.evaluation.predictions import PredictionWriter
from nbmlm_fairseq.files import exclusive, new_file
from nbmlm_fairseq.pipeline.isolation import run_isolated
from nbmlm_fairseq.pipeline.running import WHOLE_MACHINE, Allotment, run_stage

_LOADING = threading.Lock()  # Transformers cannot load models in several threads at once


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
            encoder = open_transformer(Path(self.folder, f"step{step}/checkpoint_best.pt")).encoder
        for split in ("test", "valid"):  # dev comes last, as its file marks the point as finished
            if not data.manifest.counts["documents"][split]:
                continue
            items, _ = data.labelled(split)
            ids = [record["id"] for record in data.labelled_documents(split)]
            probabilities = softmax(encoder.run(items).logits.astype(float), axis=1)
            with new_file(self.predictions(step, split)) as path, open(path, "w", encoding="utf-8", newline="") as file:
                PredictionWriter(file, encoder.classes).write(ids, probabilities)
