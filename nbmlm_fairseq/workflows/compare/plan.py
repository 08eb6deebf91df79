"""What an experiment runs: its settings, and the commands of each scheme and seed."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.encoders.speed import Speed
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.masking.schemes import default_temperature
from nbmlm_fairseq.masking.windows import WINDOW
from nbmlm_fairseq.workflows.compare.jobs import Job, Point
from nbmlm_fairseq.workflows.finetune import NEVER, paper_settings
from nbmlm_fairseq.workflows.launch import composed, hydra_command
from nbmlm_fairseq.workflows.schedule import ADAPT_EPOCHS, plan

NONE = "none"  # the scheme that does not adapt
_OURS = ("task.data", "task.masking", "task.nb_temperature", "common.seed", "checkpoint.save_dir")


@dataclass(frozen=True)
class Protocol:
    """What all runs share. Runs that differ in any of it cannot be compared."""

    encoder: str
    steps: int | None = None
    checkpoints: int = 4
    config: str | None = None  # a shipped one, taken as it is; None fits the settings to the data and the model
    adapt: tuple[str, ...] = ()  # Hydra overrides
    finetune: tuple[str, ...] = ()
    metric: str = "accuracy"
    after: str | None = None  # another experiment, from whose adapted models these runs start

    def __post_init__(self) -> None:
        for override in (*self.adapt, *self.finetune):
            if not re.match(r"\+*[\w.]+=", override):
                raise NbmlmError(
                    f"{override!r} is no Hydra override. Write KEY=VALUE, as in task.tokens_per_sample=128."
                )
            if (key := override.partition("=")[0].lstrip("+")) in _OURS:
                raise NbmlmError(f"compare sets {key} for each run. Use --masking, --temperature, --seeds or --out.")


class Variant(NamedTuple):
    scheme: str
    temperature: float | None = None
    min_df: int | None = None

    @property
    def name(self) -> str:
        settings = [f"T{self.temperature:g}" if self.temperature else "", f"m{self.min_df}" if self.min_df else ""]
        return "-".join(filter(None, [self.scheme, *settings]))


@dataclass(frozen=True, eq=False)
class Plan:
    protocol: Protocol
    out: Path
    data: DataDirectory
    start: str  # a checkpoint, a folder or a hub name
    width: int
    positions: int
    gpus: int
    test_texts_seen: bool  # here, or by the models that the runs start from

    @property
    def config(self) -> str:
        assert self.data.manifest
        only_others = list(self.data.manifest.settings["adapt_on"]) == ["unlabeled"]
        return self.protocol.config or ("dapt" if only_others else "tapt")

    @cached_property
    def _overrides(self) -> tuple[list[str], list[str]]:
        """For adapting and for fine-tuning, with the user's last."""
        assert self.data.manifest
        counts, protocol = self.data.manifest.counts, self.protocol
        adapting = [f"task.tokens_per_sample={min(WINDOW, self.positions)}"]
        finetuning = [f"checkpoint.best_checkpoint_metric={protocol.metric.replace('-', '_')}"]
        if protocol.config is None:
            speed, epochs = Speed("", 16, self.width, WINDOW, 0, 0, 0), 1 if self.config == "dapt" else ADAPT_EPOCHS
            sizes = counts["adapt"]["train"], counts["documents"]["train"], counts["documents"]["valid"]
            adapt, finetune = plan(speed, paper_settings(self.config), *sizes, None, epochs)
            adapting += [f"optimization.update_freq=[{adapt.accumulated}]", f"optimization.lr=[{adapt.rate:.1e}]"]
            adapting += [f"optimization.max_epoch={epochs}"]
            adapting += ["optimization.max_update=0", "lr_scheduler.warmup_updates=0", "task.warmup_fraction=0.06"]
            finetuning += [f"optimization.lr=[{finetune.rate:.1e}]", f"optimization.max_epoch={finetune.epochs}"]
        adapting, finetuning = [*adapting, *protocol.adapt], [*finetuning, *protocol.finetune]
        for config, overrides in ((self.config, adapting), ("finetune", finetuning)):
            overrides.append(f"task.shared_batch={_batch(composed(config, overrides))}")  # whatever --gpus is
        return adapting, finetuning

    @cached_property
    def adapting(self) -> Any:
        return composed(self.config, self._overrides[0])

    @cached_property
    def finetuning(self) -> Any:
        return composed("finetune", self._overrides[1])

    @property
    def batch(self) -> int:
        return _batch(self.adapting)

    @cached_property
    def steps(self) -> list[int]:
        """The updates from which classifiers are fine-tuned. An epoch is a pass over all shards."""
        assert self.data.manifest
        an_epoch, length = (
            math.ceil(self.data.manifest.counts["adapt"]["train"] / self.batch),
            self.adapting.optimization,
        )
        total, count = (
            self.protocol.steps or length.max_update or length.max_epoch * an_epoch,
            self.protocol.checkpoints,
        )
        if not total:
            raise NbmlmError("The adaptation has no end. Give --steps.")
        return sorted({math.ceil(total * number / count) for number in range(1, count + 1)})

    def temperature(self, scheme: str) -> float:
        return default_temperature(scheme, self.adapting.task.default_temperatures)

    def table(self, variant: Variant) -> Path | None:
        return self.out / f"weights/m{variant.min_df}.tsv" if variant.scheme == "nb" else None

    def job(self, variant: Variant, seed: int, start: str | None = None, last_only: bool = False) -> Job:
        """``start`` is the checkpoint of a run in another experiment, which is part of this run's name."""
        after = f"-after-{Path(start).parents[1].name}" if start else ""
        folder, start = self.out / "runs" / f"{variant.name}-seed{seed}{after}", start or self.start
        starts, adapt = {0: start}, None
        if variant.scheme != NONE:
            *along, total = self.steps
            starts = {step: str(folder / f"adapt/snapshot_{step}.pt") for step in along if not last_only}
            starts[total] = str(folder / "adapt/checkpoint_last.pt")
            given, warmup = self.adapting.optimization.max_update, self.adapting.lr_scheduler.warmup_updates
            own: dict[str, object] = {
                "task.masking": variant.scheme,
                "task.snapshots": f"'{','.join(map(str, along))}'",
            }
            own |= {"optimization.max_epoch": 0, "optimization.max_update": total}
            if not any(override.startswith("lr_scheduler.warmup_updates=") for override in self.protocol.adapt):
                own |= {"lr_scheduler.warmup_updates": round(warmup * total / (given or total))}
            own |= {"task.nb_temperature": repr(variant.temperature)} if variant.temperature else {}
            own |= {"task.nb_weights": self.table(variant)} if variant.scheme == "nb" else {}
            own |= {"task.pmi_min_df": variant.min_df} if variant.scheme == "pmi" else {}
            saving = [f"checkpoint.save_interval_updates={max(50, total // 20)}", "checkpoint.keep_interval_updates=1"]
            saving += [f"checkpoint.save_interval={NEVER}", f"dataset.validate_interval={NEVER}"]
            adapt = self._command(self.config, [*saving, *self._overrides[0]], start, seed, folder / "adapt", own)
        points = [
            Point(step, source, self._command("finetune", self._overrides[1], source, seed, folder / f"step{step}", {}))
            for step, source in starts.items()
        ]
        return Job(str(folder), str(self.data.path), adapt, points)

    def _command(
        self, config: str, overrides: list[str], start: str, seed: int, folder: Path, own: dict[str, object]
    ) -> list[str]:
        key = "checkpoint.finetune_from_model" if start.endswith(".pt") else "model.hf_model"
        own = {"task.data": self.data.path, key: Path(start), "common.seed": seed, "checkpoint.save_dir": folder, **own}
        command = hydra_command(config, own, ["dataset.num_workers=0", *overrides])
        torchrun = ["torchrun", "--standalone", "--nproc-per-node", str(self.gpus), "--no-python"]
        return torchrun * (self.gpus > 1) + command


def _batch(config: Any) -> int:
    try:
        return int(config.dataset.batch_size) * int(config.optimization.update_freq[0])
    except (TypeError, ValueError, LookupError):
        raise NbmlmError("Give dataset.batch_size a number, and optimization.update_freq a list, as in [4].") from None
