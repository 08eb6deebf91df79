"""A user's own scheme from a Python function, which ``--masking`` names as ``module:function``."""

from __future__ import annotations

import inspect
import sys
import traceback
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.errors import NbmlmError, first_line
from nbmlm_fairseq.masking.schemes import PositionScores, SchemeData
from nbmlm_fairseq.masking.schemes.own import FunctionName
from nbmlm_fairseq.tokens.spelling import readable_symbols


def build(data: SchemeData, name: FunctionName) -> PositionScores:
    return FunctionScores(data, load(name), str(name))


def load(name: FunctionName) -> Callable[..., Any]:
    """Import the function. Its folder is searched last, so that a file there cannot stand in for a library."""
    folder = name.folder_to_search
    if folder and str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        module = import_module(name.module)
    except Exception as error:  # the user's code may raise anything
        raise NbmlmError(f"Cannot import {name.module} for the masking scheme {name}: {_cause(error)}.") from None
    if folder and not Path(module.__file__ or "/").resolve().is_relative_to(folder):
        raise NbmlmError(f"Python has another module named {name.module}, so it cannot load yours. Rename your file.")
    function = getattr(module, name.function, None)
    if not callable(function):
        raise NbmlmError(f"{name.module} has no function {name.function}. Check the name after the colon.")
    return function


class FunctionScores:
    """Calls the user's function with a sample's ids. If it has an argument ``tokens``, that gets their spellings."""

    def __init__(self, data: SchemeData, function: Callable[..., Any], name: str) -> None:
        self._function = function
        self._name = name
        try:
            arguments = list(inspect.signature(function).parameters)
        except ValueError:  # a function that is not written in Python may have no signature
            arguments = []
        self._takes_ids = arguments[:1] != ["tokens"]
        self._symbols = readable_symbols(data.vocabulary) if "tokens" in arguments else None

    def __call__(self, ids: np.ndarray) -> np.ndarray:
        by_position = [ids.copy()] if self._takes_ids else []  # a copy, so that it cannot change the sample
        by_name = {"tokens": [self._symbols[id_] for id_ in ids.tolist()]} if self._symbols else {}
        try:
            return np.asarray(self._function(*by_position, **by_name), float)
        except Exception as error:  # the user's code may raise anything
            raise NbmlmError(
                f"The masking scheme {self._name} failed: {_cause(error)}. It must take a sample's ids or tokens, and "
                "return a number for each."
            ) from None


def _cause(error: Exception) -> str:
    """Name an error of the user's code, with the line that it came from, since no traceback is shown."""
    cause = f"{type(error).__name__}: {first_line(error)}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__)[1:] if "importlib" not in frame.filename]
    return f"{cause} ({frames[0].filename}, line {frames[0].lineno})" if frames else cause
