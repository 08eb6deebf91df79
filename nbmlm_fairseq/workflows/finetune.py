"""The method nb-mlm inside ``fit``: preprocess, adapt, fine-tune and export, each a stage."""

from __future__ import annotations

import hashlib
import json
import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.classifiers.examples import Examples, Fold
from nbmlm_fairseq.corpus.reader import source_digest
from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.files import new_file
from nbmlm_fairseq.progress import duration
from nbmlm_fairseq.workflows.launch import composed, hydra_command, run_stage
from nbmlm_fairseq.workflows.schedule import Paper, Run, plan

log = logging.getLogger(__name__)

DEFAULT_ENCODER = "FacebookAI/roberta-base"  # the paper's, and the one that its settings were chosen for
SMALL_ENCODER = "google/bert_uncased_L-2_H-128_A-2"
NEVER = 10**6


@dataclass(frozen=True, eq=False)
class Finetuning:
    examples: Examples
    fold: Fold
    encoder: str
    metric: str
    balanced: bool
    seed: int
    stages: Path
    adapt: bool = True

    def run(self, deadline: float | None, threads: int, in_ensemble: bool) -> Path:
        """Returns the Transformers folder of the classifier. An ensemble will also run it over all labelled texts."""
        from nbmlm_fairseq.bridge.convert import to_transformers

        stages, encoder = self.stages, as_transformers(self.encoder, self.stages / "encoder")
        run_stage("preprocess", self._preprocess_command(encoder), stages)
        if not (commands := stages / "commands.json").exists():  # a resumed run must keep its schedule
            with new_file(commands) as temporary:
                temporary.write_text(json.dumps(self._training_commands(encoder, deadline, in_ensemble), indent=2))
        for name, command in json.loads(commands.read_text()).items():
            run_stage(name, command, stages, threads)
        if not (stages / "classifier").exists():
            to_transformers(stages / "finetune/checkpoint_best.pt", stages / "classifier")
        return stages / "classifier"

    def _preprocess_command(self, encoder: str) -> list[str]:
        examples, command = self.examples, ["nbmlm", "preprocess"]

        def labelled(rows: np.ndarray) -> Iterable[dict[str, str]]:
            return ({"text": examples.labelled.texts[i], "label": examples.classes[examples.labels[i]]} for i in rows)

        files = {"train": labelled(self.fold.fit), "valid": labelled(self.fold.held)}
        if examples.unlabeled:
            files["unlabeled"] = ({"text": text} for text in examples.unlabeled)
        if examples.test:  # as --test, so that the manifest records them; the true labels are not known here
            files["test"] = ({"text": text, "label": examples.classes[0]} for text in examples.test)
        for split, records in files.items():
            command += [f"--{split}", str(path := self.stages / f"{split}.jsonl")]
            if not path.exists():
                with new_file(path) as temporary, open(temporary, "w", encoding="utf-8") as file:
                    file.writelines(json.dumps(record) + "\n" for record in records)
        adapt_on = ",".join(split for split in files if split in examples.adapt_on)
        command += ["--adapt-on", adapt_on, "--tokenizer", encoder, "--seed", str(self.seed)]
        return [*command, "--destdir", str(self.stages / "data"), "--overwrite"]

    def _training_commands(self, encoder: str, deadline: float | None, in_ensemble: bool) -> dict[str, list[str]]:
        from nbmlm_fairseq.encoders.speed import measure_speed

        data = DataDirectory(self.stages / "data")
        sizes, (train, dev) = data.items("train").sizes, (len(self.fold.fit), len(self.fold.held))
        log.info("Timing %s", self.encoder)
        speed = measure_speed(encoder, np.concatenate([sizes, data.labelled("train")[0].sizes]))
        seconds = (
            None if deadline is None else deadline - time.monotonic() - in_ensemble * (train + dev) * speed.predict
        )
        adapt, finetune = plan(speed, paper_settings(), len(sizes), train, dev, seconds)
        log.info("On %s, with %d documents a batch:", speed.device, speed.batch)
        for name, run in [("adapting", adapt)] * self.adapt + [("fine-tuning", finetune)]:
            log.info(
                "  %s takes about %s: %d updates, %.2g epochs", name, duration(run.seconds), run.updates, run.epochs
            )
        if self.adapt * adapt.seconds + finetune.seconds > 2 * 3600 or finetune.epochs < 1:
            log.warning(
                "%s. Consider --minutes, a GPU, --encoder %s, or --method dv+bon",
                "The budget affords less than one epoch" if finetune.epochs < 1 else "That is hours on this machine",
                SMALL_ENCODER,
            )

        def shared(run: Run, folder: str) -> dict[str, Any]:
            return {
                "task.data": data.path,
                "common.seed": self.seed,
                "common.log_interval": max(1, round(run.updates / max(5, run.seconds / 30))),
                "dataset.batch_size": speed.batch,
                "dataset.num_workers": 0,
                "optimization.update_freq": [run.accumulated],
                "optimization.lr": f"[{run.rate:.1e}]",
                "optimization.max_epoch": 0,
                "optimization.max_update": run.updates,
                "checkpoint.save_dir": self.stages / folder,
            }

        adapting = shared(adapt, "adapt") | {
            "model.hf_model": Path(encoder),
            "task.tokens_per_sample": speed.window,
            "dataset.validate_interval": NEVER,
            "checkpoint.save_interval": NEVER,
            "checkpoint.save_interval_updates": max(1, round(adapt.updates * 600 / adapt.seconds)),  # ten minutes
            "checkpoint.keep_interval_updates": 1,
        }
        if adapt.epochs > 5 and "test" not in self.examples.adapt_on:
            adapting["task.nb_temperature"] = 0.8  # the paper's for many epochs over the train texts
        finetuning = shared(finetune, "finetune") | {
            "checkpoint.best_checkpoint_metric": self.metric.replace("-", "_"),
            "task.class_weights": "balanced" if self.balanced else "none",
        }
        if not self.adapt:
            return {"finetune": hydra_command("finetune", finetuning | {"model.hf_model": Path(encoder)})}
        finetuning["checkpoint.finetune_from_model"] = self.stages / "adapt/checkpoint_last.pt"
        return {"adapt": hydra_command("tapt", adapting), "finetune": hydra_command("finetune", finetuning)}


