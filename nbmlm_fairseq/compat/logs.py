"""Moves fairseq's print-outs of the whole config and of the model to the debug level, as they bury a short run."""

from __future__ import annotations

import logging

import torch
from omegaconf import DictConfig

_COMMAND_LOGGERS = ("fairseq_cli.train", "fairseq_cli.validate")


def patch() -> None:
    for name in _COMMAND_LOGGERS:
        logging.getLogger(name).addFilter(_is_shown)


def _is_shown(record: logging.LogRecord) -> bool:
    is_print_out = isinstance(record.msg, DictConfig | torch.nn.Module)
    return not is_print_out or logging.getLogger(record.name).isEnabledFor(logging.DEBUG)
