"""Patches to how fairseq's processes start and connect, and to how they send each other a checkpoint."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from fairseq.distributed import utils as distributed_utils

from nbmlm_fairseq.compat.checks import replace, require

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGUSR1") if hasattr(signal, name)]  # Windows has one


def patch() -> None:
    replace(distributed_utils, "_broadcast_object_slow", _broadcast_object, "resume a run of several processes")
    stock_init = require(distributed_utils, "distributed_init", "run several processes without a GPU")
    distributed_utils.distributed_init = partial(_init_on_any_device, stock_init)
    stock_call = require(distributed_utils, "call_main", "pass a signal on to the processes that fairseq spawns")
    distributed_utils.call_main = partial(_call_main, stock_call)


def terminate_when_the_parent_ends() -> None:
    """Have this spawned process get SIGTERM then. torch asks for SIGINT, which cannot be told from Ctrl-C."""
    ask_for = require(torch.multiprocessing, "_prctl_pr_set_pdeathsig", "save a run whose launcher was killed")
    ask_for(signal.SIGTERM)


def _broadcast_object(obj: Any, src_rank: int, group: Any, dist_device: torch.device) -> Any:
    """Return the object of rank ``src_rank``. The stock function uses ``torch.load``, which now refuses most types."""
    objects = [obj]
    torch.distributed.broadcast_object_list(objects, src_rank, group, dist_device)
    return objects[0]


def _init_on_any_device(stock_init: Callable[[Any], Any], cfg: Any) -> Any:
    """Connect the processes. fairseq's default back end, NCCL, needs GPUs, so gloo takes its place on the CPU."""
    if cfg.distributed_training.distributed_backend == "nccl" and (cfg.common.cpu or not torch.cuda.is_available()):
        cfg.distributed_training.distributed_backend = "gloo"
    return stock_init(cfg)


def _call_main(stock_call: Callable[..., None], cfg: Any, *args: Any, **kwargs: Any) -> None:
    """Run a command's main function. If that spawns a process for each GPU, pass signals on and end as they do."""
    options = cfg.distributed_training
    distributed_utils.infer_init_method(options)  # the stock function begins with this too, and a repeat does nothing
    spawns = options.distributed_init_method is not None and not options.distributed_no_spawn
    if not spawns or threading.current_thread() is not threading.main_thread():
        stock_call(cfg, *args, **kwargs)
        return

    handlers = {number: signal.signal(number, _pass_on) for number in STOP_SIGNALS}
    try:
        stock_call(cfg, *args, **kwargs)
    except torch.multiprocessing.ProcessExitedException as ended:
        if ended.exit_code > 0:  # the process has said why, so a traceback would add nothing
            raise SystemExit(ended.exit_code) from None
        if -ended.exit_code in STOP_SIGNALS:  # it was stopped before training began
            raise SystemExit(128 - ended.exit_code) from None
        raise
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _pass_on(number: int, _frame: Any) -> None:
    children = multiprocessing.active_children()
    if not children:
        raise SystemExit(128 + number)
    for child in children:
        if child.pid:
            os.kill(child.pid, number)