def as_transformers(encoder: str, folder: Path) -> str:
    """A hub name, or a folder's full path. A checkpoint is exported to ``folder``."""
    from nbmlm_fairseq.bridge.checkpoints import Checkpoint
    from nbmlm_fairseq.bridge.convert import to_transformers
    from nbmlm_fairseq.encoders.pretrained import load_config

    if encoder.endswith(".pt") or Path(encoder).is_file():
        if Checkpoint(encoder).notes is None:
            raise NbmlmError(
                f"{encoder} does not carry its dictionary. Run `nbmlm convert` on it with --data, and give that "
                "folder as the encoder."
            )
        if not folder.exists():
            to_transformers(Path(encoder), folder)
        encoder = str(folder)
    load_config(encoder)
    return str(Path(encoder).resolve()) if Path(encoder).exists() else encoder


def encoder_identity(encoder: str) -> str:
    """A hub name, or a digest of a local model's files."""
    files = [path for path in (Path(encoder), *sorted(Path(encoder).glob("*"))) if path.is_file()]
    return (
        hashlib.blake2b(" ".join(map(source_digest, files)).encode(), digest_size=8).hexdigest() if files else encoder
    )


def paper_settings(adaptation: str = "tapt") -> Paper:
    adapt, finetune = configs = [composed(name) for name in (adaptation, "finetune")]
    batches = [config.dataset.batch_size * config.optimization.update_freq[0] for config in configs]
    rates = adapt.optimization.lr[0], finetune.optimization.lr[0]
    return Paper(batches[0], rates[0], batches[1], rates[1], finetune.optimization.max_epoch)
