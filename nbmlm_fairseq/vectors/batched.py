"""The kernel's step as batched torch operations: for a GPU, and for several processes.

Many groups are scored against the same tables, and then every row that they touched moves once. Each process trains
its own documents, and all apply the same summed change to their copy of the n-gram table, so the copies stay equal.
``kernel`` explains the words piece, group, member and pull.

Letters after a name give its shape: G groups of M members with K positives, U distinct n-grams, D distinct documents,
and the width W.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch.nn.functional import normalize, pad, softplus

from nbmlm_fairseq.vectors import kernel
from nbmlm_fairseq.vectors.settings import TINY
from nbmlm_fairseq.vectors.tables import Tables
from nbmlm_fairseq.vectors.training import Trainer

_FEWEST_BATCHES = 256  # in an epoch; with fewer, the rows of a small corpus would move too seldom
_MOST_GROUPS = {"cpu": 8, "gpu": 256}  # in one process's batch: what fits in the cache, and what fills a GPU
_NO_PIECE = -1  # fills the groups of a process that has fewer of them than another


class _DeviceWeights(NamedTuple):
    """The arrays of the same names in ``kernel.Pieces``, on the tables' device."""

    shares: torch.Tensor
    document_visits: torch.Tensor
    ngram_facts: torch.Tensor


