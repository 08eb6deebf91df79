"""A batch in the form that fairseq's loop takes: how one is made, and how one is cut into slices."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from nbmlm_fairseq.tokens.windows import padded

Batch = dict[str, Any]


def make_batch(indices: list[int], inputs: list[np.ndarray], targets: np.ndarray, pad: int) -> Batch:
    """Return the batch of the samples with these indices in their dataset. ``targets`` has one row for each."""
    return _batch(
        indices=torch.tensor(indices),
        tokens=torch.from_numpy(padded(inputs, pad)),
        lengths=torch.tensor([len(ids) for ids in inputs]),
        targets=torch.from_numpy(targets),
    )


def in_slices(batch: Batch, most_tokens: int) -> list[Batch]:
    """Cut a batch into slices of nearly equal numbers of rows, each of about ``most_tokens`` tokens or fewer."""
    count = min(batch["nsentences"], math.ceil(batch["ntokens"] / most_tokens))
    indices = batch["id"].tensor_split(count)
    tokens = batch["net_input"]["src_tokens"].tensor_split(count)
    lengths = batch["net_input"]["src_lengths"].tensor_split(count)
    targets = batch["target"].tensor_split(count)
    return [_batch(*tensors) for tensors in zip(indices, tokens, lengths, targets, strict=True)]


def _batch(indices: torch.Tensor, tokens: torch.Tensor, lengths: torch.Tensor, targets: torch.Tensor) -> Batch:
    return {
        "id": indices,
        "net_input": {"src_tokens": tokens, "src_lengths": lengths},
        "target": targets,
        "nsentences": len(indices),
        "ntokens": int(lengths.sum()),
    }
