"""A patch to how fairseq parses its command line."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

from fairseq import options

from nbmlm_fairseq.compat.checks import require


def patch() -> None:
    stock_parse = require(options, "parse_args_and_arch", "allow --bf16 without a TPU")
    options.parse_args_and_arch = partial(_parse_without_tpu, stock_parse)


def _parse_without_tpu(stock_parse: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Parse as fairseq does, but do not let ``--bf16`` imply ``--tpu``: GPUs and newer CPUs have bf16 too."""
    parsed = stock_parse(*args, **kwargs)
    if isinstance(parsed, tuple):  # with parse_known=True
        namespace, _unknown_arguments = parsed
    else:
        namespace = parsed
    if namespace.bf16 and importlib.util.find_spec("torch_xla") is None:
        namespace.tpu = False
    return parsed
