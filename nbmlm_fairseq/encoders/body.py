"""One forward pass for BERT and its kin, over the modules of fairseq's model or of Transformers'.

It computes what their passes do, with less work. It packs the documents end to end, so it spends none on padding, and
it runs the last layer only at the positions whose states are wanted. It owns no weights, so state dicts stay as those
libraries have them.

The letters after a name give its shape: B documents, N tokens in all, T rows a document, W wanted positions, H heads of
width E, and D = H * E.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.functional import embedding, linear

from nbmlm_fairseq.encoders.attention import add_dropped, attend, dropout

Send = Callable[[torch.Tensor], torch.Tensor]  # copies a tensor to the model's device


@dataclass(frozen=True, eq=False)
class Packing:
    """Where each document's rows lie in a packed tensor. Only attention sees them padded."""

    padded_shape: tuple[int, int]
    # These three are None if no document needs padding.
    real_BT: torch.Tensor | None = None  # false at padding
    padded_places: torch.Tensor | None = None  # for each packed row, its place in the flattened padded tensor
    packed_rows: torch.Tensor | None = None  # for each such place, its packed row; padding repeats the row before it

    @classmethod
    def of(cls, lengths_B: torch.Tensor) -> Packing:
        shortest, longest = torch.stack(tuple(lengths_B.aminmax())).tolist()
        shape = (len(lengths_B), longest)
        if shortest == longest:
            return cls(shape)
        real_BT = torch.arange(longest, device=lengths_B.device) < lengths_B[:, None]
        packed_rows = (real_BT.flatten().cumsum(0) - 1).clamp(min=0)
        return cls(shape, real_BT, _true_places(real_BT), packed_rows)

    def sent(self, send: Send) -> Packing:
        tensors = (self.real_BT, self.padded_places, self.packed_rows)
        return Packing(self.padded_shape, *(None if tensor is None else send(tensor) for tensor in tensors))

    def pad(self, x_ND: torch.Tensor, heads: int) -> torch.Tensor:
        """Return the rows padded and split into heads, in the shape BHTE."""
        rows = x_ND if self.packed_rows is None else x_ND.index_select(0, self.packed_rows)
        head_width = x_ND.shape[1] // heads
        return rows.view(*self.padded_shape, heads, head_width).transpose(1, 2)

    def unpad(self, x_BHTE: torch.Tensor) -> torch.Tensor:
        """Return the real rows with their heads joined, in the shape ND."""
        rows = x_BHTE.transpose(1, 2).flatten(2).flatten(0, 1)
        return rows if self.padded_places is None else rows.index_select(0, self.padded_places)


@dataclass(frozen=True, eq=False)
class Places:
    """Every index that a forward pass needs: those of a batch's real tokens, and of the ones whose states it wants.

    Working them out reads the batch's values, which on a GPU would make the host wait for the card. So training works
    them out on the host, and sends them along with the batch.
    """

    real_N: torch.Tensor  # places in the flattened batch
    positions_N: torch.Tensor  # each real token's position in its document, from 0
    packing: Packing
    wanted_W: torch.Tensor  # places in the flattened batch
    wanted_rows_W: torch.Tensor  # the same positions, as rows of the packed tensor
    wanted_packing: Packing

    @classmethod
    def of(cls, real_BT: torch.Tensor, wanted_BT: torch.Tensor) -> Places:
        """Find the places. ``real_BT`` is false at padding, where no state can be wanted."""
        real_N = _true_places(real_BT)
        wanted_rows_W = _true_places(wanted_BT.take(real_N))
        return cls(
            real_N=real_N,
            positions_N=real_BT.cumsum(1).take(real_N) - 1,
            packing=Packing.of(real_BT.sum(1)),
            wanted_W=real_N.take(wanted_rows_W),
            wanted_rows_W=wanted_rows_W,
            wanted_packing=Packing.of((wanted_BT & real_BT).sum(1)),
        )

    def sent(self, send: Send) -> Places:
        return Places(
            real_N=send(self.real_N),
            positions_N=send(self.positions_N),
            packing=self.packing.sent(send),
            wanted_W=send(self.wanted_W),
            wanted_rows_W=send(self.wanted_rows_W),
            wanted_packing=self.wanted_packing.sent(send),
        )


