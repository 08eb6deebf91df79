"""Makes a dataset's batches, either in this process or ahead of time in worker processes."""

from __future__ import annotations

import math
import multiprocessing
import multiprocessing.util
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import islice

import numpy as np
import torch

from nbmlm_fairseq.compat.exits import plain_errors
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tasks.transformer.batches import Batch, batch_of, tensors_of
from nbmlm_fairseq.tasks.transformer.datasets import LengthOrderedDataset

Indices = Sequence[int]  # of one batch's samples
Arrays = list[np.ndarray]  # a batch's tensors; arrays pass through a pipe much faster than tensors do

_BEFORE_THE_QUEUES_CLOSE = 20  # a priority among multiprocessing's finalizers, of which its queues have 10
_workers_dataset: LengthOrderedDataset  # set in a worker alone


def load_here(dataset: LengthOrderedDataset, batches: Sequence[Indices]) -> Iterator[Batch]:
    for indices in batches:
        yield dataset.collater([dataset[index] for index in indices])


class Workers:
    """Processes that make one dataset's batches, for all of its epochs. They work two updates ahead of the model."""

    def __init__(self, dataset: LengthOrderedDataset, count: int, batches_an_update: int) -> None:
        self.dataset = dataset
        # Each order takes this process some time, so a worker gets its whole share of an update in one.
        self._batches_an_order = math.ceil(batches_an_update / count)
        self._orders_ahead = 2 * count
        # A forked worker shares the corpus with this process, and need not import anything.
        context = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
        self._pool = ProcessPoolExecutor(count, context, initializer=_start_worker, initargs=(dataset,))
        # This ends the workers once this object is dropped, or as the process exits. A process that fairseq spawned
        # runs no atexit functions, and would wait for them for ever.
        multiprocessing.util.Finalize(
            self, self._pool.shutdown, kwargs={"cancel_futures": True}, exitpriority=_BEFORE_THE_QUEUES_CLOSE
        )

    def load(self, batches: Sequence[Indices]) -> Iterator[Batch]:
        """Yield the batches in order, with the masks of the dataset's present epoch."""
        epoch = self.dataset.epoch
        size = self._batches_an_order
        shares = (batches[start : start + size] for start in range(0, len(batches), size))
        orders = (self._pool.submit(_make_in_worker, epoch, share) for share in shares)
        try:
            waiting: deque[Future[list[Arrays]]] = deque(islice(orders, self._orders_ahead))
            while waiting:
                made = waiting.popleft().result()
                waiting.extend(islice(orders, 1))
                for arrays in made:
                    yield batch_of(*map(torch.from_numpy, arrays)) if arrays else {}
        except BrokenProcessPool:
            with plain_errors():
                raise NbmlmError(
                    "A worker of the data loader was killed, perhaps for lack of memory. Ask for more memory, or "
                    "lower --num-workers (dataset.num_workers)."
                ) from None


def _start_worker(dataset: LengthOrderedDataset) -> None:
    global _workers_dataset
    _workers_dataset = dataset
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which then ends its workers
    threading.Thread(target=_exit_with_the_parent, daemon=True).start()


def _exit_with_the_parent() -> None:
    """End this worker if its parent is killed. It would otherwise hold the lock on the save directory for ever."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(0)


def _make_in_worker(epoch: int, batches: Sequence[Indices]) -> list[Arrays]:
    _workers_dataset.set_epoch(epoch)
    return [_as_arrays(batch) for batch in load_here(_workers_dataset, batches)]


def _as_arrays(batch: Batch) -> Arrays:
    return [tensor.numpy() for tensor in tensors_of(batch)] if batch else []
