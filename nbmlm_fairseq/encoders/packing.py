"""Moves a batch between its packed form, with the documents' tokens end to end, and the padded form of attention.

The letters after a name give its shape: B documents, N tokens in all, T rows a document, H heads of width E, and
D = H * E.
"""

from __future__ import annotations

import torch


class Packing:
    """Where each document's rows lie in a packed tensor.

    Only attention sees them padded, and a batch's documents have similar lengths, so padding costs little.
    """

    def __init__(self, lengths_B: torch.Tensor) -> None:
        shortest, longest = torch.stack(tuple(lengths_B.aminmax())).tolist()  # one transfer from a GPU, not two
        self._padded_shape = (len(lengths_B), longest)
        self.real_BT: torch.Tensor | None = None  # false at padding; None if no document needs any
        if shortest < longest:
            self.real_BT = torch.arange(longest, device=lengths_B.device) < lengths_B[:, None]
            self._padded_places = true_places(self.real_BT)
            # For each padded place, the packed row that fills it. Padding repeats the row before it.
            self._packed_rows = (self.real_BT.flatten().cumsum(0) - 1).clamp(min=0)

    def pad(self, x_ND: torch.Tensor, heads: int) -> torch.Tensor:
        """Return the rows padded and split into heads, in the shape BHTE."""
        rows = x_ND if self.real_BT is None else x_ND.index_select(0, self._packed_rows)
        head_width = x_ND.shape[1] // heads
        return rows.view(*self._padded_shape, heads, head_width).transpose(1, 2)

    def unpad(self, x_BHTE: torch.Tensor) -> torch.Tensor:
        """Return the real rows with their heads joined, in the shape ND."""
        rows = x_BHTE.transpose(1, 2).flatten(2).flatten(0, 1)
        return rows if self.real_BT is None else rows.index_select(0, self._padded_places)


def true_places(flags: torch.Tensor) -> torch.Tensor:
    """Return the indices at which the flattened tensor is true."""
    return flags.flatten().nonzero().squeeze(1)
