"""Turns an experiment's settings into the commands of each scheme and seed.

A setting has up to three sources. The user's overrides count first, then the values that we fit to the data and the
model, and last the shipped config.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from nbmlm_fairseq.corpus.exposure import Exposure
from nbmlm_fairseq.corpus.lessons import FOR_TRAINING, FOR_WEIGHTS
from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.datadir.manifest import Manifest
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.experiments.compare.jobs import Job, Point
from nbmlm_fairseq.experiments.compare.settings import NO_ADAPTATION, CompareSettings, Grid, Variant, from_any_folder
from nbmlm_fairseq.masking.schemes import NB_WEIGHTS, UNIFORM, find_scheme, listed_temperature
from nbmlm_fairseq.pipeline.commands import NEVER, as_overrides, best_checkpoint_setting, training_command
from nbmlm_fairseq.pipeline.configs import composed, keys_set_by, texts_an_update, value_given, without_needless_plus
from nbmlm_fairseq.pipeline.schedule import (
    ADAPT_EPOCHS,
    adaptation_schedule,
    default_temperature,
    finetuning_epochs,
    finetuning_schedule,
)
from nbmlm_fairseq.tokens.windows import WINDOW
from nbmlm_fairseq.weights.scores import default_min_df

_SAVES_A_RUN = 20
_LEAST_UPDATES_BETWEEN_SAVES = 50


@dataclass(frozen=True, eq=False)
class Plan:
    settings: CompareSettings
    out: Path
    data: DataDirectory
    manifest: Manifest
    start: str  # a checkpoint, a folder or a hub name
    width: int  # of the encoder's hidden states
    positions: int  # the most tokens that the encoder takes
    gpus: int
    exposure: Exposure  # of the test texts: here, or to the models that the runs start from

    @property
    def config(self) -> str:
        """The name of the shipped config for adapting."""
        if self.settings.config:
            return self.settings.config
        only_other_texts = list(self.manifest.settings["adapt_on"]) == ["unlabeled"]
        return "dapt" if only_other_texts else "tapt"

    @cached_property
    def adapting(self) -> Any:
        """The composed config that every adaptation shares."""
        return composed(self.config, self._adapt_overrides)

    @cached_property
    def finetuning(self) -> Any:
        """The composed config of every fine-tuning on the true labels."""
        return composed("finetune", self._finetune_overrides(with_teacher=False))

    @cached_property
    def finetuning_with_teacher(self) -> Any:
        return composed("finetune", self._finetune_overrides(with_teacher=True))

    @property
    def batch(self) -> int:
        return texts_an_update(self.adapting)

    @cached_property
    def total_steps(self) -> int:
        """The number of updates of an adaptation.

        Without --steps, a run ends at max_update or at max_epoch, whichever comes first. If the user set only one of
        the two, the config's value for the other is ignored.
        """
        if self.settings.steps:
            return self.settings.steps
        optimization = self.adapting.optimization
        limits = {
            "optimization.max_update": optimization.max_update,
            "optimization.max_epoch": optimization.max_epoch * self._steps_an_epoch,
        }
        limits = {key: steps for key, steps in limits.items() if steps}
        if not limits:
            raise NbmlmError("The adaptation has no end. Give --steps.")
        users_limits = [steps for key, steps in limits.items() if key in keys_set_by(self.settings.adapt)]
        return min(users_limits or limits.values())

    @property
    def steps(self) -> list[int]:
        """The updates from which classifiers are fine-tuned. They are evenly spaced, and the last ends the run."""
        count = self.settings.checkpoints
        return sorted({math.ceil(self.total_steps * number / count) for number in range(1, count + 1)})

    def candidates(self, grid: Grid) -> dict[str, list[Variant]]:
        """Return the variants of each arm that is fine-tuned on the true labels."""
        arms = []
        for scheme in grid.schemes:
            arms.append(Variant(scheme))
            if self.settings.takes_teachers_weights(scheme):
                arms.append(Variant(scheme, teacher_for=(FOR_WEIGHTS,)))
        return {plain.arm: self._variants(plain, grid) for plain in arms}

    def _variants(self, plain: Variant, grid: Grid) -> list[Variant]:
        """Return the candidates for an arm: every pair of the temperatures and the values of min_df."""
        if plain.scheme in (NO_ADAPTATION, UNIFORM):
            return [plain]
        temperatures = grid.temperatures or [self._temperature(plain.scheme)]
        usual_min_df = self._usual_min_df(plain)
        min_dfs: Sequence[int | None] = [usual_min_df]
        if usual_min_df is not None and grid.min_dfs:
            min_dfs = grid.min_dfs
        pairs = product(temperatures, min_dfs)
        return [plain._replace(temperature=temperature, min_df=min_df) for temperature, min_df in pairs]

    def scheme_options(self, variant: Variant) -> dict[str, Any]:
        """Return the value of each option of a variant's scheme, by the option's name."""
        scheme = find_scheme(variant.scheme)
        values = {option.name: self.adapting.task.get(option.name, option.default) for option in scheme.options}
        if NB_WEIGHTS in scheme.options:
            prefix = "teacher-" if FOR_WEIGHTS in variant.teacher_for else ""
            values[NB_WEIGHTS.name] = self.settings.own_table or self.out / f"weights/{prefix}m{variant.min_df}.tsv"
        if scheme.min_df_option:
            values[scheme.min_df_option.name] = variant.min_df
        for option in scheme.options:
            if option.type is Path and values[option.name]:  # a run starts in a folder of its own
                values[option.name] = Path(values[option.name]).resolve()
        return values

    def job(self, variant: Variant, seed: int, earlier: str | None = None, last_only: bool = False) -> Job:
        """Return the commands of one run. With ``last_only``, it fine-tunes from its final model alone.

        ``earlier`` is the adapted model of a run in another experiment, from which this one starts.
        """
        name = f"{variant.name}-seed{seed}"
        if earlier:
            name += f"-after-{Path(earlier).parents[1].name}"
        folder = self.out / "runs" / name
        start = earlier or self.start
        if variant.scheme == NO_ADAPTATION:
            adapt = None
            starts = {0: start}
        else:
            adapt = self._command(self.config, self._overrides_of(variant), start, seed, folder / "adapt")
            snapshots = [] if last_only else self.steps[:-1]
            starts = {step: str(folder / f"adapt/snapshot_{step}.pt") for step in snapshots}
            starts[self.total_steps] = str(folder / "adapt/checkpoint_last.pt")
        points = [self._point(step, model, seed, folder, with_teacher=False) for step, model in starts.items()]
        return Job(str(folder), str(self.data.path), adapt, points)

    def job_with_teacher(self, plain: Job, seed: int) -> Job:
        """Return the job that fine-tunes the final model of ``plain`` again, now on a teacher's labels too."""
        folder = Path(f"{plain.folder}-teacher-{FOR_TRAINING}")
        step, model, _ = plain.points[-1]
        return Job(str(folder), plain.data, None, [self._point(step, model, seed, folder, with_teacher=True)])

    def _point(self, step: int, model: str, seed: int, folder: Path, with_teacher: bool) -> Point:
        overrides = self._finetune_overrides(with_teacher)
        return Point(step, model, self._command("finetune", overrides, model, seed, folder / f"step{step}"))

    def _command(self, config: str, overrides: Sequence[str], start: str, seed: int, save_dir: Path) -> list[str]:
        return training_command(
            config, data=self.data.path, start=start, seed=seed, save_dir=save_dir, overrides=overrides, gpus=self.gpus
        )

    def _overrides_of(self, variant: Variant) -> list[str]:
        """Return the overrides of one adaptation: when to save, what all runs share, and what is this run's alone.

        Of two overrides for one key, the later counts. The last group may follow the user's overrides, because its
        values were worked out from them.
        """
        saving = {
            "checkpoint.save_interval_updates": max(_LEAST_UPDATES_BETWEEN_SAVES, self.total_steps // _SAVES_A_RUN),
            "checkpoint.keep_interval_updates": 1,
            "checkpoint.save_interval": NEVER,
            "dataset.validate_interval": NEVER,
        }
        own: dict[str, object] = {
            "task.masking": from_any_folder(variant.scheme),
            "task.snapshots": ",".join(map(str, self.steps[:-1])),
            "optimization.max_epoch": 0,  # fairseq would count each shard as an epoch
            "optimization.max_update": self.total_steps,
            "lr_scheduler.warmup_updates": self._warmup_updates,
        }
        if variant.temperature:
            own["task.nb_temperature"] = variant.temperature
        in_config = composed(self.config).task
        for name, value in self.scheme_options(variant).items():
            if value is not None:  # Hydra wants a plus before a key that the config does not list
                own[f"task.{name}" if name in in_config else f"+task.{name}"] = value
        return [*as_overrides(saving), *self._adapt_overrides, *as_overrides(own)]

    @cached_property
    def _adapt_overrides(self) -> list[str]:
        fitted: dict[str, object] = {"task.tokens_per_sample": min(WINDOW, self.positions)}
        if self.settings.config is None:
            epochs = 1 if self.config == "dapt" else ADAPT_EPOCHS
            fitted |= adaptation_schedule(self.config, self._texts, epochs, self.width).batch_and_rate()
            fitted |= {
                "optimization.max_epoch": epochs,
                "optimization.max_update": 0,
                "lr_scheduler.warmup_updates": 0,
                "task.warmup_fraction": composed("tapt").task.warmup_fraction,
            }
        return _join_overrides(self.config, fitted, self.settings.adapt)

    def _finetune_overrides(self, with_teacher: bool) -> list[str]:
        fitted: dict[str, object] = {**best_checkpoint_setting(self.settings.metric)}
        documents = self.manifest.counts["documents"]["train"]
        if with_teacher:
            documents += self.manifest.counts["taught"]
        elif FOR_TRAINING in self.manifest.teacher_uses:
            fitted["task.ignore_teacher"] = True
        if self.settings.config is None:
            epochs = finetuning_epochs(documents)
            fitted["optimization.lr"] = [finetuning_schedule(documents, epochs, self.width).rate]
            fitted["optimization.max_epoch"] = epochs
        return _join_overrides("finetune", fitted, self.settings.finetune)

    @property
    def _texts(self) -> int:
        return self.manifest.counts["adapt"]["train"]

    @property
    def _steps_an_epoch(self) -> int:
        """The updates of one pass over all shards."""
        return math.ceil(self._texts / self.batch)

    @property
    def _warmup_updates(self) -> int:
        """The number of updates over which the learning rate warms up.

        If the run is half as long as the config's, so is its warm-up. A number that the user gave is not scaled.
        """
        warmup = self.adapting.lr_scheduler.warmup_updates
        configs_steps = self.adapting.optimization.max_update
        if not configs_steps or value_given(self.settings.adapt, "lr_scheduler.warmup_updates") is not None:
            return warmup
        return round(warmup * self.total_steps / configs_steps)

    def _temperature(self, scheme: str) -> float:
        if self.settings.config:
            return listed_temperature(scheme, self.adapting.task.default_temperatures)
        epochs = self.total_steps / self._steps_an_epoch
        adapts_on_test = "test" in self.manifest.settings["adapt_on"]
        return default_temperature(scheme, self.config, epochs, adapts_on_test, self.settings.adapt)

    def _usual_min_df(self, variant: Variant) -> int | None:
        """Return an arm's min_df where --min-df is not given, or None if it has no such setting."""
        scheme = find_scheme(variant.scheme)
        if scheme.min_df_option:
            return self.adapting.task.get(scheme.min_df_option.name, scheme.min_df_option.default)
        if NB_WEIGHTS in scheme.options and not self.settings.own_table:
            taught = self.manifest.counts["taught"] if FOR_WEIGHTS in variant.teacher_for else 0
            return default_min_df(self.manifest.counts["documents"]["train"] + taught)
        return None


def _join_overrides(config: str, fitted: Mapping[str, object], users: Sequence[str]) -> list[str]:
    """Return one list of overrides, in which the user's settings replace the fitted ones.

    A fitted setting is dropped if the user set the same key. Putting it first would not do: the user may have set the
    key through a file, as with ``+length=imdb_short``, and Hydra lets any KEY=VALUE win over a file.
    """
    users = [without_needless_plus(config, override) for override in users]
    users_keys = keys_set_by(users)
    overrides = [*as_overrides({key: value for key, value in fitted.items() if key not in users_keys}), *users]
    if "task.shared_batch" not in users_keys:  # several GPUs share the batch, so that --gpus changes no result
        overrides.append(f"task.shared_batch={texts_an_update(composed(config, overrides))}")
    return overrides
