"""Lets fairseq 0.12.2 be imported on Python 3.11 and later, and on today's torch.

``fairseq-train`` imports fairseq before it reads ``--user-dir``, so ``nbmlm_fairseq_hook.pth`` installs this finder at
start-up. It acts on the modules in ``REPAIRS`` alone. Set ``NBMLM_NO_HOOK=1`` to switch it off.

A repair is a generator: the module is run at its ``yield``.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # every Python start pays for this module, so it does not import typing
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any


def _lend(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name, None)
    setattr(owner, name, value)
    try:
        yield
    finally:
        delattr(owner, name) if before is None else setattr(owner, name, before)


def _hashable_dataclasses(module: Any) -> Iterator[None]:
    """Since Python 3.11, dataclasses refuse an unhashable default, and these configs have dataclasses as defaults."""
    import dataclasses

    original: Any = dataclasses.dataclass

    def dataclass(cls: Any = None, /, **options: Any) -> Any:
        if cls is None:
            return lambda later: dataclass(later, **options)
        made = original(cls, **options)
        if made.__module__ == module.__name__ and made.__hash__ is None:
            made.__hash__ = object.__hash__
        return made

    yield from _lend(dataclasses, "dataclass", dataclass)


def _optional_fields(module: Any) -> Iterator[None]:
    """fairseq knows ``Optional[X]`` by how it prints, and since Python 3.14 that is ``X | None``."""
    yield
    stock = module.interpret_dc_type
    module.interpret_dc_type = lambda kind: kind.__args__[0] if str(kind).endswith(" | None") else stock(kind)


def _missing_type(_: Any) -> Iterator[None]:
    """Python 3.15 dropped that name."""
    import dataclasses

    yield from _lend(dataclasses, "_MISSING_TYPE", type(dataclasses.MISSING))


def _torchscript(_: Any) -> Iterator[None]:
    """Newer torch, such as 2.16, has none. The functions that fairseq compiles with it run as they are."""
    import torch

    yield from _lend(torch.jit, "script", getattr(torch.jit, "script", lambda function: function))


REPAIRS = {
    "fairseq.dataclass.configs": (_hashable_dataclasses, _missing_type),
    "fairseq.dataclass.utils": (_missing_type, _optional_fields),
    "fairseq.models.model_utils": (_torchscript,),
    "fairseq.models.transformer.transformer_config": (_hashable_dataclasses,),
    "hydra.conf": (_hashable_dataclasses,),
}


def _run_repaired(run: Any, module: Any) -> None:
    from contextlib import ExitStack, contextmanager

    with ExitStack() as stack:
        for repair in REPAIRS[module.__name__]:
            stack.enter_context(contextmanager(repair)(module))
        run(module)


class Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        if name not in REPAIRS:
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path, target)
        if spec is not None and spec.loader is not None:
            run = spec.loader.exec_module
            spec.loader.exec_module = lambda module: _run_repaired(run, module)
        return spec


def install() -> None:
    if sys.version_info >= (3, 11) and not os.environ.get("NBMLM_NO_HOOK") and Finder not in sys.meta_path:
        sys.meta_path.insert(0, Finder)
