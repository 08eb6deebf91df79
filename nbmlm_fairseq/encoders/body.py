"""One forward pass for BERT and its kin, over the modules of fairseq's model or of Transformers'.

It computes what theirs do, with less work: none on padding, and in the last layer only at the positions whose states
are wanted. It owns no weights, so state dicts stay as those libraries have them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import nn
from torch.nn.functional import embedding

from nbmlm_fairseq.encoders.attention import Layout, attend
from nbmlm_fairseq.encoders.dropout import add_dropped, dropout


class Layer(NamedTuple):
    query: nn.Module
    key: nn.Module
    value: nn.Module
    output: nn.Module
    attention_norm: nn.Module
    expand: nn.Module
    contract: nn.Module
    final_norm: nn.Module


class Dropouts(NamedTuple):
    hidden: float = 0.0
    attention: float = 0.0
    after_attention: float = 0.0
    activation: float = 0.0


@dataclass(frozen=True, eq=False)
class Body:
    tokens: nn.Embedding
    positions: nn.Embedding
    first_position: int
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
        """The last hidden states at the wanted positions, one a row. ``projection`` is the weight that will take them.

        If that is the embedding table, it gets a dense gradient there, to which a sparse one is quicker to add.
        """
        rates = self.dropouts if training else Dropouts()
        places = real_BT.flatten().nonzero()[:, 0]
        positions = real_BT.cumsum(1).take(places) + (self.first_position - 1)
        table = (
            self.positions.weight if self.token_types is None else self.positions.weight + self.token_types.weight[0]
        )
        sparse = projection is self.tokens.weight and ids_BT.is_cpu
        x = embedding(ids_BT.take(places), self.tokens.weight, sparse=sparse) + embedding(positions, table)
        x = dropout(self.norm(x), rates.hidden)

        keys = Layout(real_BT.sum(1))
        for layer in self.layers[:-1]:
            x = self._layer(layer, x, keys, x, keys, rates)
        wanted = x.index_select(0, wanted_BT.take(places).nonzero()[:, 0])
        return self._layer(self.layers[-1], wanted, Layout(wanted_BT.sum(1)), x, keys, rates)

    def _layer(
        self, layer: Layer, x: torch.Tensor, queries: Layout, context: torch.Tensor, keys: Layout, rates: Dropouts
    ) -> torch.Tensor:
        q = queries.pad(layer.query(x), self.heads)
        k, v = keys.pad(layer.key(context), self.heads), keys.pad(layer.value(context), self.heads)
        attended = layer.output(queries.unpad(attend(q, k, v, keys.real_BK, rates.attention)))
        x = layer.attention_norm(add_dropped(x, attended, rates.after_attention))
        inner = dropout(self.activation(layer.expand(x)), rates.activation)
        return layer.final_norm(add_dropped(x, layer.contract(inner), rates.hidden))


def first_positions(ids_BT: torch.Tensor) -> torch.Tensor:
    """What a classifier wants."""
    return (torch.arange(ids_BT.shape[1], device=ids_BT.device) == 0).expand_as(ids_BT)
