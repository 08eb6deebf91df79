"""Runs any encoder from Transformers by its own forward pass.

Nothing here knows a type of model. What has to be known of one is found out by trying it on a few tokens.

The letters after a name give its shape: B documents of T tokens each, and W wanted positions.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import nn

from nbmlm_fairseq.encoders.attention import kernels_for_any_shape
from nbmlm_fairseq.encoders.body import Places
from nbmlm_fairseq.errors import NbmlmError, first_line

FIRST_PLAIN_ID = 10  # made-up tokens start here, past the special ones
_TRIAL_LENGTH = 11
_TRIAL_PADDING = 4  # of those tokens


class OwnPass:
    """The general case. A masked model's head still runs only at the wanted positions."""

    def __init__(self, model: Any, pad: int) -> None:
        self._model = model
        self._pad = pad
        self.sees_padding = sees_padding(model.base_model)
        self._takes_autocast = takes_autocast(model.base_model)
        last = last_linear_call(model)
        # Some heads multiply by the embeddings themselves, or add a bias afterwards. Those have no projection.
        self.projection = last.layer if last.gave_the_logits else None

    def masked_logits(self, ids_BT: torch.Tensor, places: Places) -> torch.Tensor:
        if not self.sees_padding:
            return self._logits_at(ids_BT, places.wanted_W)
        wanted_BT = torch.zeros_like(ids_BT, dtype=torch.bool)
        wanted_BT.view(-1)[places.wanted_W] = True
        logits = []
        for block in unpadded_blocks(ids_BT.ne(self._pad)):
            wanted_W = wanted_BT[block].flatten().nonzero().squeeze(1)
            logits.append(self._logits_at(ids_BT[block], wanted_W))
        return torch.cat(logits)

    def masked_states(self, ids_BT: torch.Tensor, places: Places) -> torch.Tensor:
        caught = []

        def catch_input(_: nn.Module, inputs: tuple[torch.Tensor, ...]) -> torch.Tensor:
            (states_1WD,) = inputs
            caught.append(states_1WD[0])
            return states_1WD[:, :0]  # so that no logits are computed

        def catch_last_layer(_: nn.Module, inputs: Any, output: Any) -> None:
            caught.append(output.last_hidden_state[0])

        if self.projection is None:
            hook = self._model.base_model.register_forward_hook(catch_last_layer)
        else:
            hook = self.projection.register_forward_pre_hook(catch_input)
        with hook:
            self.masked_logits(ids_BT, places)
        return torch.cat(caught)

    def classify(self, ids_BT: torch.Tensor, places: Places | None) -> torch.Tensor:
        if not self.sees_padding:
            return self._logits(ids_BT)
        return torch.cat([self._logits(ids_BT[block]) for block in unpadded_blocks(ids_BT.ne(self._pad))])

    def _logits_at(self, ids_BT: torch.Tensor, wanted_W: torch.Tensor) -> torch.Tensor:
        """A head treats each position alone, so it is handed the wanted ones as if they were one document."""

        def keep_wanted(_: nn.Module, inputs: Any, output: Any) -> None:
            output.last_hidden_state = output.last_hidden_state.flatten(0, 1).index_select(0, wanted_W)[None]

        with self._model.base_model.register_forward_hook(keep_wanted, prepend=True):
            return self._logits(ids_BT)[0]

    def _logits(self, ids_BT: torch.Tensor) -> torch.Tensor:
        with autocast_only_if(self._takes_autocast, ids_BT):
            return _run(self._model, ids_BT, ids_BT.ne(self._pad)).logits


def _run(model: Any, ids_BT: torch.Tensor, real_BT: torch.Tensor) -> Any:
    with kernels_for_any_shape():
        return model(input_ids=ids_BT.contiguous(), attention_mask=real_BT.long(), return_dict=True)


def unpadded_blocks(real_BT: torch.Tensor) -> Iterator[tuple[slice, slice]]:
    """Yield the rows and the columns of each run of documents that have one length."""
    lengths, counts = real_BT.sum(1).unique_consecutive(return_counts=True)
    start = 0
    for length, count in zip(lengths.tolist(), counts.tolist(), strict=True):
        yield slice(start, start + count), slice(length)
        start += count


