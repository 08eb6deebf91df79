"""Lets fairseq 0.12.2 be imported on Python 3.11 and later, and on today's torch, and lets it start quietly.

``fairseq-train`` imports fairseq before it reads ``--user-dir``, so ``nbmlm_fairseq_hook.pth`` installs this finder
whenever Python starts. It acts on the modules in ``REPAIRS`` alone. Set ``NBMLM_NO_HOOK=1`` to switch it off. The
patches that can wait until fairseq has been imported are in ``nbmlm_fairseq.compat``.

A repair is a generator that takes the module being imported. The module's own code runs at the ``yield``.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # every start of Python pays for this module, so it does not import typing
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any


def _lend(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute while the module runs, and then put back what was there."""
    before = getattr(owner, name, None)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if before is None:
            delattr(owner, name)
        else:
            setattr(owner, name, before)


def _hashable_dataclasses(module: Any) -> Iterator[None]:
    """Make the module's dataclasses hashable. They are each other's defaults, which since Python 3.11 must be so."""
    import dataclasses

    original: Any = dataclasses.dataclass

    def dataclass(cls: Any = None, /, **options: Any) -> Any:
        if cls is None:  # used as @dataclass(...), with options
            return lambda decorated: dataclass(decorated, **options)
        made = original(cls, **options)
        if made.__module__ == module.__name__ and made.__hash__ is None:
            made.__hash__ = object.__hash__
        return made

    yield from _lend(dataclasses, "dataclass", dataclass)


def _optional_fields(module: Any) -> Iterator[None]:
    """Let fairseq recognise ``Optional[X]``. It goes by how a type prints, which since Python 3.14 is ``X | None``."""
    yield
    stock = module.interpret_dc_type

    def interpret_dc_type(field_type: Any) -> Any:
        if str(field_type).endswith(" | None"):
            return field_type.__args__[0]
        return stock(field_type)

    module.interpret_dc_type = interpret_dc_type


def _missing_type(_: Any) -> Iterator[None]:
    """Lend the module ``dataclasses._MISSING_TYPE``, which Python 3.15 dropped."""
    import dataclasses

    yield from _lend(dataclasses, "_MISSING_TYPE", type(dataclasses.MISSING))


def _torchscript(_: Any) -> Iterator[None]:
    """Leave the module's functions uncompiled if torch has no ``jit.script``, as 2.16 has not."""
    import torch

    script = getattr(torch.jit, "script", lambda function: function)
    yield from _lend(torch.jit, "script", script)


def _no_advice(module: Any) -> Iterator[None]:
    """Keep the task for speech synthesis from asking, at the start of every command, for tensorboardX."""
    import logging

    yield from _lend(logging.getLogger(module.__name__), "disabled", True)


def _no_upgrade_warnings(_: Any) -> Iterator[None]:
    """Silence Hydra's warnings that fairseq calls it as it was in 1.0. Each links to a guide for fairseq's authors."""
    import warnings

    warnings.filterwarnings("ignore", r"(?s).*https://hydra\.cc/docs/\S*upgrades/")
    yield


REPAIRS: dict[str, tuple[Any, ...]] = {
    "fairseq.tasks.text_to_speech": (_no_advice,),
    "fairseq_cli.hydra_train": (_no_upgrade_warnings,),
}
if sys.version_info >= (3, 11):
    REPAIRS |= {
        "fairseq.dataclass.configs": (_hashable_dataclasses, _missing_type),
        "fairseq.dataclass.utils": (_missing_type, _optional_fields),
        "fairseq.models.model_utils": (_torchscript,),
        "fairseq.models.transformer.transformer_config": (_hashable_dataclasses,),
        "hydra.conf": (_hashable_dataclasses,),
    }


def _run_repaired(run_module: Any, module: Any) -> None:
    from contextlib import ExitStack, contextmanager

    with ExitStack() as stack:
        for repair in REPAIRS[module.__name__]:
            stack.enter_context(contextmanager(repair)(module))
        run_module(module)


class Finder:
    """Finds a module of ``REPAIRS`` as Python would, and has it run inside its repairs."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        if name not in REPAIRS:
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path, target)
        if spec is not None and spec.loader is not None:
            run_module = spec.loader.exec_module
            spec.loader.exec_module = lambda module: _run_repaired(run_module, module)
        return spec


def install() -> None:
    if not os.environ.get("NBMLM_NO_HOOK") and Finder not in sys.meta_path:
        sys.meta_path.insert(0, Finder)
