"""Patches to fairseq's trainer and its training loop. They change nothing for other tasks than ours.

- The trainer shows a task one batch at a time, so ours get the whole update, which they fit to the device.
- It drops an update that runs out of memory and goes on. For a task with ``out_of_memory_advice``, that is an error.
- In half precision it saves and loads only rounded weights. Its optimiser trains fp32 copies of them, in which many
  updates may add up before a rounded weight moves at all. So a task with ``master_weights`` saves and loads those.
- The loop calls no task after an update, so ``validate_and_save`` is wrapped, to save on a signal.
- A stopped run would start again from its ``--restore-file``, so ``load_checkpoint`` is given its last checkpoint.
- Each RoBERTa layer holds unused copies of its weights, so they are dropped.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, wraps
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from fairseq import checkpoint_utils
from fairseq.modules.transformer_layer import TransformerEncoderLayerBase
from fairseq.optim import FP16Optimizer
from fairseq.trainer import Trainer

from nbmlm_fairseq.checkpoints.roberta import UNUSED_COPIES
from nbmlm_fairseq.compat import plain_errors, require
from nbmlm_fairseq.errors import NbmlmError

UPDATE = "update"  # a task with ``takes_whole_updates`` gets one sample, which holds an ``Update`` under this key

DEFAULT_RESTORE_FILE = "checkpoint_last.pt"  # fairseq takes this name to mean the file in --save-dir
_RESETS = ("reset_optimizer", "reset_lr_scheduler", "reset_meters", "reset_dataloader")
AFTER_UPDATE = "validate_and_save"  # the loop calls this function of its own module after every update
_LOOP_MODULES = ("fairseq_cli.train", "__main__")  # the second under `python -m fairseq_cli.train`


@dataclass(frozen=True)
class Update:
    """All of an update's batches. fairseq does not look inside this class, so they stay on the host."""

    batches: list[dict[str, Any]]


def patch_updates() -> None:
    stock_step = require(Trainer, "train_step", "fit an update to the GPU's memory")

    @wraps(stock_step)
    def train_step(trainer: Any, samples: list[Any], raise_oom: bool = False) -> Any:
        advice = getattr(trainer.task, "out_of_memory_advice", None)
        if advice is None:
            return stock_step(trainer, samples, raise_oom)
        if getattr(trainer.task, "takes_whole_updates", False):
            samples = _as_one_sample(samples)
        with plain_errors():
            try:
                return stock_step(trainer, samples, raise_oom=True)
            except RuntimeError as error:
                if is_out_of_memory(error):
                    raise NbmlmError(f"The GPU ran out of memory, so the run has stopped. {advice}") from None
                raise

    Trainer.train_step = train_step


def is_out_of_memory(error: RuntimeError) -> bool:
    """Tell it by its words, as fairseq does. Not every part of CUDA raises ``torch.OutOfMemoryError``."""
    return "out of memory" in str(error)


def _as_one_sample(samples: list[Any]) -> list[Any]:
    """Gather an update's batches. At an epoch's end, a process may have an empty one, which is left out."""
    batches = [sample for sample in samples if sample]
    if not batches:  # fairseq then has the task run a stand-in, whose gradient is ignored
        return [{}]
    if UPDATE in batches[0]:  # under --amp, the trainer calls itself to try an update again
        return batches
    return [{UPDATE: Update(batches)}]


class MasterWeights:
    """A model's weights in fp32, while it trains in half precision. Make this before the trainer rounds the model."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        # Rounding gives a parameter new data, so these tensors keep their values.
        self._unrounded = {name: parameter.detach() for name, parameter in self._parameters().items()}
        saved = model.state_dict()
        self._constants = {name: buffer for name, buffer in model.named_buffers() if name not in saved}

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Keep the unrounded values of any weights that the model loads within this context."""

        def keep(module: torch.nn.Module, loaded: dict[str, torch.Tensor], *_: Any) -> None:
            if module is not self._model:  # under --store-ema, a copy of the model loads its own weights
                return
            for name, parameter in self._parameters().items():
                # Where a checkpoint has no head, the model fills in its own, which is rounded by now.
                if name in loaded and loaded[name].data_ptr() != parameter.data_ptr():
                    self._unrounded[name] = loaded[name]

        with self._model.register_load_state_dict_pre_hook(keep):
            yield

    def start_training(self, optimizer: Any) -> None:
        """Give the optimiser the unrounded weights. Only those that it does not train are kept here from now on."""
        masters = _masters_of(optimizer)
        frozen = {}
        for name, parameter in self._parameters().items():
            if parameter in masters:
                masters[parameter].copy_(self._unrounded[name])
            elif not parameter.requires_grad:
                frozen[name] = self._unrounded[name].to("cpu", torch.float32)
        self._unrounded = frozen
        self._restore_constants()

    def _restore_constants(self) -> None:
        """Unround the buffers that no checkpoint holds, such as the frequencies of ModernBERT's rotary positions.

        Whoever loads the checkpoint computes them anew in fp32, so the weights must be trained for those values.
        """
        for name, constant in self._constants.items():
            owner, _, attribute = name.rpartition(".")
            device = self._model.get_buffer(name).device
            setattr(self._model.get_submodule(owner), attribute, constant.to(device))

    def to_save(self, optimizer: Any) -> dict[str, torch.Tensor]:
        """Return the fp32 weights by name. Under --memory-efficient-fp16 or -bf16, only the frozen ones have any."""
        masters = _masters_of(optimizer)
        parameters = self._parameters().items()
        trained = {name: masters[parameter] for name, parameter in parameters if parameter in masters}
        return {**self._unrounded, **trained}

    def _parameters(self) -> dict[str, torch.nn.Parameter]:
        """Return the parameters by their names in a checkpoint. Tied weights are one parameter with several names."""
        return dict(self._model.named_parameters(remove_duplicate=False))