class BatchedTrainer(Trainer):
    """Trains tables of tensors, on any device. Where torch.distributed is running, every process takes every step."""

    _weights: _DeviceWeights  # made at the first step, when the device is known

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.rank = 0
        self.processes = 1
        if dist.is_initialized():
            ranks_with_texts = np.unique(self.pieces.owners % dist.get_world_size())
            # With too few texts to share out, each process trains them all, as if it were alone.
            if len(ranks_with_texts) == dist.get_world_size():
                self.rank = dist.get_rank()
                self.processes = dist.get_world_size()

    def _describe_workers(self) -> str:
        return f"through torch; processes: {self.processes}"

    def _deal(self, order: np.ndarray) -> np.ndarray:
        """Return the pieces as an array ``[group, process, member]``. A document always goes to the same process."""
        ranks = self.pieces.owners[order] % self.processes
        by_process = []
        for rank in range(self.processes):
            by_process.append(super()._deal(order[ranks == rank]))
        dealt = np.full((max(map(len, by_process)), self.processes, kernel.GROUP), _NO_PIECE, order.dtype)
        for rank, groups in enumerate(by_process):
            dealt[: len(groups), rank] = groups
        return dealt

    @torch.no_grad()
    def _train(self, tables: Tables, groups: np.ndarray, step: kernel.Step) -> tuple[float, int]:
        documents = tables.documents
        if not hasattr(self, "_weights"):
            self._weights = _DeviceWeights(
                shares=_beside(documents, self.pieces.shares),
                document_visits=_beside(documents, self.pieces.document_visits),
                ngram_facts=_beside(documents, self.pieces.ngram_facts),
            )
        groups_an_epoch = len(groups) * self.steps_per_epoch
        most_groups = _MOST_GROUPS["cpu" if documents.is_cpu else "gpu"]
        batch_size = int(np.clip(groups_an_epoch // _FEWEST_BATCHES, 1, most_groups))

        loss = documents.new_zeros((), dtype=torch.float64)
        positives = 0
        for start in range(0, len(groups), batch_size):
            batch = np.ascontiguousarray(groups[start : start + batch_size, self.rank])
            is_real = batch[:, 0] != _NO_PIECE
            batch_loss, batch_positives = self._train_batch(tables, batch[is_real], step)
            loss = loss + batch_loss
            positives += batch_positives
        if self.processes > 1:
            self._share_documents(documents, groups)
        return loss.item(), positives

    def _train_batch(self, tables: Tables, groups: np.ndarray, step: kernel.Step) -> tuple[torch.Tensor, int]:
        """Score the groups, and move both tables once. Return the summed loss and the number of positives."""
        documents = tables.documents
        ids, members = kernel.list_positives(self.pieces, groups, step)
        ids_GK = _beside(documents, ids)
        members_GK = _beside(documents, members)
        pieces_GM = _beside(documents, groups)
        owners_GM = _beside(documents, self.pieces.owners[groups])

        # As in equation 2, u is an n-gram's vector and d is a document's.
        rows_U, places_GK = self._distinct(ids_GK)
        places = places_GK.flatten()
        u_UW = tables.ngrams[rows_U].float()
        if step.cosine:
            lengths_U = (u_UW.square().sum(1) + TINY).sqrt()
            u_UW.div_(lengths_U[:, None])
        u_GKW = u_UW.index_select(0, places).view(*ids.shape, documents.shape[1])
        d_GMW = documents[owners_GM]

        # Equation 2, weighted as in the kernel. Padding is the reserved row 0, which has no member and no weight.
        as_positive_GKM = (members_GK[..., None] == torch.arange(kernel.GROUP, device=documents.device)).float()
        shares_GM = self._weights.shares[pieces_GM]
        negative_weights_GK = self._weights.ngram_facts[ids_GK, kernel.NEGATIVE_WEIGHT]
        as_negative_GKM = (1 - as_positive_GKM) * shares_GM[:, None] * negative_weights_GK[..., None]
        in_either_role_GKM = as_positive_GKM + as_negative_GKM
        scores_GKM = step.alpha * (u_GKW @ d_GMW.mT)
        loss = (in_either_role_GKM * softplus(scores_GKM) - as_positive_GKM * scores_GKM).sum()
        errors_GKM = step.alpha * (as_positive_GKM - in_either_role_GKM * scores_GKM.sigmoid())

        self._move_documents(documents, owners_GM, errors_GKM.mT @ u_GKW, step)
        pulls_UW = torch.zeros_like(u_UW).index_add_(0, places, (errors_GKM @ d_GMW).flatten(0, 1))
        repeats_U = torch.bincount(places, minlength=len(rows_U)).float()
        if self.processes > 1:
            dist.all_reduce(pulls_UW)
            dist.all_reduce(repeats_U)
        visits_U = self._weights.ngram_facts[rows_U, kernel.VISITS]
        rates_U = step.ngram_rate / (1 + (repeats_U - 1) * repeats_U + step.age * visits_U).sqrt()
        tables.ngrams[rows_U] = _moved(u_UW, pulls_UW, rates_U, step.cosine).half()
        return loss, int((members >= 0).sum())

    def _move_documents(
        self, documents: torch.Tensor, owners_GM: torch.Tensor, pulls_GMW: torch.Tensor, step: kernel.Step
    ) -> None:
        """Move each document by the sum of the pulls on its pieces."""
        rows_D, places = owners_GM.flatten().unique(return_inverse=True)
        pulls_DW = documents.new_zeros(len(rows_D), documents.shape[1]).index_add_(0, places, pulls_GMW.flatten(0, 1))
        rates_D = step.document_rate / (1 + step.age * self._weights.document_visits[rows_D]).sqrt()
        moved_DW = _moved(documents[rows_D], pulls_DW, rates_D, step.cosine)
        documents[rows_D] = normalize(moved_DW) if step.cosine else moved_DW

    def _share_documents(self, documents: torch.Tensor, groups: np.ndarray) -> None:
        """Give every process the documents that the others have trained, so that any of them can save the whole."""
        trained_pieces = groups[groups != _NO_PIECE]
        rows_D = _beside(documents, np.unique(self.pieces.owners[trained_pieces]))
        is_own_D = rows_D % self.processes == self.rank
        vectors_DW = documents[rows_D] * is_own_D[:, None]  # the others' rows become zeros, so the sum gathers them
        dist.all_reduce(vectors_DW)
        documents[rows_D] = vectors_DW

    def _distinct(self, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the rows that any process touches, in one order for all, and the place of each id among them."""
        if self.processes == 1:
            return ids.unique(return_inverse=True)
        own_rows = ids.unique()
        # all_gather needs tensors of one length, so each process pads its own with the reserved row 0.
        most = ids.new_tensor(len(own_rows))
        dist.all_reduce(most, dist.ReduceOp.MAX)
        gathered = [ids.new_empty(int(most)) for _ in range(self.processes)]
        dist.all_gather(gathered, pad(own_rows, (0, int(most) - len(own_rows))))
        rows = torch.cat(gathered).unique()
        return rows, torch.searchsorted(rows, ids)


def _beside(table: torch.Tensor, array: np.ndarray) -> torch.Tensor:
    """Return the array as a tensor on the table's device."""
    return torch.from_numpy(array).to(table.device)


def _moved(vectors: torch.Tensor, pulls: torch.Tensor, rates: torch.Tensor, cosine: bool) -> torch.Tensor:
    """Return each vector plus its rate times its pull. It may overwrite ``vectors``."""
    if cosine:  # its gradient has no component along the vector, so that component of the pull is taken out
        vectors = vectors * (1 - rates * torch.linalg.vecdot(vectors, pulls))[:, None]
    return vectors.addcmul_(pulls, rates[:, None])
