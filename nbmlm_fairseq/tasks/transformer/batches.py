"""A batch in the form that fairseq's loop takes, and how batches are cut and joined."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from nbmlm_fairseq.encoders.packing import Places, first_positions
from nbmlm_fairseq.tokens.windows import padded

Batch = dict[str, Any]


def make_batch(indices: list[int], inputs: list[np.ndarray], targets: np.ndarray, pad: int) -> Batch:
    """Return the batch of the samples with these indices in their dataset. ``targets`` has one row for each."""
    return batch_of(
        indices=torch.tensor(indices),
        tokens=torch.from_numpy(padded(inputs, pad)),
        lengths=torch.tensor([len(ids) for ids in inputs]),
        targets=torch.from_numpy(targets),
    )


def batch_of(indices: torch.Tensor, tokens: torch.Tensor, lengths: torch.Tensor, targets: torch.Tensor) -> Batch:
    """Return a batch. For each sample, ``targets`` has a class, a row of boolean marks, or ids for its positions."""
    return {
        "id": indices,
        "net_input": {"src_tokens": tokens, "src_lengths": lengths},
        "target": targets,
        "nsentences": len(indices),
        "ntokens": int(lengths.sum()),
    }


def tensors_of(batch: Batch) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return the arguments from which ``batch_of`` makes the batch."""
    return batch["id"], batch["net_input"]["src_tokens"], batch["net_input"]["src_lengths"], batch["target"]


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


def sent_with_places(batch: Batch, pad: int, device: torch.device) -> Batch:
    """Copy a batch from the host to the device, with every index that our forward pass needs under ``places``."""

    def send(tensor: torch.Tensor) -> torch.Tensor:
        if device.type == "cuda":  # only from pinned memory does a copy let the host go on at once
            tensor = tensor.pin_memory()
        return tensor.to(device, non_blocking=True)

    _, tokens, lengths, targets = tensors_of(batch)
    is_masked = _has_positions(targets)
    places = Places.of(tokens.ne(pad), targets.ne(pad) if is_masked else first_positions(tokens))
    return {
        **batch,
        "net_input": {"src_tokens": send(tokens), "src_lengths": send(lengths)},
        "target": send(targets),
        "places": places.sent(send),
    }
