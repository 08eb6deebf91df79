"""Reads the shipped Hydra configs, which are the only place where the papers' settings stand."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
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
