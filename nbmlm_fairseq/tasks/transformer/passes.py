"""Takes an update's batches through the model, in passes that fit the device.

A pass is one forward and backward computation. An update's gradient is a sum over its samples, so it is the same
however they are grouped. On a GPU, batches are joined into large passes, which keep the card busy. On a CPU they are
only cut, as small passes are no slower there, take less memory and stay in the cache.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from fairseq.optim.amp_optimizer import AMPOptimizer
from torch.nn.parallel import DistributedDataParallel

from nbmlm_fairseq.compat.trainer import is_out_of_memory
from nbmlm_fairseq.encoders.batches import Wanted
from nbmlm_fairseq.encoders.body import Places, first_positions
from nbmlm_fairseq.encoders.devices import sent
from nbmlm_fairseq.encoders.speed import tokens_that_fit
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tasks.transformer.datasets import Batch, batch_of, tensors_of

log = logging.getLogger(__name__)

# A pass of this many tokens keeps any card busy. It takes no more samples if they are so much shorter than its
# longest that attention would spend much of its time on padding.
_BUSY_TOKENS = 32_768
_SIMILAR_LENGTH = 0.75


class Totals(NamedTuple):
    """What a criterion returns, for one pass or summed over several."""

    loss: Any
    sample_size: Any
    logged: dict[str, Any]


class Passes:
    """Runs a task's passes. If one runs out of memory, it starts over with smaller ones, and keeps to those."""

    def __init__(self, pad: int, tokens_at_once: int) -> None:
        self.classifier_reads: Wanted = first_positions
        self._pad = pad
        self._tokens_at_once = tokens_at_once  # 0 until it has been fitted to the device

    def train(self, batches: Sequence[Batch], model: Any, criterion: Any, optimizer: Any) -> Totals:
        """Accumulate the gradient of a whole update. No other gradient may have been accumulated before it."""
        shares_during_backward = _is_under_torchs_ddp(model)

        def train_on(batch: Batch, is_last: bool) -> Totals:
            # Several processes add up their gradients only once, so each may take its own number of passes.
            keeps_gradients_local = shares_during_backward and not is_last
            with model.no_sync() if keeps_gradients_local else nullcontext():
                with torch.autocast("cuda", enabled=isinstance(optimizer, AMPOptimizer)):
                    loss, sample_size, logged = criterion(model, batch)
                self._backward(loss, optimizer, is_shared=shares_during_backward and is_last)
            return Totals(loss.detach(), sample_size, logged)

        return self._run(batches, model, train_on, start_over=optimizer.zero_grad)

    @torch.no_grad()
    def validate(self, batch: Batch, model: Any, criterion: Any) -> Totals:
        return self._run([batch], model, lambda part, _: Totals(*criterion(model, part)), start_over=lambda: None)

    def _run(
        self,
        batches: Sequence[Batch],
        model: Any,
        run_pass: Callable[[Batch, bool], Totals],
        start_over: Callable[[], None],
    ) -> Totals:
        weight = next(model.parameters())
        if not self._tokens_at_once:
            self._tokens_at_once = tokens_that_fit(model)
            log.info("A pass through the model takes up to %s tokens", f"{self._tokens_at_once:,}")
        while True:
            groups = group_into_passes(batches, self._tokens_at_once, join=not weight.is_cpu)
            results = []
            for group in groups:
                batch = joined(group, self._pad)
                try:
                    on_device = sent_with_places(batch, self._pad, weight.device, self.classifier_reads)
                    results.append(run_pass(on_device, group is groups[-1]))
                except RuntimeError as error:
                    if not is_out_of_memory(error):
                        raise
                    break  # the error holds on to the pass's tensors, so leave its block before going on
            else:
                return _summed(results)
            self._shrink_below(batch)
            start_over()
            torch.cuda.empty_cache()

    def _shrink_below(self, failed: Batch) -> None:
        if failed["nsentences"] == 1:
            raise NbmlmError(
                f"The GPU ran out of memory on one sample of {failed['ntokens']:,} tokens. Lower --tokens-per-sample "
                "(in fine-tuning, --max-positions), choose a smaller model, or stop other programs on that card."
            )
        self._tokens_at_once = max(1, min(self._tokens_at_once, failed["ntokens"]) // 2)
        log.warning(
            "The GPU ran out of memory. Nothing is lost: going on in passes of up to %s tokens",
            f"{self._tokens_at_once:,}",
        )

    def _backward(self, loss: torch.Tensor, optimizer: Any, is_shared: bool) -> None:
        try:
            optimizer.backward(loss)
        except RuntimeError as error:
            if is_shared and is_out_of_memory(error):  # the other processes have part of this gradient already
                raise NbmlmError(
                    "The GPU ran out of memory while the processes were adding up their gradients. Run the command "
                    f"again with --tokens-at-once (task.tokens_at_once) well below {self._tokens_at_once}, or with "
                    "--ddp-backend legacy_ddp, under which a run recovers by itself."
                ) from None
            raise


def group_into_passes(batches: Sequence[Batch], most_tokens: int, join: bool) -> list[list[Batch]]:
    """Return the batches of each pass. Those that are too large are cut, and with ``join`` small ones share a pass.

    Joined batches go longest first, so a lack of memory shows early in an update.
    """
    slices = [piece for batch in batches for piece in in_slices(batch, most_tokens)]
    if not join:
        return [[piece] for piece in slices]
    groups: list[list[Batch]] = []
    for piece in sorted(slices, key=padded_length, reverse=True):
        if groups and _has_room(groups[-1], piece, most_tokens):
            groups[-1].append(piece)
        else:
            groups.append([piece])
    return groups


def _has_room(group: list[Batch], piece: Batch, most_tokens: int) -> bool:
    length = padded_length(group[0])
    tokens = length * sum(batch["nsentences"] for batch in group)
    if tokens >= _BUSY_TOKENS and padded_length(piece) < _SIMILAR_LENGTH * length:
        return False
    return tokens + length * piece["nsentences"] <= most_tokens


def _is_under_torchs_ddp(model: Any) -> bool:
    """Tell whether torch's DDP wraps the model.

    fairseq's legacy one adds gradients up only after the last pass, so it needs no ``no_sync``. Nor may it be given
    one: after an error in that block, it would never add gradients up again.
    """
    return any(isinstance(module, DistributedDataParallel) for module in model.modules())


def _summed(results: Sequence[Totals]) -> Totals:
    logged = {key: sum(result.logged[key] for result in results) for key in results[0].logged}
    return Totals(sum(result.loss for result in results), sum(result.sample_size for result in results), logged)


def padded_length(batch: Batch) -> int:
    return batch["net_input"]["src_tokens"].shape[1]


def _has_positions(tensor: torch.Tensor) -> bool:
    """Tell ids, which have a column for each position, from the boolean marks of several labels."""
    return tensor.dim() == 2 and tensor.dtype != torch.bool


def first_sample(batch: Batch) -> Batch:
    return batch_of(*(tensor[:1] for tensor in tensors_of(batch)))


def in_slices(batch: Batch, most_tokens: int) -> list[Batch]:
    """Cut a batch into slices of nearly equal numbers of rows, each of about ``most_tokens`` tokens or fewer."""
    count = min(batch["nsentences"], math.ceil(batch["ntokens"] / most_tokens))
    if count == 1:
        return [batch]
    sliced = [tensor.tensor_split(count) for tensor in tensors_of(batch)]
    return [batch_of(*tensors) for tensors in zip(*sliced, strict=True)]


def joined(batches: Sequence[Batch], pad: int) -> Batch:
    """Return one batch with the samples of all, padded to the longest."""
    if len(batches) == 1:
        return batches[0]
    length = max(padded_length(batch) for batch in batches)

    def lengthened(tensor: torch.Tensor) -> torch.Tensor:
        if not _has_positions(tensor):
            return tensor
        return torch.nn.functional.pad(tensor, (0, length - tensor.shape[1]), value=pad)

    same_kinds = zip(*map(tensors_of, batches), strict=True)
    return batch_of(*(torch.cat([lengthened(tensor) for tensor in tensors]) for tensors in same_kinds))


def sent_with_places(batch: Batch, pad: int, device: torch.device, classifier_reads: Wanted) -> Batch:
    """Copy a batch from the host to the device, with every index that our forward pass needs under ``places``."""
    send = partial(sent, device=device)
    _, tokens, lengths, targets = tensors_of(batch)
    is_masked = _has_positions(targets)
    places = Places.of(tokens.ne(pad), targets.ne(pad) if is_masked else classifier_reads(tokens))
    return {
        **batch,
        "net_input": {"src_tokens": send(tokens), "src_lengths": send(lengths)},
        "target": send(targets),
        "places": places.sent(send),
    }
