"""One forward pass for BERT and its kin, over the modules of fairseq's model or of Transformers'.

It computes what their passes do, with less work. It spends none on padding, and runs the last layer only at the
positions whose states are wanted. It owns no weights, so state dicts stay as those libraries have them.

The letters after a name give its shape: B documents, padded to T tokens each.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import torch
from torch import nn
from torch.nn.functional import embedding

from nbmlm_fairseq.encoders.attention import attend
from nbmlm_fairseq.encoders.dropout import add_dropped, dropout
from nbmlm_fairseq.encoders.packing import Packing, true_places


class Layer(NamedTuple):
    """The modules of one post-norm transformer layer, in the order in which they run."""

    query: nn.Module
    key: nn.Module
    value: nn.Module
    output: nn.Module
    attention_norm: nn.Module
    expand: nn.Module
    contract: nn.Module
    final_norm: nn.Module

    @classmethod
    def of(cls, layer: nn.Module, names: Sequence[str]) -> Layer:
        """Pick the modules out of a library's layer, by their dotted names in the order of the fields."""
        return cls(*attrgetter(*names)(layer))


class Dropouts(NamedTuple):
    hidden: float = 0.0  # on the embeddings, and on the output of each feed-forward network
    attention: float = 0.0  # on the attention probabilities
    after_attention: float = 0.0  # on the output of attention
    activation: float = 0.0  # inside each feed-forward network


class _Packed(NamedTuple):
    """Hidden states, one a row, and the documents to which the rows belong."""

    states: torch.Tensor
    packing: Packing


@dataclass(frozen=True, eq=False)
class Body:
    """The embeddings and the layers of a model, without its head."""

    tokens: nn.Embedding
    positions: nn.Embedding
    first_position: int  # the row of ``positions`` for a document's first token
    token_types: nn.Embedding | None
    norm: nn.Module
    layers: Sequence[Layer]
    heads: int
    activation: Callable[[torch.Tensor], torch.Tensor]
    dropouts: Dropouts

    def __call__(
        self,
        ids_BT: torch.Tensor,
        real_BT: torch.Tensor,
        wanted_BT: torch.Tensor,
        training: bool,
        projection: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Return the last hidden states at the wanted positions, one a row. ``real_BT`` is false at padding.

        ``projection`` is the weight that will take those states to the vocabulary, if any. Where that is the table of
        embeddings itself, the table gets a dense gradient from it anyway. The look-up then gives a sparse gradient,
        which is quicker to add.
        """
        rates = self.dropouts if training else Dropouts()
        real_places = true_places(real_BT)
        sparse_gradient = projection is self.tokens.weight and ids_BT.is_cpu
        x = self._embed(ids_BT, real_BT, real_places, sparse_gradient)
        x = dropout(self.norm(x), rates.hidden)

        packing = Packing(real_BT.sum(1))
        for layer in self.layers[:-1]:
            x = self._run_layer(layer, queries=_Packed(x, packing), context=_Packed(x, packing), rates=rates)

        wanted_rows = true_places(wanted_BT.take(real_places))
        wanted = _Packed(x.index_select(0, wanted_rows), Packing(wanted_BT.sum(1)))
        return self._run_layer(self.layers[-1], queries=wanted, context=_Packed(x, packing), rates=rates)

    def _embed(
        self, ids_BT: torch.Tensor, real_BT: torch.Tensor, real_places: torch.Tensor, sparse_gradient: bool
    ) -> torch.Tensor:
        """Return the summed embeddings of the real tokens, one a row."""
        position_ids = real_BT.cumsum(1).take(real_places) + (self.first_position - 1)
        position_table: torch.Tensor = self.positions.weight
        if self.token_types is not None:  # every token has the first type, so its row can join the positions
            position_table = position_table + self.token_types.weight[0]
        token_vectors = embedding(ids_BT.take(real_places), self.tokens.weight, sparse=sparse_gradient)
        return token_vectors + embedding(position_ids, position_table)

    def _run_layer(self, layer: Layer, queries: _Packed, context: _Packed, rates: Dropouts) -> torch.Tensor:
        """Return the layer's output for the rows of ``queries``, which attend to those of ``context``."""
        q = queries.packing.pad(layer.query(queries.states), self.heads)
        k = context.packing.pad(layer.key(context.states), self.heads)
        v = context.packing.pad(layer.value(context.states), self.heads)
        attended = attend(q, k, v, context.packing.real_BT, rates.attention)
        attended = layer.output(queries.packing.unpad(attended))
        x = layer.attention_norm(add_dropped(queries.states, attended, rates.after_attention))
        inner = dropout(self.activation(layer.expand(x)), rates.activation)
        return layer.final_norm(add_dropped(x, layer.contract(inner), rates.hidden))


def first_positions(ids_BT: torch.Tensor) -> torch.Tensor:
    """Return a mask of each document's first position, whose state is the one that a classifier wants."""
    is_first_T = torch.arange(ids_BT.shape[1], device=ids_BT.device) == 0
    return is_first_T.expand_as(ids_BT)
