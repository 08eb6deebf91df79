"""Finds the dataclass against which fairseq checks a group of its config."""

from __future__ import annotations

from dataclasses import is_dataclass
from typing import Any

from fairseq.dataclass.configs import FairseqConfig
from fairseq.registry import REGISTRIES
from fairseq.tasks import TASK_DATACLASS_REGISTRY

from nbmlm_fairseq.errors import NbmlmError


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
