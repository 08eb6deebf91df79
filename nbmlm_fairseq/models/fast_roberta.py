"""fairseq's RoBERTa on our forward pass, with the same weights under the same names."""

from __future__ import annotations

from typing import Any

import torch
from fairseq.models.roberta import RobertaModel

from nbmlm_fairseq.checkpoints import roberta
from nbmlm_fairseq.encoders.body import Body, Dropouts, Layer, Places, first_positions
from nbmlm_fairseq.encoders.loss import token_loss

# With any of these options, the stock pass does something that ours does not.
_STOCK_ONLY_OPTIONS = (
    "encoder_normalize_before",
    "encoder_layerdrop",
    "quant_noise_pq",
    "quant_noise_scalar",
    "checkpoint_activations",
    "offload_activations",
)


class FastRoberta(RobertaModel):
    """What ``speed_up`` turns a stock model into. fairseq does not let us register ``roberta_base`` again."""

    body: Body

    def forward(
        self,
        src_tokens: torch.Tensor,
        *args: Any,
        targets: torch.Tensor | None = None,
        classification_head_name: str | None = None,
        places: Places | None = None,
        **kwargs: Any,
    ) -> tuple[torch.Tensor, dict[str, Any]]:
        """Return the summed loss of ``targets``, or the logits of a classification head, with fairseq's extras.

        Any other call wants the state of every position, and goes to the stock pass. ``places`` are worked out here
        unless the batch brings them.
        """
        pad = self.encoder.dictionary.pad()
        if targets is not None:
            head = self.encoder.lm_head
            places = places or Places.of(src_tokens.ne(pad), targets.ne(pad))
            states = self.body(src_tokens, places, self.training, projection=head.weight)
            states = head.layer_norm(head.activation_fn(head.dense(states)))
            return token_loss(states, head.weight, head.bias, targets.take(places.wanted_W)), {}
        if classification_head_name:
            places = places or Places.of(src_tokens.ne(pad), first_positions(src_tokens))
            states = self.body(src_tokens, places, self.training)
            return self.classification_heads[classification_head_name](states[:, None]), {}
        return super().forward(src_tokens, *args, **kwargs)


def speed_up(model: Any) -> None:
    """Turn a stock RoBERTa into a ``FastRoberta`` in place, if both compute the same. Leave any other model alone."""
    if not _has_fast_pass(model):
        return
    stack = model.encoder.sentence_encoder
    first_layer = stack.layers[0]
    model.__class__ = FastRoberta
    model.body = Body(
        tokens=stack.embed_tokens,
        positions=stack.embed_positions,
        first_position=stack.padding_idx + 1,
        token_types=None,
        norm=stack.layernorm_embedding,
        layers=[Layer.of(layer, roberta.LAYER_MODULES) for layer in stack.layers],
        heads=first_layer.self_attn.num_heads,
        activation=torch.nn.functional.gelu,
        dropouts=Dropouts(
            hidden=stack.dropout_module.p,
            attention=first_layer.self_attn.dropout_module.p,
            after_attention=stack.dropout_module.p,
            activation=first_layer.activation_dropout_module.p,
        ),
    )


def _has_fast_pass(model: Any) -> bool:
    if type(model) is not RobertaModel:  # a subclass may have its own forward pass
        return False
    if any(getattr(model.args, name, None) for name in _STOCK_ONLY_OPTIONS):
        return False
    options = {name: getattr(model.args, name, None) for name in ("activation_fn", "no_scale_embedding")}
    return roberta.is_standard(model.state_dict(), options)
