"""The patches that hold for the whole process, whichever task it runs.

- torch's ``weights_only`` refuses the ``Namespace`` and the old meters in checkpoints, so they are allowed.
- A kill during ``PathManager.copy`` corrupts checkpoint_last.pt, so the copy is renamed into place.
- ``verify_checkpoint_directory`` ends in a traceback, so it gives one message instead.
- ``_broadcast_object_slow`` fails under ``weights_only`` when a run resumes, so torch's own broadcast replaces it.
- ``distributed_init`` asks for NCCL even without a GPU, so it takes gloo there.
- A signal kills the ``call_main`` that spawned a run's processes, so it passes the signal on to them instead.
- ``parse_args_and_arch`` takes ``--bf16`` to mean a TPU, so that is undone unless ``torch_xla`` is installed.
- ``fairseq-validate`` would inherit ``--disable-validation`` from the checkpoint's run, so that is switched off.
- fairseq calls NumPy, torch and Hydra as they were in 2022, so a name is put back and their warnings are silenced.
- The whole config and the model's layers bury a short run's output, so they are shown at the debug level alone.
"""

from __future__ import annotations

import importlib.util
import logging
import multiprocessing
import os
import shutil
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from fairseq import checkpoint_utils, options
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager
from omegaconf import DictConfig

from nbmlm_fairseq.checkpoints.checkpoint import allow_fairseq_classes
from nbmlm_fairseq.compat import plain_errors, require, wrap
from nbmlm_fairseq.compat.trainer import patch_precision, patch_updates
from nbmlm_fairseq.files import make_writable_folder
from nbmlm_fairseq.progress import skip_last_collection

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGUSR1") if hasattr(signal, name)]  # Windows has one

_COMMAND_LOGGERS = ("fairseq_cli.train", "fairseq_cli.validate")


@plain_errors()
def apply_patches() -> None:
    allow_fairseq_classes()
    wrap(PathManager, "copy", _copy_atomically, "keep checkpoint_last.pt whole if a save is cut short")
    wrap(checkpoint_utils, "verify_checkpoint_directory", _verify_folder, "check --save-dir")
    wrap(distributed_utils, "_broadcast_object_slow", _broadcast_object, "resume a run of several processes")
    wrap(distributed_utils, "distributed_init", _init_on_any_device, "run several processes without a GPU")
    wrap(distributed_utils, "call_main", _call_main, "pass a signal on to the processes that fairseq spawns")
    wrap(options, "parse_args_and_arch", _parse, "allow --bf16 without a TPU, and to run fairseq-validate")
    _patch_libraries()
    patch_updates()
    patch_precision()
    for name in _COMMAND_LOGGERS:
        logging.getLogger(name).addFilter(_is_shown)
    if Path(sys.argv[0]).name in ("fairseq-train", "fairseq-hydra-train"):
        skip_last_collection()


def _copy_atomically(stock_copy: Callable[..., bool], src_path: str, dst_path: str, overwrite: bool = False) -> bool:
    """Copy under a temporary name and then rename, so that a kill leaves the old file whole."""
    is_remote = "://" in src_path or "://" in dst_path
    if is_remote or not overwrite:
        return stock_copy(src_path, dst_path, overwrite)
    temporary = Path(f"{dst_path}.tmp")
    temporary.unlink(missing_ok=True)
    try:
        os.link(src_path, temporary)  # a link spares the time and the disk space of a copy
    except OSError:
        shutil.copyfile(src_path, temporary)
    os.replace(temporary, dst_path)
    return True


@plain_errors()
def _verify_folder(_stock: Any, save_dir: str) -> None:
    make_writable_folder(Path(save_dir))


def terminate_when_the_parent_ends() -> None:
    """Have this spawned process get SIGTERM then. torch asks for SIGINT, which cannot be told from Ctrl-C."""
    ask_for = require(torch.multiprocessing, "_prctl_pr_set_pdeathsig", "save a run whose launcher was killed")
    ask_for(signal.SIGTERM)


def _broadcast_object(_stock: Any, obj: Any, src_rank: int, group: Any, dist_device: torch.device) -> Any:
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
    settings = cfg.distributed_training
    distributed_utils.infer_init_method(settings)  # the stock function begins with this too; a repeat does nothing
    spawns = settings.distributed_init_method is not None and not settings.distributed_no_spawn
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


def _patch_libraries() -> None:
    # Stock masked_lm uses np.compat.long under --sample-break-mode eos, and NumPy 2 removed it.
    if not hasattr(np, "compat"):
        vars(np)["compat"] = SimpleNamespace(long=int)
    # Torch and Hydra warn at length about how fairseq calls them, which no user can change.
    warnings.filterwarnings("ignore", r"'pin_memory' argument is set|`torch\.cuda\.amp\.autocast")
    warnings.filterwarnings("ignore", r"(?s).*(hydra\.cc/docs|hydra\.experimental|strict flag)")


def _is_shown(record: logging.LogRecord) -> bool:
    is_print_out = isinstance(record.msg, DictConfig | torch.nn.Module)
    return not is_print_out or logging.getLogger(record.name).isEnabledFor(logging.DEBUG)
