"""Reads the shipped Hydra configs, which are the only place where the papers' settings stand, and checks overrides.

A user's overrides are checked before any work is done. Hydra would refuse them only as their stage starts.
"""

from __future__ import annotations

import difflib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import Any

from nbmlm_fairseq.errors import NbmlmError, first_line

USER_DIR = Path(__file__).resolve().parent.parent
CONFIG_DIR = USER_DIR / "config"
FILE_GROUPS = ("recipe", "length")  # +recipe=NAME and +length=NAME each add a file to the config


def key_of(override: str) -> str:
    """Return the key of an override such as ``+task.masking=nb``."""
    return override.partition("=")[0].lstrip("+")


def composed(config: str, overrides: Sequence[str] = ()) -> Any:
    """Return a shipped config with the overrides applied as Hydra would, but without fairseq's own defaults."""
    return _merged([CONFIG_DIR / f"{config}.yaml"], overrides)


def keys_set_by(overrides: Sequence[str]) -> set[str]:
    """Return the keys that the overrides set, directly or through a file of a group."""
    from omegaconf import OmegaConf

    return set(_dotted_keys(OmegaConf.to_container(_merged([], overrides))))


def value_given(overrides: Sequence[str], key: str) -> Any:
    """Return the value that an override gives directly to ``key``, or None."""
    from omegaconf import OmegaConf

    return OmegaConf.select(_merged([], [override for override in overrides if key_of(override) == key]), key)


def texts_an_update(config: Any) -> int:
    """Return the effective batch of a composed config."""
    try:
        return int(config.dataset.batch_size) * int(config.optimization.update_freq[0])
    except (TypeError, ValueError, LookupError):
        raise NbmlmError("Give dataset.batch_size a number, and optimization.update_freq a list, as in [4].") from None


def _merged(files: list[Path], overrides: Sequence[str]) -> Any:
    from omegaconf import OmegaConf

    group_files = {}
    values = []
    for override in overrides:
        key = key_of(override)
        if key in FILE_GROUPS:
            group_files[key] = _group_file(key, override.partition("=")[2])
        else:
            values.append(override.lstrip("+"))
    try:
        layers = [OmegaConf.load(path) for path in (*files, *group_files.values())]
        return OmegaConf.merge(*layers, OmegaConf.from_dotlist(values))
    except Exception as error:  # YAML and OmegaConf each have their own kinds
        raise NbmlmError(f"Cannot read the overrides: {first_line(error)}. Write them as KEY=VALUE.") from None


def _group_file(group: str, name: str) -> Path:
    path = CONFIG_DIR / group / f"{name}.yaml"
    if not path.is_file():
        known = ", ".join(sorted(file.stem for file in (CONFIG_DIR / group).glob("*.yaml")))
        raise NbmlmError(f"There is no {group} {name!r}. Choose from {known}.")
    return path


def _dotted_keys(tree: Any, prefix: str = "") -> Iterator[str]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _dotted_keys(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}"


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
    """Import ``compat.configs`` with our tasks registered, and undo what importing fairseq does to logging."""
    handlers = list(logging.root.handlers)
    level = logging.root.level
    import_module("nbmlm_fairseq.tasks")
    logging.root.handlers = handlers
    logging.root.setLevel(level)
    return import_module("nbmlm_fairseq.compat.configs")
