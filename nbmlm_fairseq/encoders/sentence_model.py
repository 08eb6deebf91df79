"""A sentence encoder's network, from token ids to vectors. The frozen part and fine-tuning both run it.

The letters after a name give its shape: B documents, padded to T tokens each.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn.functional import normalize

from nbmlm_fairseq.encoders.attention import kernels_for_any_shape
from nbmlm_fairseq.encoders.families import body_of
from nbmlm_fairseq.encoders.packing import Places, first_positions
from nbmlm_fairseq.encoders.pooling import pool
from nbmlm_fairseq.encoders.usage import Usage

# The features come from the layers at these shares of the depth. The last layer is trained to tell what a text is
# about, and an earlier one keeps more of its form. Stored heads depend on these numbers, so they must not change.
DEPTHS = (0.75, 1.0)


class SentenceModel:
    """Runs a Transformers model that has no head, on our forward pass wherever that can serve."""

    def __init__(self, model: Any, usage: Usage, prompt_tokens: int) -> None:
        self.model = model
        self._usage = usage
        self._body = body_of(model)
        self._layers = [math.ceil(depth * model.config.num_hidden_layers) for depth in DEPTHS]  # counted from 1
        self._unpooled_tokens = 0 if usage.pools_prompt else prompt_tokens

    @property
    def feature_count(self) -> int:
        return len(DEPTHS) * len(self._usage.pooling) * self.model.config.hidden_size

    def vectors(self, ids_BT: torch.Tensor, real_BT: torch.Tensor) -> torch.Tensor:
        """Return the model's own vectors, as its makers define them."""
        vectors = self._pooled(ids_BT, real_BT, None)[-1]
        return normalize(vectors) if self._usage.unit_length else vectors

    def features(self, ids_BT: torch.Tensor, real_BT: torch.Tensor, places: Places | None = None) -> torch.Tensor:
        """Return the pooled layers of ``DEPTHS`` side by side, each scaled so that its mean square is 1."""
        pooled = self._pooled(ids_BT, real_BT, places)
        return torch.cat([normalize(layer) * math.sqrt(layer.shape[1]) for layer in pooled], dim=1)

    def _pooled(self, ids_BT: torch.Tensor, real_BT: torch.Tensor, places: Places | None) -> list[torch.Tensor]:
        if self._body is None:
            with kernels_for_any_shape():
                output = self.model(input_ids=ids_BT, attention_mask=real_BT.long(), output_hidden_states=True)
            states: Sequence[torch.Tensor] = [*output.hidden_states[1:-1], output.last_hidden_state]
        else:
            places = places or Places.of(real_BT, first_positions(ids_BT))
            states = list(self._body.states_by_layer(ids_BT, places, self.model.training))
        counted_BT = real_BT[:, : states[0].shape[1]].clone()  # a batch may be padded beyond its longest document
        counted_BT[:, : self._unpooled_tokens] = False
        return [pool(states[layer - 1], counted_BT, self._usage.pooling) for layer in self._layers]


def drop_pooler(model: Any) -> None:
    """Remove the layer that BERT and its kin have for their first token. A sentence encoder never runs it."""
    if isinstance(getattr(model, "pooler", None), nn.Module):
        model.pooler = None