def first_positions(ids_BT: torch.Tensor) -> torch.Tensor:
    """Return a mask of each document's first position, whose state is the one that a classifier wants."""
    is_first_T = torch.arange(ids_BT.shape[1], device=ids_BT.device) == 0
    return is_first_T.expand_as(ids_BT)


def _true_places(flags: torch.Tensor) -> torch.Tensor:
    """Return the indices at which the flattened tensor is true."""
    return flags.flatten().nonzero().squeeze(1)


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
        self, ids_BT: torch.Tensor, places: Places, training: bool, projection: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Return the last hidden states at the wanted places, one a row. Nothing here makes the host wait for a GPU.

        ``projection`` is the weight that will take those states to the vocabulary, if any. Where that is the table of
        embeddings itself, the table gets a dense gradient from it anyway. On a CPU the look-up then gives a sparse
        gradient, which is quicker to add.
        """
        rates = self.dropouts if training else Dropouts()
        sparse_gradient = projection is self.tokens.weight and ids_BT.is_cpu
        x = dropout(self.norm(self._embed(ids_BT, places, sparse_gradient)), rates.hidden)
        for layer in self.layers[:-1]:
            everything = _Packed(x, places.packing)
            x = self._run_layer(layer, queries=everything, context=everything, rates=rates)
        wanted = _Packed(x.index_select(0, places.wanted_rows_W), places.wanted_packing)
        return self._run_layer(self.layers[-1], queries=wanted, context=_Packed(x, places.packing), rates=rates)

    def states_by_layer(self, ids_BT: torch.Tensor, places: Places, training: bool) -> Iterator[torch.Tensor]:
        """Yield each layer's output at every position, padded as ``ids_BT`` is. What stands at padding is arbitrary."""
        rates = self.dropouts if training else Dropouts()
        x = dropout(self.norm(self._embed(ids_BT, places, sparse_gradient=False)), rates.hidden)
        for layer in self.layers:
            everything = _Packed(x, places.packing)
            x = self._run_layer(layer, queries=everything, context=everything, rates=rates)
            yield places.packing.pad(x, heads=1).squeeze(1)

    def _embed(self, ids_BT: torch.Tensor, places: Places, sparse_gradient: bool) -> torch.Tensor:
        """Return the summed embeddings of the real tokens, one a row."""
        position_table: torch.Tensor = self.positions.weight
        if self.token_types is not None:  # every token has the first type, so its row can join the positions
            position_table = position_table + self.token_types.weight[0]
        token_vectors = embedding(ids_BT.take(places.real_N), self.tokens.weight, sparse=sparse_gradient)
        return token_vectors + embedding(places.positions_N + self.first_position, position_table)

    def _run_layer(self, layer: Layer, queries: _Packed, context: _Packed, rates: Dropouts) -> torch.Tensor:
        """Return the layer's output for the rows of ``queries``, which attend to those of ``context``."""
        if queries is context:
            q, k, v = self._project(context, [layer.query, layer.key, layer.value])
        else:
            (q,) = self._project(queries, [layer.query])
            k, v = self._project(context, [layer.key, layer.value])
        attended = attend(q, k, v, context.packing.real_BT, rates.attention)
        attended = layer.output(queries.packing.unpad(attended))
        x = layer.attention_norm(add_dropped(queries.states, attended, rates.after_attention))
        inner = dropout(self.activation(layer.expand(x)), rates.activation)
        return layer.final_norm(add_dropped(x, layer.contract(inner), rates.hidden))

    def _project(self, rows: _Packed, projections: Sequence[Any]) -> Sequence[torch.Tensor]:
        """Apply each linear layer to the rows, and return the results padded and split into heads.

        On a GPU one product serves them all, which spares kernel launches and reads the rows once.
        """
        if rows.states.is_cpu or len(projections) == 1:
            return [rows.packing.pad(projection(rows.states), self.heads) for projection in projections]
        weight = torch.cat([projection.weight for projection in projections])
        bias = torch.cat([projection.bias for projection in projections])
        together = rows.packing.pad(linear(rows.states, weight, bias), len(projections) * self.heads)
        return together.split(self.heads, dim=1)
