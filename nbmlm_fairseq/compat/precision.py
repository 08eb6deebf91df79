"""Patches to fairseq's trainer, which rounds a model to half precision, and saves and loads only the rounded weights.

Its optimiser trains fp32 copies of them, the master weights. At a low rate, many updates add up in those before a
rounded weight moves at all. The patches change nothing for other tasks than ours, which they know by their attribute
``master_weights``.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import torch
from fairseq.optim import FP16Optimizer
from fairseq.trainer import Trainer

from nbmlm_fairseq.compat.checks import require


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


def patch() -> None:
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
