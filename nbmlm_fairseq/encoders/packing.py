"""Where a batch's tokens lie when the documents are packed end to end, and when they are padded for attention.

Working that out reads the batch's values, which on a GPU would make the host wait for the card. So training works it
out on the host, and sends the indices along with the batch.

The letters after a name give its shape: B documents, N tokens in all, T rows a document, W wanted positions, H heads of
width E, and D = H * E.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch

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
        return cls(shape, real_BT, true_places(real_BT), packed_rows)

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
    """Every index that a forward pass needs: those of a batch's real tokens, and of the ones whose states it wants."""

    real_N: torch.Tensor  # places in the flattened batch
    positions_N: torch.Tensor  # each real token's position in its document, from 0
    packing: Packing
    wanted_W: torch.Tensor  # places in the flattened batch
    wanted_rows_W: torch.Tensor  # the same positions, as rows of the packed tensor
    wanted_packing: Packing

    @classmethod
    def of(cls, real_BT: torch.Tensor, wanted_BT: torch.Tensor) -> Places:
        """Find the places. ``real_BT`` is false at padding, where no state can be wanted."""
        real_N = true_places(real_BT)
        wanted_rows_W = true_places(wanted_BT.take(real_N))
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


def true_places(flags: torch.Tensor) -> torch.Tensor:
    """Return the indices at which the flattened tensor is true."""
    return flags.flatten().nonzero().squeeze(1)
