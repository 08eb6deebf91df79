"""A part's means to run fairseq. A stage is a printed command, which a resumed fit does not run again."""

from __future__ import annotations

import csv
import json
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.corpus.lessons import Lessons
from nbmlm_fairseq.evaluation.predictions import as_text
from nbmlm_fairseq.files import new_file
from nbmlm_fairseq.parts import PARTS
from nbmlm_fairseq.parts.examples import Examples, Fold
from nbmlm_fairseq.parts.settings import FitSettings
from nbmlm_fairseq.pipeline.commands import NEVER, as_overrides, training_command
from nbmlm_fairseq.pipeline.running import Allotment, require_fairseq, run_stage
from nbmlm_fairseq.pipeline.schedule import Schedule
from nbmlm_fairseq.tokens.passages import Cut

HydraSettings = Mapping[str, Any]  # values by their Hydra keys, such as {"optimization.max_epoch": 4}

_SECONDS_BETWEEN_SAVES = 600
_SECONDS_BETWEEN_LOG_LINES = 30
_LEAST_LOG_LINES = 5


def check_installed(settings: FitSettings) -> None:
    """Refuse a method whose stages cannot run here, before any time is spent on reading."""
    if any(PARTS[name].needs_fairseq for name in settings.parts_with_teachers):
        require_fairseq()


@contextmanager
def temporary_stages() -> Iterator[Path]:
    """Yield a temporary folder. It is kept only after an error whose message names a log in it."""
    folder = Path(tempfile.mkdtemp(prefix="nbmlm-"))
    try:
        yield folder
    except BaseException as error:
        if str(folder) not in str(error):
            shutil.rmtree(folder)
        raise
    shutil.rmtree(folder)


@dataclass(frozen=True, eq=False)
class Stages:
    folder: Path  # for work that should outlive an interruption; it is deleted once the model is saved
    examples: Examples
    settings: FitSettings

    def preprocess(self, name: str, fold: Fold, tokenizer: str, cut: Cut, to_adapt: bool = True) -> Path:
        """Make a data directory whose train and dev splits are the two sides of ``fold``, and return its path.

        Its documents are the passages that ``cut`` gives. With ``to_adapt``, it also holds the texts without labels.
        """
        examples = self.examples
        records = {"train": self._labelled_records(fold.fit, cut), "valid": self._labelled_records(fold.held, cut)}
        if examples.unlabeled and (to_adapt or examples.lessons):
            records["unlabeled"] = ({"text": text} for text in examples.unlabeled)
        if examples.test and to_adapt:
            records["test"] = ({"text": text} for text in examples.test)

        command = ["nbmlm", "preprocess"]
        for split, its_records in records.items():
            path = self.folder / f"{name}.{split}.jsonl"
            _write_once(path, its_records)
            command += [f"--{split}", str(path)]
        if "test" in records:
            command.append("--unlabeled-test")
        if not examples.kind.exclusive:
            command.append("--multi-label")
        if self.settings.classes:
            path = self.folder / f"{name}.classes.jsonl"
            _write_once(path, ({"name": name, "description": text} for name, text in self.settings.classes.items()))
            command += ["--classes", str(path)]
        if examples.lessons:
            path = self.folder / f"{name}.taught.csv"
            _write_lessons(path, examples.lessons, examples.classes)
            command += ["--teacher-labels", str(path), "--teacher-for", ",".join(examples.lessons.uses)]
        if to_adapt:
            command += ["--adapt-on", ",".join(split for split in records if split in examples.adapt_on)]
        command += ["--tokenizer", tokenizer, "--seed", str(self.settings.seed)]
        command += ["--destdir", str(self.folder / name), "--overwrite"]
        run_stage(name, command, self.folder)
        return self.folder / name

    def train(self, name: str, config: str, data: Path, start: str | Path, settings: HydraSettings) -> Path:
        """Train from the model or checkpoint ``start`` with a shipped config, and return the checkpoints' folder."""
        save_dir = self.folder / name
        command = training_command(
            config, data=data, start=start, seed=self.settings.seed, save_dir=save_dir, overrides=as_overrides(settings)
        )
        run_stage(name, command, self.folder, Allotment(self.settings.threads))
        return save_dir

    def kept(self, name: str, choose: Callable[[], Any]) -> Any:
        """Choose a schedule once, and keep it, as a run can be resumed only with the one that it began with."""
        path = self.folder / f"{name}.json"
        if not path.exists() and (chosen := choose()) is not None:
            with new_file(path) as temporary:
                temporary.write_text(json.dumps(chosen, indent=2))
        return json.loads(path.read_text()) if path.exists() else None

    def _labelled_records(self, rows: np.ndarray, cut: Cut) -> Iterator[dict[str, Any]]:
        examples = self.examples
        rows = examples.true_rows(rows)
        passages = cut([examples.labelled.texts[row] for row in rows])
        labels = examples.kind.named(examples.labels[rows[passages.owners]], examples.classes)
        return ({"text": text, "label": label} for text, label in zip(passages.items, labels, strict=True))


def schedule_settings(schedule: Schedule, seconds: float) -> HydraSettings:
    log_lines = max(_LEAST_LOG_LINES, seconds / _SECONDS_BETWEEN_LOG_LINES)
    return {
        **schedule.batch_and_rate(),
        "optimization.max_epoch": 0,
        "optimization.max_update": schedule.updates,
        "common.log_interval": max(1, round(schedule.updates / log_lines)),
    }


def adaptation_settings(schedule: Schedule, seconds: float, temperature: float, window: int) -> HydraSettings:
    return {
        **schedule_settings(schedule, seconds),
        "task.nb_temperature": temperature,
        "task.tokens_per_sample": window,
        "dataset.validate_interval": NEVER,
        "checkpoint.save_interval": NEVER,
        "checkpoint.save_interval_updates": max(1, round(schedule.updates * _SECONDS_BETWEEN_SAVES / seconds)),
        "checkpoint.keep_interval_updates": 1,
    }


def _write_once(path: Path, records: Iterable[dict[str, Any]]) -> None:
    if not path.exists():
        with new_file(path) as temporary, open(temporary, "w", encoding="utf-8") as file:
            file.writelines(json.dumps(record) + "\n" for record in records)


def _write_lessons(path: Path, lessons: Lessons, classes: list[str]) -> None:
    """Write a teacher's labels as predictions. A text's id is its row number in the unlabelled file, from 1."""
    with new_file(path) as temporary, open(temporary, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["id", "label"])
        for row, label in zip(lessons.rows, lessons.labels, strict=True):
            writer.writerow([row + 1, as_text(classes[label])])
