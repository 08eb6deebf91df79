"""The means that ``fit`` hands to a classifier's parts for running fairseq. ``classifiers.part.Stages`` is its type."""

from __future__ import annotations

import csv
import json
import logging
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.classifiers.examples import Examples, Fold
from nbmlm_fairseq.classifiers.part import HydraSettings, Result
from nbmlm_fairseq.classifiers.registry import PARTS
from nbmlm_fairseq.classifiers.settings import FitSettings
from nbmlm_fairseq.corpus.labels import marked_names
from nbmlm_fairseq.corpus.lessons import FOR_TRAINING, Lessons
from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.errors import worded
from nbmlm_fairseq.evaluation.predictions import as_text
from nbmlm_fairseq.files import new_file
from nbmlm_fairseq.pipeline.budget import LEAST_UPDATES, Workload
from nbmlm_fairseq.pipeline.commands import NEVER, as_overrides, best_checkpoint_setting, training_command
from nbmlm_fairseq.pipeline.isolation import run_isolated
from nbmlm_fairseq.pipeline.running import Allotment, has_fairseq, require_fairseq, run_stage
from nbmlm_fairseq.pipeline.schedule import Schedule
from nbmlm_fairseq.pipeline.temperature import default_temperature
from nbmlm_fairseq.progress import duration
from nbmlm_fairseq.tokens.passages import Cut

log = logging.getLogger(__name__)

_ALTERNATIVES = "Consider --minutes, a GPU, --encoder google/bert_uncased_L-2_H-128_A-2, or --method auto"
_PYTHON_ALTERNATIVES = "Consider minutes=, a GPU, encoder='google/bert_uncased_L-2_H-128_A-2', or method='auto'"
_LONG_RUN = 2 * 3600  # seconds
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
class FairseqStages:
    folder: Path
    examples: Examples
    settings: FitSettings

    @property
    def can_train(self) -> bool:
        return has_fairseq()

    def preprocess(self, name: str, fold: Fold, tokenizer: str, cut: Cut, to_adapt: bool = True) -> Path:
        """Write the examples as files, and run ``nbmlm preprocess`` on them."""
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
        if examples.multi_label:
            command.append("--multi-label")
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
        save_dir = self.folder / name
        command = training_command(
            config, data=data, start=start, seed=self.settings.seed, save_dir=save_dir, overrides=as_overrides(settings)
        )
        run_stage(name, command, self.folder, Allotment(self.settings.threads))
        return save_dir

    def apart(self, activity: str, work: Callable[[], Result]) -> Result:
        return run_isolated(activity, work)

    def plan_transformer(
        self, encoder: str, data: Path, deadline: float | None, adapt: bool
    ) -> tuple[HydraSettings | None, HydraSettings]:
        """Choose the settings once, and keep them, as a run can be resumed only with the schedule it began with."""
        kept = self.folder / "schedule.json"
        if not kept.exists():
            chosen = self._choose_settings(encoder, DataDirectory(data), deadline, adapt)
            with new_file(kept) as temporary:
                temporary.write_text(json.dumps(chosen, indent=2))
        adaptation, finetuning = json.loads(kept.read_text())
        return adaptation, finetuning

    def _labelled_records(self, rows: np.ndarray, cut: Cut) -> Iterator[dict[str, Any]]:
        examples = self.examples
        rows = examples.true_rows(rows)
        passages = cut([examples.labelled.texts[row] for row in rows])
        for text, label in zip(passages.texts, examples.labels[rows[passages.owners]], strict=True):
            spelled = marked_names(label, examples.classes) if examples.multi_label else examples.classes[label]
            yield {"text": text, "label": spelled}

    def _choose_settings(
        self, encoder: str, data: DataDirectory, deadline: float | None, adapt: bool
    ) -> tuple[HydraSettings | None, HydraSettings]:
        workload = _measure_workload(encoder, data)
        seconds = None
        if deadline is not None:
            seconds = deadline - time.monotonic()
            if len(self.settings.parts) > 1:  # the joint fit will run the classifier over all labelled texts
                seconds -= (workload.train + workload.dev) * workload.speed.predict
        if adapt and (reason := workload.why_not_to_adapt(seconds)):
            log.warning("Skipping adaptation, as %s", reason)
            adapt = False
        adaptation, finetuning = workload.schedules(seconds) if adapt else (None, workload.finetuning_alone(seconds))
        adapt_seconds = workload.adaptation_seconds(adaptation) if adaptation else 0
        finetune_seconds = workload.finetuning_seconds(finetuning)

        log.info("On %s, with %d documents a batch:", workload.speed.device, workload.speed.batch)
        if adaptation:
            _log_estimate("adapting", adaptation, adapt_seconds)
        _log_estimate("fine-tuning", finetuning, finetune_seconds)
        is_cut = finetuning.updates < workload.finetuning_alone(None).updates
        if is_cut and (finetuning.epochs < 1 or finetuning.updates < LEAST_UPDATES):
            log.warning(
                "The budget affords too little fine-tuning for a good classifier. %s",
                worded(_ALTERNATIVES, _PYTHON_ALTERNATIVES),
            )
        elif finetune_seconds + adapt_seconds > _LONG_RUN:
            log.warning("That is hours on this machine. %s", worded(_ALTERNATIVES, _PYTHON_ALTERNATIVES))

        finetuning_settings = {
            **_schedule_settings(finetuning, finetune_seconds),
            **best_checkpoint_setting(self.settings.tuned_for),
            "task.class_weights": "balanced" if self.settings.balanced else "none",
        }
        if adaptation is None:
            return None, finetuning_settings
        return self._adaptation_settings(adaptation, adapt_seconds, workload.speed.window), finetuning_settings

    def _adaptation_settings(self, adaptation: Schedule, seconds: float, window: int) -> HydraSettings:
        temperature = default_temperature("nb", "tapt", adaptation.epochs, "test" in self.examples.adapt_on)
        updates_between_saves = max(1, round(adaptation.updates * _SECONDS_BETWEEN_SAVES / seconds))
        return {
            **_schedule_settings(adaptation, seconds),
            "task.nb_temperature": temperature,
            "task.tokens_per_sample": window,
            "dataset.validate_interval": NEVER,
            "checkpoint.save_interval": NEVER,
            "checkpoint.save_interval_updates": updates_between_saves,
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


def _measure_workload(encoder: str, data: DataDirectory) -> Workload:
    from nbmlm_fairseq.encoders.speed import measure_speed  # imports torch

    texts = data.items("train")
    train, _ = data.labelled_for(FOR_TRAINING)
    dev, _ = data.labelled("valid")
    log.info("Timing %s", encoder)
    sizes = np.concatenate([texts.sizes, train.sizes])
    speed = run_isolated(f"Timing {encoder}", partial(measure_speed, encoder, sizes))
    return Workload(speed, len(texts), len(train), len(dev))


def _schedule_settings(schedule: Schedule, seconds: float) -> dict[str, Any]:
    log_lines = max(_LEAST_LOG_LINES, seconds / _SECONDS_BETWEEN_LOG_LINES)
    return {
        **schedule.batch_and_rate(),
        "optimization.max_epoch": 0,
        "optimization.max_update": schedule.updates,
        "common.log_interval": max(1, round(schedule.updates / log_lines)),
    }


def _log_estimate(activity: str, schedule: Schedule, seconds: float) -> None:
    log.info(
        "  %s takes about %s: %d updates, %.2g epochs", activity, duration(seconds), schedule.updates, schedule.epochs
    )
