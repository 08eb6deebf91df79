"""Checks a user's Hydra overrides before any work is done. Hydra would refuse them only as their stage starts."""

from __future__ import annotations

import difflib
import logging
from collections.abc import Sequence
from dataclasses import fields
from importlib import import_module
from typing import Any

from nbmlm_fairseq.errors import NbmlmError, first_line
from nbmlm_fairseq.pipeline.configs import FILE_GROUPS, composed, key_of


def check_overrides(config: str, overrides: Sequence[str], flag: str) -> None:
    """Refuse an unknown key, a value of the wrong type, or a missing plus. ``flag`` is the one that gave them."""
    settings = composed(config, overrides)
    for override in overrides:
        key = key_of(override)
        try:
            value = _parsed_value(override)
            if key not in FILE_GROUPS and not key.startswith("hydra."):
                _check_key_and_value(settings, key, value)
            if _needs_plus(config, key) and not override.startswith("+"):
                raise NbmlmError(f"The config does not list {key}, so Hydra needs a plus before it: +{override}")
        except NbmlmError as error:
            raise NbmlmError(f"{flag} {override}: {error}") from None


def without_needless_plus(config: str, override: str) -> str:
    """Drop the plus before a key that the config has already, as Hydra would refuse it."""
    key = key_of(override)
    if key.startswith("hydra.") or _needs_plus(config, key):
        return override
    return override.lstrip("+")


def _needs_plus(config: str, key: str) -> bool:
    """Hydra knows all keys of fairseq's fixed groups. Of a group with a ``_name``, it knows those that are listed."""
    if key in FILE_GROUPS:
        return True
    group, _, name = key.partition(".")
    listed = composed(config).get(group) or {}
    return "_name" in listed and name not in listed.keys()  # noqa: SIM118  (`in` alone skips a key set to ???)


def _parsed_value(override: str) -> Any:
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    advice = "Write a list as [1,2], and put single quotes around a text with commas or brackets."
    try:
        (parsed,) = OverridesParser.create().parse_overrides([override])
    except HydraException:
        raise NbmlmError(f"Hydra cannot read this value. {advice}") from None
    if parsed.is_sweep_override():
        raise NbmlmError(f"Hydra takes this as several values. {advice}")
    return parsed.value()


def _check_key_and_value(settings: Any, key: str, value: Any) -> None:
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    group, _, name = key.partition(".")
    schema = _schemas().dataclass_of(group, OmegaConf.select(settings, f"{group}._name"))
    if schema is None:
        return
    names = [field.name for field in fields(schema)]
    if name not in names:
        similar = difflib.get_close_matches(name, names, n=1)
        advice = f"Did you mean {group}.{similar[0]}?" if similar else "`fairseq-train --help` lists the settings."
        raise NbmlmError(f"There is no setting {key}. {advice}")
    try:
        OmegaConf.merge(OmegaConf.structured(schema), {name: value})
    except (OmegaConfBaseException, TypeError) as error:
        raise NbmlmError(f"{first_line(error)}.") from None


def _schemas() -> Any:
    """Import ``compat.schemas`` with our tasks registered, and undo what importing fairseq does to logging."""
    handlers = list(logging.root.handlers)
    level = logging.root.level
    import_module("nbmlm_fairseq.tasks")
    logging.root.handlers = handlers
    logging.root.setLevel(level)
    return import_module("nbmlm_fairseq.compat.schemas")
