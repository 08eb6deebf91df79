"""What we need from fairseq's configs beyond their public fields."""

from __future__ import annotations

from dataclasses import is_dataclass
from typing import Any

from fairseq.dataclass.configs import FairseqConfig
from fairseq.registry import REGISTRIES
from fairseq.tasks import TASK_DATACLASS_REGISTRY
from omegaconf import OmegaConf

from nbmlm_fairseq.compat import INSTALL_ADVICE
from nbmlm_fairseq.errors import NbmlmError


def whole_config_of(task_config: Any) -> Any:
    """Return the config of the whole run. fairseq's loop goes on reading it, so changes to it take effect.

    Return None if the task's config stands alone, as when a script makes a task only to load a checkpoint.
    """
    if not OmegaConf.is_config(task_config):
        return None
    if "_parent" not in vars(task_config):
        raise NbmlmError(
            "OmegaConf's configs have no _parent, which nbmlm needs to check the starting checkpoint and to save on a "
            f"signal. {INSTALL_ADVICE}"
        )
    parent = vars(task_config)["_parent"]
    describes_a_run = parent is not None and "checkpoint" in parent and "optimization" in parent
    return parent if describes_a_run else None


def registered_name(config: Any) -> str | None:
    """Return the name of the model, criterion or scheduler that a config selects, such as ``roberta_base``."""
    return getattr(config, "_name", None)


def set_registered_name(config: Any, name: str) -> None:
    config._name = name


def close_config(model_config: Any) -> None:
    """Make a config refuse unknown keys.

    Under Hydra 1.0 an open config gives None for a key that it lacks, where fairseq's trainer expects to fall back on
    its own default. The trainer then fails to save.
    """
    if OmegaConf.is_config(model_config):
        OmegaConf.set_struct(model_config, True)


def dataclass_of(group: str, name: str | None) -> Any:
    """Return the dataclass of a group such as ``dataset``, or of a ``task`` or an ``optimizer`` with that name.

    Return None where there is none to check against, as for RoBERTa, whose config takes any key.
    """
    groups = FairseqConfig.__dataclass_fields__
    if group not in groups:
        raise NbmlmError(f"There is no group {group!r}. A key begins with one such as task, dataset or optimization.")
    if group == "task":
        return TASK_DATACLASS_REGISTRY.get(name)
    if group in REGISTRIES:
        return REGISTRIES[group]["dataclass_registry"].get(name)
    return groups[group].type if is_dataclass(groups[group].type) else None
