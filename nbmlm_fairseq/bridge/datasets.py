"""Masked and labelled samples, as fairseq's loop takes them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from fairseq.data import FairseqDataset
from fairseq.data.token_block_utils_fast import _get_slice_indices_fast

from nbmlm_fairseq.masking.logits import PositionLogits
from nbmlm_fairseq.masking.masker import Masker, sample_generator
from nbmlm_fairseq.tokens.ragged import Ragged, offsets_of
from nbmlm_fairseq.tokens.vocabulary import Specials
from nbmlm_fairseq.tokens.windows import Windows, document_spans, first_window, padded


def spans_of(items: Ragged, break_mode: str, window: int) -> np.ndarray:
    """Where each sample starts and stops in ``items.ids``: the blocks of stock ``masked_lm``."""
    if break_mode == "eos":
        return document_spans(items.offsets)
    return _get_slice_indices_fast(items.sizes, break_mode, window - 1, 1).reshape(-1, 2)  # one place is for <s>


def in_slices(batch: dict[str, Any], tokens: int) -> list[dict[str, Any]]:
    """Even slices of a batch's rows, of about that many tokens at most."""
    count = min(batch["nsentences"], -(-batch["ntokens"] // tokens))
    columns = batch["id"], batch["net_input"]["src_tokens"], batch["net_input"]["src_lengths"], batch["target"]
    return [_sample(*parts) for parts in zip(*(column.tensor_split(count) for column in columns), strict=True)]


def _sample(ids: torch.Tensor, tokens: torch.Tensor, lengths: torch.Tensor, targets: torch.Tensor) -> dict[str, Any]:
    inputs = {"src_tokens": tokens, "src_lengths": lengths}
    return {"id": ids, "net_input": inputs, "target": targets, "nsentences": len(ids), "ntokens": int(lengths.sum())}


class Masked(NamedTuple):
    number: int
    ids: np.ndarray
    inputs: np.ndarray
    targets: np.ndarray  # positions


class ByLength(FairseqDataset):
    can_reuse_epoch_itr_across_epochs = False  # each epoch deals new batches

    def __init__(self, sizes: np.ndarray, pad: int, seed: int) -> None:
        self.sizes, self.pad, self.seed, self.epoch = sizes, pad, seed, 1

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
        """By length, so that batches hold little padding. fairseq then shuffles the batches."""
        order = np.random.default_rng([self.seed % 2**32, self.epoch]).permutation(len(self))
        return order[np.argsort(self.sizes[order], kind="stable")]

    def _batch(self, numbers: list[int], inputs: list[np.ndarray], targets: np.ndarray) -> dict[str, Any]:
        tokens, lengths = torch.from_numpy(padded(inputs, self.pad)), torch.tensor(list(map(len, inputs)))
        return _sample(torch.tensor(numbers), tokens, lengths, torch.from_numpy(targets))


class MaskedDataset(ByLength):
    """A sample's window and mask depend on (seed, epoch, index) alone. With ``fixed``, not on the epoch."""

    def __init__(
        self, parts: Sequence[Windows], logits: PositionLogits, masker: Masker, pad: int, seed: int, fixed: bool = False
    ) -> None:
        super().__init__(np.concatenate([part.sizes for part in parts]), pad, seed)
        self.parts, self.logits, self.masker, self.fixed = parts, logits, masker, fixed
        self._firsts = offsets_of(np.array([len(part) for part in parts]))

    def set_epoch(self, epoch: int) -> None:
        self.epoch = 1 if self.fixed else epoch

    def __getitem__(self, index: int) -> Masked:
        generator = sample_generator(self.seed, self.epoch, index)
        part = int(self._firsts.searchsorted(index, "right")) - 1
        ids = self.parts[part].sample(index - self._firsts[part], generator)
        return Masked(index, ids, *self.masker(ids, self.logits(ids), generator))

    def collater(self, samples: list[Masked]) -> dict[str, Any]:
        if not samples:  # a rank with no batch left
            return {}
        targets = np.full((len(samples), max(len(sample.ids) for sample in samples)), self.pad, np.int64)
        for row, sample in enumerate(samples):
            targets[row, sample.targets] = sample.ids[sample.targets]
        return self._batch([sample.number for sample in samples], [sample.inputs for sample in samples], targets)


class LabelledDataset(ByLength):
    """Every document, empty ones too, cut to its first window."""

    def __init__(self, items: Ragged, labels: np.ndarray, specials: Specials, window: int, seed: int) -> None:
        super().__init__(np.minimum(items.sizes + 1, window), specials.pad, seed)
        self.items, self.labels, self.specials, self.window = items, labels, specials, window

    def __getitem__(self, index: int) -> int:
        return int(index)

    def collater(self, samples: list[int]) -> dict[str, Any]:
        inputs = [first_window(self.items[row], self.specials, self.window) for row in samples]
        return self._batch(samples, inputs, self.labels[samples]) if samples else {}
