"""The datasets of masked samples and of labelled documents."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from fairseq.data import FairseqDataset

from nbmlm_fairseq.compat.samples import stock_spans
from nbmlm_fairseq.masking.logits import PositionLogits
from nbmlm_fairseq.masking.masker import Masker, sample_generator
from nbmlm_fairseq.tasks.transformer.batches import Batch, make_batch
from nbmlm_fairseq.tokens.ragged import Ragged, offsets_of
from nbmlm_fairseq.tokens.vocabulary import Specials
from nbmlm_fairseq.tokens.windows import Windows, document_spans, first_window


def sample_spans(items: Ragged, break_mode: str, window: int) -> np.ndarray:
    """Return where each sample starts and stops in ``items.ids``. They are the samples of stock ``masked_lm``."""
    if break_mode == "eos":
        return document_spans(items.offsets)
    return stock_spans(items.sizes, break_mode, window - 1)  # <s> takes one place of the window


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
