"""The kernel's step as batched torch operations: for a GPU, and for several processes.

Many groups are scored against the same tables, and then every row that they touched moves once. Each process trains
its own documents, and all apply the same summed change to their copy of the n-gram table, so the copies stay equal.

Letters after a name give its shape: G groups of M documents with K positives, U distinct rows, and the width W.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.nn.functional import normalize, softplus

from nbmlm_fairseq.vectors import kernel
from nbmlm_fairseq.vectors.training import Trainer

_LEAST_BATCHES = 256  # an epoch; with fewer, a small corpus would get too few steps
_MOST_GROUPS = {"cpu": 8, "gpu": 256}  # a batch, in one process: what fits in the cache, and what fills a GPU


class BatchedTrainer(Trainer):
    """Its tables are tensors, on any device. Where torch.distributed is running, every process takes every step."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.rank, self.processes = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        if len(np.unique(self.corpus.owners % self.processes)) < self.processes:
            self.processes, self.rank = 1, 0  # too few texts to share out, so each trains them all
        self._facts: dict[str, torch.Tensor] = {}

    def describe(self) -> str:
        return super().describe().rpartition("threads")[0] + f"through torch; processes: {self.processes}"

    def _deal(self, order: np.ndarray) -> np.ndarray:
        """As ``[step, process, member]``. A document always goes to the same process."""
        ranks, deal = self.corpus.owners[order] % self.processes, super()._deal
        shards = [deal(order[ranks == rank]) for rank in range(self.processes)]
        steps = max(map(len, shards))
        return np.stack([np.pad(shard, ((0, steps - len(shard)), (0, 0)), constant_values=-1) for shard in shards], 1)

    @torch.no_grad()
    def _train(self, tables: Any, groups: np.ndarray, step: kernel.Step) -> tuple[float, int]:
        documents, ngrams = tables.documents, tables.ngrams
        if not self._facts:
            names = ("shares", "document_visits", "ngram_facts")
            self._facts = {name: torch.from_numpy(getattr(self.corpus, name)).to(documents.device) for name in names}
        most = _MOST_GROUPS["cpu" if documents.is_cpu else "gpu"]
        size = int(np.clip(len(groups) * self.steps_per_epoch // _LEAST_BATCHES, 1, most))
        loss, positives = documents.new_zeros((), dtype=torch.float64), 0
        for start in range(0, len(groups), size):
            pieces = np.ascontiguousarray(groups[start : start + size, self.rank])
            batch_loss, count = self._batch(documents, ngrams, pieces[pieces[:, 0] >= 0], step)
            loss, positives = loss + batch_loss, positives + count
        if self.processes > 1:  # so that any process can save the whole
            rows = torch.from_numpy(np.unique(self.corpus.owners[groups[groups >= 0]])).to(documents.device)
            own = documents[rows] * (rows % self.processes == self.rank)[:, None]
            dist.all_reduce(own)
            documents[rows] = own
        return loss.item(), positives

    def _batch(
        self, documents: torch.Tensor, ngrams: torch.Tensor, pieces: np.ndarray, step: kernel.Step
    ) -> tuple[torch.Tensor, int]:
        ids, members = kernel.list_positives(self.corpus, pieces, step)
        ids_GK, members_GK, pieces_GM, owners_GM = (
            torch.from_numpy(array).to(documents.device) for array in (ids, members, pieces, self.corpus.owners[pieces])
        )
        facts, width = self._facts["ngram_facts"], documents.shape[1]
        rows_U, places_GK = self._distinct(ids_GK)
        old_UW = ngrams[rows_U].float()
        lengths_U = (old_UW.square().sum(1) + 1e-12).sqrt() if step.cosine else old_UW.new_ones(len(old_UW))
        u_UW = old_UW.div_(lengths_U[:, None])
        u_GKW, d_GMW = u_UW.index_select(0, places_GK.flatten()).view(*ids.shape, width), documents[owners_GM]

        # Equation 2, weighted as in the kernel. Padding is the reserved row 0, of no member and no weight.
        positive_GKM = (members_GK[..., None] == torch.arange(kernel.GROUP, device=documents.device)).float()
        both_GKM = positive_GKM + (1 - positive_GKM) * self._facts["shares"][pieces_GM][:, None] * facts[ids_GK, :1]
        scores_GKM = step.alpha * (u_GKW @ d_GMW.mT)
        loss = (both_GKM * softplus(scores_GKM) - positive_GKM * scores_GKM).sum()
        errors_GKM = step.alpha * (positive_GKM - both_GKM * scores_GKM.sigmoid())

        moved, places = owners_GM.flatten().unique(return_inverse=True)
        pulls = documents.new_zeros(len(moved), width).index_add_(0, places, (errors_GKM.mT @ u_GKW).flatten(0, 1))
        rates = step.document_rate / (1 + step.age * self._facts["document_visits"][moved]).sqrt()
        vectors = _moved(documents[moved], pulls, rates, step.cosine)
        documents[moved] = normalize(vectors) if step.cosine else vectors

        pulls = torch.zeros_like(u_UW).index_add_(0, places_GK.flatten(), (errors_GKM @ d_GMW).flatten(0, 1))
        repeats = torch.bincount(places_GK.flatten(), minlength=len(rows_U)).float()
        if self.processes > 1:
            dist.all_reduce(pulls)
            dist.all_reduce(repeats)
        rates = step.ngram_rate / (1 + (repeats - 1) * repeats + step.age * facts[rows_U, 1]).sqrt()
        ngrams[rows_U] = _moved(u_UW, pulls, rates, step.cosine).half()
        return loss, int((members >= 0).sum())

    def _distinct(self, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The rows that any process touches, in one order for all, and the place of each id among them."""
        if self.processes == 1:
            return ids.unique(return_inverse=True)
        own = ids.unique()
        most = ids.new_tensor(len(own))
        dist.all_reduce(most, dist.ReduceOp.MAX)
        gathered = [ids.new_empty(int(most)) for _ in range(self.processes)]
        dist.all_gather(gathered, torch.nn.functional.pad(own, (0, int(most) - len(own))))
        rows = torch.cat(gathered).unique()
        return rows, torch.searchsorted(rows, ids)


def _moved(vectors: torch.Tensor, pulls: torch.Tensor, rates: torch.Tensor, cosine: bool) -> torch.Tensor:
    """The cosine's gradient has no part along the vector."""
    if cosine:
        vectors = vectors * (1 - rates * torch.linalg.vecdot(vectors, pulls))[:, None]
    return vectors.addcmul_(pulls, rates[:, None])
