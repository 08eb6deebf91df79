"""Patches to how fairseq parses its command line."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

from fairseq import options

from nbmlm_fairseq.compat.checks import require


def patch() -> None:
    stock_parse = require(options, "parse_args_and_arch", "allow --bf16 without a TPU, and to run fairseq-validate")
    options.parse_args_and_arch = partial(_parse, stock_parse)


def _parse(stock_parse: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Parse as fairseq does, and then mend the result."""
    parsed = stock_parse(*args, **kwargs)
    if isinstance(parsed, tuple):  # with parse_known=True
        namespace, _unknown_arguments = parsed
    else:
        namespace = parsed
    if kwargs.get("suppress_defaults"):
        # These are just the flags that were given, which fairseq-validate lays over the checkpoint's own config.
        # If that run did not validate, our tasks would otherwise load no split now.
        namespace.disable_validation = False
    elif namespace.bf16 and importlib.util.find_spec("torch_xla") is None:
        namespace.tpu = False  # fairseq takes --bf16 to imply --tpu, but GPUs and newer CPUs have bf16 too
    return parsed
