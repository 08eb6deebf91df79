"""The one builder of ``fairseq-hydra-train`` commands, which serves ``fit`` and ``compare``."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from nbmlm_fairseq.pipeline.configs import CONFIG_DIR, USER_DIR, key_of

NEVER = 10**6  # an interval, in epochs, that no run reaches

# The keys that ``training_command`` sets from its own arguments.
FIXED_KEYS = (
    "common.user_dir",
    "common.seed",
    "task.data",
    "model.hf_model",
    "checkpoint.finetune_from_model",
    "checkpoint.save_dir",
)

_BARE_TEXT = re.compile(r"[A-Za-z_/][\w./-]*", re.ASCII)  # Hydra takes this as a string, without quotes


def training_command(
    config: str, *, data: Path, start: str | Path, seed: int, save_dir: Path, overrides: Sequence[str], gpus: int = 0
) -> list[str]:
    """Return the command that trains from ``start``, which is a checkpoint, a Transformers folder or a hub name.

    Of two ``overrides`` for one key, the later counts. With several ``gpus``, the command runs under torchrun.
    """
    from nbmlm_fairseq.encoders.devices import gpu_count  # imports torch

    start_key = "checkpoint.finetune_from_model" if str(start).endswith(".pt") else "model.hf_model"
    fixed = {
        "common.user_dir": USER_DIR,
        "task.data": data,
        start_key: start,
        "common.seed": seed,
        "checkpoint.save_dir": save_dir,
    }
    # A loader's worker keeps a GPU busy. On a CPU it would only take memory.
    loader = [] if gpus or gpu_count() else ["dataset.num_workers=0"]
    in_order = [*loader, *overrides, *as_overrides(fixed)]
    by_key = {key_of(override): override for override in in_order}
    command = ["fairseq-hydra-train", "--config-dir", str(CONFIG_DIR), "--config-name", config, *by_key.values()]
    if gpus > 1:
        return ["torchrun", "--standalone", "--nproc-per-node", str(gpus), "--no-python", *command]
    return command


def as_overrides(settings: Mapping[str, object]) -> list[str]:
    """Spell settings as Hydra overrides, so that each value arrives exactly as it is."""
    return [f"{key}={_spelled(value)}" for key, value in settings.items()]


def best_checkpoint_setting(metric: str) -> dict[str, str]:
    """Return the setting that has fine-tuning pick its best epoch by a value of --metric."""
    return {"checkpoint.best_checkpoint_metric": metric.replace("-", "_")}


def _spelled(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_spelled, value))}]"
    if isinstance(value, str | Path) and not _BARE_TEXT.fullmatch(str(value)):
        escaped = str(value).replace("'", r"\'")
        return f"'{escaped}'"
    return str(value)
