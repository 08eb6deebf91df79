"""Runs a network under torch over many samples, in batches that suit the device.

A CPU takes samples of one length together, as padding would cost it time. A GPU takes large batches of like lengths,
padded, and the host does not wait for it until the last one has been sent.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from nbmlm_fairseq.encoders.body import Places, first_positions
from nbmlm_fairseq.encoders.devices import best_device, sent
from nbmlm_fairseq.encoders.running import batches_of_equal_length, once_each, running_bar
from nbmlm_fairseq.tokens.windows import padded

# On a CPU, a batch is so small that malloc keeps its tensors' memory for the next one.
_TOKENS_AT_ONCE = {"cpu": 1024, "cuda": 32_768}
_SAMPLES_BETWEEN_COPIES = 1 << 16  # so that a huge job's results do not fill the card
_moving_to_device = threading.Lock()

Wanted = Callable[[torch.Tensor], torch.Tensor]  # given a batch's ids, it marks the positions whose states are read


class Batch(NamedTuple):
    ids_BT: torch.Tensor
    real_BT: torch.Tensor  # false at padding
    places: Places

    @classmethod
    def of(cls, samples: Sequence[np.ndarray], pad: int, wanted: Wanted, device: torch.device) -> Batch:
        """Work everything out on the host, and send it to the device."""
        ids_BT = torch.from_numpy(padded(samples, pad))
        real_BT = torch.arange(ids_BT.shape[1]) < torch.tensor([len(sample) for sample in samples])[:, None]
        send = partial(sent, device=device)
        return cls(send(ids_BT), send(real_BT), Places.of(real_BT, wanted(ids_BT)).sent(send))


@torch.no_grad()  # under inference_mode, autocast would convert the weights again for every batch
def run_under_torch(
    modules: Any,
    network: Callable[[Batch], torch.Tensor],
    samples: Sequence[np.ndarray],
    width: int,
    pad: int | None,
    wanted: Wanted = first_positions,
) -> np.ndarray:
    """Return the network's row for each sample of token ids. It computes with the weights of ``modules``.

    ``pad`` is None for a model whose answers padding would change.
    """
    kind = best_device()
    with _moving_to_device:  # not before the first use, so that a process that only loads them leaves the GPU alone
        if modules.device.type != kind:
            modules.to(kind)
    in_batches = batches_of_equal_length if kind == "cpu" or pad is None else batches_of_like_length

    def run(some: Sequence[np.ndarray], bar: Any) -> np.ndarray:
        batches = list(in_batches(np.array([len(sample) for sample in some]), _TOKENS_AT_ONCE[kind]))
        outputs = []
        for rows in batches:
            outputs.append(network(Batch.of([some[row] for row in rows], pad or 0, wanted, modules.device)).float())
            bar.update(len(rows))
        return torch.cat(outputs).cpu().numpy()[np.argsort(np.concatenate(batches))]

    def run_all(distinct: Sequence[np.ndarray]) -> np.ndarray:
        starts = range(0, len(distinct), _SAMPLES_BETWEEN_COPIES)
        with running_bar(len(distinct)) as bar:
            result = np.vstack([run(distinct[start : start + _SAMPLES_BETWEEN_COPIES], bar) for start in starts])
            overflowed = np.flatnonzero(~np.isfinite(result).all(axis=1))
            if len(overflowed):  # some models' activations come near the limit of fp16
                with torch.autocast(modules.device.type, enabled=False):
                    result[overflowed] = run([distinct[row] for row in overflowed.tolist()], bar)
        return result

    return once_each(run_all, samples, width)


def batches_of_like_length(lengths: np.ndarray, most_tokens: int) -> Iterator[np.ndarray]:
    """Yield the rows of each batch, the longest first, so that a lack of memory shows at once. Padding counts."""
    rows = np.argsort(-lengths, kind="stable")
    while len(rows):
        batch, rows = np.split(rows, [max(1, most_tokens // lengths[rows[0]])])
        yield batch
