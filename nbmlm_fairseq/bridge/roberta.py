"""fairseq's RoBERTa on our forward pass, with the same weights under the same names."""

from __future__ import annotations

from operator import attrgetter
from typing import Any

import torch
from fairseq.models.roberta import RobertaModel

from nbmlm_fairseq.encoders import roberta
from nbmlm_fairseq.encoders.body import Body, Dropouts, Layer, first_positions
from nbmlm_fairseq.encoders.loss import token_loss

# With any of these, the stock pass does something that ours does not.
_STOCK_ONLY = (
    "encoder_normalize_before",
    "encoder_layerdrop",
    "quant_noise_pq",
    "quant_noise_scalar",
    "checkpoint_activations",
    "offload_activations",
)


class FastRoberta(RobertaModel):
    body: Body

    def forward(
        self,
        src_tokens: torch.Tensor,
        *args: Any,
        targets: torch.Tensor | None = None,
        classification_head_name: str | None = None,
        **kwargs: Any,
    ) -> tuple[torch.Tensor, dict[str, Any]]:
        """With ``targets``, the summed loss. Calls that want every position's state go the stock way."""
        pad, head = self.encoder.dictionary.pad(), self.encoder.lm_head
        if targets is not None:
            wanted = targets.ne(pad)
            states = self.body(src_tokens, src_tokens.ne(pad), wanted, self.training, head.weight)
            states = head.layer_norm(head.activation_fn(head.dense(states)))
            return token_loss(states, head.weight, head.bias, targets[wanted]), {}
        if classification_head_name:
            states = self.body(src_tokens, src_tokens.ne(pad), first_positions(src_tokens), self.training)
            return self.classification_heads[classification_head_name](states[:, None]), {}
        return super().forward(src_tokens, *args, **kwargs)


def speed_up(model: Any) -> None:
    if type(model) is not RobertaModel:
        return
    options = {name: getattr(model.args, name, None) for name in (*_STOCK_ONLY, "activation_fn", "no_scale_embedding")}
    if any(options[name] for name in _STOCK_ONLY) or not roberta.is_standard(model.state_dict(), options):
        return
    stack = model.encoder.sentence_encoder
    first, rate = stack.layers[0], stack.dropout_module.p
    model.__class__ = FastRoberta
    model.body = Body(
        stack.embed_tokens,
        stack.embed_positions,
        stack.padding_idx + 1,
        None,
        stack.layernorm_embedding,
        [Layer(*attrgetter(*roberta.LAYER)(layer)) for layer in stack.layers],
        first.self_attn.num_heads,
        torch.nn.functional.gelu,
        Dropouts(rate, first.self_attn.dropout_module.p, rate, first.activation_dropout_module.p),
    )
