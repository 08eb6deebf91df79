"""Lets fairseq 0.12.2 be imported on Python 3.11 and later.

Since 3.11, dataclasses refuse an unhashable default, and fairseq's configs have dataclasses as defaults.
``fairseq-train`` imports fairseq before it reads ``--user-dir``, so ``nbmlm_fairseq_hook.pth`` installs this
finder at start-up. It acts on the modules named below alone. Set ``NBMLM_NO_HOOK=1`` to switch it off.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # every Python start pays for this module, so it does not import typing
if TYPE_CHECKING:
    from typing import Any

MODULES = ("fairseq.dataclass.configs", "fairseq.models.transformer.transformer_config", "hydra.conf")


def _run_with_hashable_dataclasses(run: Any, module: Any) -> None:
    import dataclasses

    original: Any = dataclasses.dataclass

    def dataclass(cls: Any = None, /, **options: Any) -> Any:
        if cls is None:
            return lambda later: dataclass(later, **options)
        made = original(cls, **options)
        if made.__module__ == module.__name__ and made.__hash__ is None:
            made.__hash__ = object.__hash__
        return made

    vars(dataclasses)["dataclass"] = dataclass
    try:
        run(module)
    finally:
        vars(dataclasses)["dataclass"] = original


class Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        if name not in MODULES:
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path, target)
        if spec is not None and spec.loader is not None:
            run = spec.loader.exec_module
            spec.loader.exec_module = lambda module: _run_with_hashable_dataclasses(run, module)
        return spec


def install() -> None:
    if sys.version_info >= (3, 11) and not os.environ.get("NBMLM_NO_HOOK") and Finder not in sys.meta_path:
        sys.meta_path.insert(0, Finder)