def _masters_of(optimizer: Any) -> dict[torch.Tensor, torch.Tensor]:
    """Return the optimiser's fp32 copy of each parameter. Writing to one changes the optimiser's own."""
    if not isinstance(optimizer, FP16Optimizer):
        return {}
    parameters = optimizer.fp16_params
    if optimizer.has_flat_params:  # under fp16, the copies lie end to end in one tensor
        (flat,) = optimizer.fp32_params.values()
        copies = flat.detach().split([parameter.numel() for parameter in parameters])
    else:
        copies = [copy.detach() for copy in optimizer.fp32_params]
    return {parameter: copy.view_as(parameter) for parameter, copy in zip(parameters, copies, strict=True)}


def patch_precision() -> None:
    stock_load = require(Trainer, "load_checkpoint", "start a run in half precision from unrounded weights")
    stock_state = require(Trainer, "state_dict", "save the unrounded weights of a run in half precision")

    @wraps(stock_load)
    def load_checkpoint(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        """fairseq calls this as every run starts, also if there is no checkpoint to load."""
        weights = getattr(trainer.task, "master_weights", None)
        if weights is None:
            return stock_load(trainer, *args, **kwargs)
        with weights.loading():
            extra_state = stock_load(trainer, *args, **kwargs)
        weights.start_training(trainer.optimizer)
        return extra_state

    @wraps(stock_state)
    def state_dict(trainer: Any) -> dict[str, Any]:
        """Every kind of checkpoint is made from this."""
        state = stock_state(trainer)
        if weights := getattr(trainer.task, "master_weights", None):
            state["model"].update(weights.to_save(trainer.optimizer))
        return state

    Trainer.load_checkpoint = load_checkpoint
    Trainer.state_dict = state_dict


class _Wrapped(partial):
    """The loop's function inside our wrapper. The type marks it, so that it is not wrapped twice."""


def resume_from_last_checkpoint(options: Any) -> None:
    """Have the run load its last checkpoint whole, whatever its ``options`` say to restore and to reset.

    ``options`` is the config's group ``checkpoint``. It stays as it is, so that later checkpoints still record it.
    """
    stock_load = require(checkpoint_utils, "load_checkpoint", "resume a run that began with --restore-file")

    def load_checkpoint(given: Any, *args: Any, **kwargs: Any) -> Any:
        if given is options:
            given = SimpleNamespace(**options)
            given.restore_file = DEFAULT_RESTORE_FILE
            for reset in _RESETS:
                setattr(given, reset, False)
        return stock_load(given, *args, **kwargs)

    checkpoint_utils.load_checkpoint = load_checkpoint


def can_wrap_loop() -> bool:
    """Return whether fairseq's loop is loaded, and has the function that we wrap."""
    return bool(_loops())


def loop_is_wrapped() -> bool:
    return can_wrap_loop() and all(isinstance(getattr(loop, AFTER_UPDATE), _Wrapped) for loop in _loops())


def wrap_after_update(wrapper: Callable[..., Any]) -> None:
    """Have the loop call ``wrapper(stock, cfg, trainer, task, epoch_itr, ...)`` in place of its ``stock`` function."""
    for loop in _loops():
        stock = getattr(loop, AFTER_UPDATE)
        if not isinstance(stock, _Wrapped):
            setattr(loop, AFTER_UPDATE, _Wrapped(wrapper, stock))


def _loops() -> list[ModuleType]:
    loaded = [sys.modules[name] for name in _LOOP_MODULES if name in sys.modules]
    return [module for module in loaded if hasattr(module, AFTER_UPDATE)]


class _LayerWithoutCopies(TransformerEncoderLayerBase):
    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        """Ignore the copies in a stock checkpoint, and skip the stock layer's method, which would make them again."""
        for name in UNUSED_COPIES:
            state_dict.pop(prefix + name, None)
        torch.nn.Module._load_from_state_dict(self, state_dict, prefix, *args)


def drop_unused_copies(model: torch.nn.Module) -> None:
    """Drop the copies of their weights that fairseq's encoder layers hold.

    The copies double a layer's parameters. They get no gradient, which breaks ``pytorch_ddp``, and they go stale as the
    real weights train. Stock fairseq fills them in when it loads a checkpoint, so it still reads ours.
    """
    stock_layers = [module for module in model.modules() if type(module) is TransformerEncoderLayerBase]
    for layer in stock_layers:
        require(torch.nn.Module, "_load_from_state_dict", "load RoBERTa's layers without their unused weights")
        layer.__class__ = _LayerWithoutCopies
        for name in UNUSED_COPIES:
            delattr(layer, name)
