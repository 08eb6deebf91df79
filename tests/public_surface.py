"""Describes all that is public, as plain data. ``tests/stored`` keeps what this gave for each release."""

import argparse
import dataclasses
import inspect
from pathlib import Path

import nbmlm_fairseq
from nbmlm_fairseq.cli.main import build_parser

PACKAGE = Path(nbmlm_fairseq.__file__).parent


def commands():
    """For each command, how each flag and positional argument is parsed."""
    subcommands = next(action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction))
    described = {}
    for name, parser in subcommands.choices.items():
        positionals = [action for action in parser._actions if not action.option_strings]
        arguments = {f"argument {number}": action for number, action in enumerate(positionals, 1)}
        arguments |= {flag: action for action in parser._actions for flag in action.option_strings}
        described[name] = {
            spelling: {"values": action.nargs, "required": action.required, "choices": list(action.choices or ())}
            for spelling, action in arguments.items()
        }
    return described


def fairseq_options():
    """For each task and architecture that we register, the default of each option."""
    from fairseq import models, tasks

    import nbmlm_fairseq.tasks  # noqa: F401

    registered = {**tasks.TASK_DATACLASS_REGISTRY, **models.MODEL_DATACLASS_REGISTRY}
    return {
        name: {field.name: str(field.default) for field in dataclasses.fields(config)}
        for name, config in registered.items()
        if config.__module__.startswith("nbmlm_fairseq")
    }


def config_keys():
    """For each shipped Hydra config, its dotted keys."""
    from omegaconf import OmegaConf

    def keys(tree, prefix=""):
        for name, value in tree.items():
            yield from keys(value, f"{prefix}{name}.") if isinstance(value, dict) else [prefix + name]

    folder = PACKAGE / "config"
    return {
        path.relative_to(folder).as_posix(): sorted(keys(OmegaConf.to_container(OmegaConf.load(path))))
        for path in sorted(folder.rglob("*.yaml"))
    }


def python_names():
    """For each public class, the parameters of its own methods, as [name, kind, whether it has a default]."""

    def parameters(method):
        listed = inspect.signature(method).parameters.values()
        return [[one.name, one.kind.name, one.default is not one.empty] for one in listed]

    described = {}
    for name in nbmlm_fairseq.__all__:
        public = getattr(nbmlm_fairseq, name)
        own = [method for method in vars(public) if method in ("__init__", "__call__") or not method.startswith("_")]
        methods = [method for method in own if not method.endswith("_request")]  # scikit-learn adds those
        methods = [method for method in methods if callable(getattr(public, method))]
        described[name] = {method: parameters(getattr(public, method)) for method in methods}
    return described
