"""How many samples an update takes: the batch size, times the batches accumulated, times the processes."""

from __future__ import annotations

from typing import Any, NamedTuple


class _ProcessShare(NamedTuple):
    """What one process contributes to an update."""

    batch_size: int
    accumulated: int


def share_batch(config: Any, shared_batch: int) -> None:
    """Keep an update at ``shared_batch`` samples for any number of processes, or as near as they can divide it.

    This applies only while one process would take exactly that many. Any other product is the user's own choice.
    """
    batch_size = config.dataset.batch_size
    processes = config.distributed_training.distributed_world_size
    if processes == 1 or not batch_size:
        return
    update_sizes = [batch_size * accumulated for accumulated in config.optimization.update_freq]
    if update_sizes != [shared_batch]:
        return

    def distance(share: _ProcessShare) -> int:
        return abs(share.batch_size * share.accumulated * processes - shared_batch)

    best = min(_candidate_shares(shared_batch / processes, batch_size), key=distance)
    config.dataset.batch_size = best.batch_size
    config.optimization.update_freq = [best.accumulated]
    config.dataset.required_batch_size_multiple = 1  # or fairseq would round the batch size down to a multiple of 8


def _candidate_shares(samples: float, largest_batch: int) -> list[_ProcessShare]:
    """Return ways for one process to take about that many samples. Large batches are faster, so they come first."""
    batch_sizes = range(largest_batch, largest_batch // 4, -1)
    shares = [_ProcessShare(size, max(1, round(samples / size))) for size in batch_sizes]
    # With very many processes, a share is smaller than any of those batches.
    single_batch = max(1, min(largest_batch, round(samples)))
    return [*shares, _ProcessShare(single_batch, accumulated=1)]


def batches_an_update(config: Any, epoch: int) -> int:
    """Return how many batches a process accumulates. --update-freq lists that for each epoch, and its last holds on."""
    listed = config.optimization.update_freq
    return listed[min(epoch, len(listed)) - 1]


def describe_update(config: Any) -> str:
    if config.dataset.batch_size:
        size, unit = config.dataset.batch_size, "samples"
    else:
        size, unit = config.dataset.max_tokens, "tokens"
    accumulated = config.optimization.update_freq[0]
    processes = config.distributed_training.distributed_world_size
    factors = f"{size} a batch x {accumulated} accumulated x {processes} processes"
    return f"An update takes up to {size * accumulated * processes:,} {unit}: {factors}"