@contextmanager
def trial(model: Any, training: bool = False) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Yield the ids of a short document and its mask, to try the model on. Whatever then fails becomes one message."""
    device = next(model.parameters()).device
    ids_BT = torch.arange(FIRST_PLAIN_ID, FIRST_PLAIN_ID + _TRIAL_LENGTH, device=device)[None]
    was_training = model.training
    model.train(training)
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            yield ids_BT, torch.ones_like(ids_BT, dtype=torch.bool)
    except (NbmlmError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # each model has its own way to ask for other inputs, or for a certain length
        raise NbmlmError(
            f"This {model.config.model_type} model fails on a plain text of {_TRIAL_LENGTH} tokens "
            f"({first_line(error)}). Choose another model."
        ) from None
    finally:
        model.train(was_training)


def check_trainable(model: Any) -> None:
    """Refuse a model that cannot be trained on texts of any length, or that would learn nothing from them."""
    with trial(model, training=True) as (ids_BT, real_BT):
        _run(model, ids_BT, real_BT)
    with trial(model) as (ids_BT, real_BT):
        other_ids_BT = ids_BT.clone()
        other_ids_BT[:, 0] += 1
        states = [_run(model.base_model, ids, real_BT).last_hidden_state[:, 1:] for ids in (ids_BT, other_ids_BT)]
    if torch.equal(*states):  # without its GPU kernel, MRA's attention gives zeros
        raise NbmlmError(
            f"On this machine, no token of this {model.config.model_type} model sees any other. Choose another model."
        )


def check_half_precision(model: Any) -> None:
    """Refuse a model that cannot run with its weights in 16 bits, as FNet's Fourier transform cannot."""
    with trial(model) as (ids_BT, real_BT):
        try:
            _run(deepcopy(model).bfloat16(), ids_BT, real_BT)
        except RuntimeError as error:
            raise NbmlmError(
                f"This {model.config.model_type} model does not run in half precision ({first_line(error)}). Leave "
                "out --fp16 and --bf16 (under Hydra, pass common.fp16=false), or choose another model."
            ) from None


def takes_autocast(base_model: Any) -> bool:
    """Return whether the model runs under autocast. DeBERTa v1 masks its scores with a number that overflows there."""
    with trial(base_model) as (ids_BT, real_BT):
        try:
            with torch.autocast(ids_BT.device.type):
                _run(base_model, ids_BT, real_BT)
        except RuntimeError:
            return False
    return True


def autocast_only_if(is_allowed: bool, ids_BT: torch.Tensor) -> AbstractContextManager[Any]:
    """Leave the caller's autocast as it is, or else switch it off on the batch's device."""
    return nullcontext() if is_allowed else torch.autocast(ids_BT.device.type, enabled=False)


def sees_padding(base_model: Any) -> bool:
    """Return whether padding reaches the real tokens in spite of the mask, as through a convolution.

    Such a model is given no padding, in training or in predicting.
    """
    with trial(base_model) as (ids_BT, real_BT):
        real_BT[:, -_TRIAL_PADDING:] = False
        other_ids_BT = torch.where(real_BT, ids_BT, ids_BT + 1)
        states = [_run(base_model, ids, real_BT).last_hidden_state for ids in (ids_BT, other_ids_BT)]
    return not torch.equal(*(found[:, : _TRIAL_LENGTH - _TRIAL_PADDING] for found in states))


class LinearCall(NamedTuple):
    """The last linear layer that ran in a trial."""

    layer: nn.Linear
    input: torch.Tensor
    logits: torch.Tensor  # the model's
    gave_the_logits: bool  # they are the layer's output, untouched


def last_linear_call(model: Any) -> LinearCall:
    """Find the linear layer that runs last. The order in which a model lists its modules does not tell."""
    calls = []

    def record(layer: nn.Module, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
        calls.append((layer, inputs[0], output, output._version))

    with trial(model) as (ids_BT, real_BT), ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, nn.Linear):
                hooks.enter_context(module.register_forward_hook(record))
        logits = _run(model, ids_BT, real_BT).logits
        layer, layer_input, output, version = calls[-1]
    # Equal numbers would prove nothing, as a bias that is added afterwards starts at zero.
    is_untouched = logits is output and output._version == version
    return LinearCall(layer, layer_input, logits, is_untouched)  # type: ignore[arg-type]
