"""What fairseq's loop reads: the dictionary, the datasets of masked and of labelled samples, and their batches.

Batches are made either in this process, or ahead of time by ``Workers``.
"""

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
from typing import Any, NamedTuple

import numpy as np
import torch
from fairseq.data import Dictionary, FairseqDataset

from nbmlm_fairseq.compat import plain_errors
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.masking.masker import Masker, PositionLogits, sample_generator
from nbmlm_fairseq.tokens.ragged import Ragged, offsets_of
from nbmlm_fairseq.tokens.vocabulary import Specials, Vocabulary
from nbmlm_fairseq.tokens.windows import Windows, first_window, padded

Batch = dict[str, Any]

Indices = Sequence[int]  # of one batch's samples
Arrays = list[np.ndarray]  # a batch's tensors; arrays pass through a pipe much faster than tensors do

_BEFORE_THE_QUEUES_CLOSE = 20  # a priority among multiprocessing's finalizers, of which its queues have 10
_workers_dataset: LengthOrderedDataset  # set in a worker alone


class VocabularyDictionary(Dictionary):
    """A dictionary whose special tokens keep the tokenizer's ids.

    The stock one fixes bos, pad, eos and unk at 0 to 3, and criterions take their padding id from it.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.symbols = list(vocabulary.symbols)
        self.count = [1] * len(vocabulary)
        self.indices = {symbol: index for index, symbol in enumerate(self.symbols)}
        for role in ("bos", "pad", "eos", "unk"):
            index = getattr(vocabulary.specials, role)
            setattr(self, f"{role}_index", index)
            setattr(self, f"{role}_word", self.symbols[index])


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


class MaskedSample(NamedTuple):
    index_in_dataset: int
    ids: np.ndarray  # before masking
    inputs: np.ndarray  # after masking
    targets: np.ndarray  # the positions whose ids the model must predict


class LengthOrderedDataset(FairseqDataset):
    """A dataset whose batches hold samples of similar length, and are dealt anew in each epoch."""

    can_reuse_epoch_itr_across_epochs = False

    def __init__(self, sizes: np.ndarray, pad: int, seed: int) -> None:
        self.sizes = sizes
        self.pad = pad
        self.seed = seed
        self.epoch = 1

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self.sizes)

    def size(self, index: int) -> int:
        return self.sizes[index]

    num_tokens = size

    def num_tokens_vec(self, indices: np.ndarray) -> np.ndarray:
        return self.sizes[indices]

    def ordered_indices(self) -> np.ndarray:
        """Order the samples by length, with ties in random order. fairseq cuts batches from that, and shuffles them."""
        unsigned_seed = self.seed % 2**32
        shuffled = np.random.default_rng([unsigned_seed, self.epoch]).permutation(len(self))
        return shuffled[np.argsort(self.sizes[shuffled], kind="stable")]


class MaskedDataset(LengthOrderedDataset):
    """The samples of one or more files, such as train.bin and train1.bin, masked as they are read.

    A sample's window and mask depend on the seed, the epoch and its index alone. With ``same_every_epoch``, which is
    for validation, they do not depend on the epoch either.
    """

    def __init__(
        self,
        files: Sequence[Windows],
        logits: PositionLogits,
        masker: Masker,
        *,
        pad: int,
        seed: int,
        same_every_epoch: bool = False,
    ) -> None:
        super().__init__(np.concatenate([windows.sizes for windows in files]), pad, seed)
        self.files = files
        self.logits = logits
        self.masker = masker
        self.same_every_epoch = same_every_epoch
        self._first_indices = offsets_of(np.array([len(windows) for windows in files]))  # one for each file

    def set_epoch(self, epoch: int) -> None:
        self.epoch = 1 if self.same_every_epoch else epoch

    def __getitem__(self, index: int) -> MaskedSample:
        generator = sample_generator(self.seed, self.epoch, index)
        file_number = int(self._first_indices.searchsorted(index, "right")) - 1
        ids = self.files[file_number].sample(index - self._first_indices[file_number], generator)
        inputs, targets = self.masker(ids, self.logits(ids), generator)
        return MaskedSample(index, ids, inputs, targets)

    def collater(self, samples: list[MaskedSample]) -> Batch:
        """Return a batch whose target has the original id at each position to predict, and padding elsewhere."""
        if not samples:  # this process has no batch left in the epoch
            return {}
        longest = max(len(sample.ids) for sample in samples)
        targets = np.full((len(samples), longest), self.pad, np.int64)
        for row, sample in enumerate(samples):
            targets[row, sample.targets] = sample.ids[sample.targets]
        indices = [sample.index_in_dataset for sample in samples]
        return make_batch(indices, [sample.inputs for sample in samples], targets, self.pad)


class LabelledDataset(LengthOrderedDataset):
    """Every document of a split, the empty ones too, cut to its first window."""

    def __init__(self, items: Ragged, labels: np.ndarray, specials: Specials, *, window: int, seed: int) -> None:
        sizes_with_bos = items.sizes + 1
        super().__init__(np.minimum(sizes_with_bos, window), specials.pad, seed)
        self.items = items
        self.labels = labels
        self.specials = specials
        self.window = window

    def __getitem__(self, index: int) -> int:
        """Return the index itself. The collater reads the document."""
        return int(index)

    def collater(self, samples: list[int]) -> Batch:
        if not samples:  # this process has no batch left in the epoch
            return {}
        inputs = [first_window(self.items[index], self.specials, self.window) for index in samples]
        return make_batch(samples, inputs, self.labels[samples], self.pad)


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
