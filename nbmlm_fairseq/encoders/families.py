"""Where each family of Transformers' models keeps its modules, and their fast forward passes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import torch

from nbmlm_fairseq.encoders.body import Body, Dropouts, Layer, first_positions

BERT_LAYER = (
    "attention.self.query",
    "attention.self.key",
    "attention.self.value",
    "attention.output.dense",
    "attention.output.LayerNorm",
    "intermediate.dense",
    "output.dense",
    "output.LayerNorm",
)
_DISTILBERT_LAYER = (
    *(f"attention.{name}_lin" for name in ("q", "k", "v", "out")),
    *("sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
)


@dataclass(frozen=True)
class Family:
    head: tuple[str, ...]  # the modules that take hidden states to logits, in order; the last is the projection
    classify: Callable[[Any, torch.Tensor], torch.Tensor] | None = None  # from the first position's state
    layers: str | None = "encoder.layer"  # None where `Body` cannot stand in for the model's own pass
    layer: tuple[str, ...] = BERT_LAYER
    activation: str = "intermediate.intermediate_act_fn"
    dropout: str = "hidden_dropout_prob"
    attention_dropout: str = "attention_probs_dropout_prob"
    drops_after_attention: bool = True
    positions_follow_padding: bool = False

    def first_position(self, config: Any) -> int:
        return config.pad_token_id + 1 if self.positions_follow_padding else 0


_ROBERTA = Family(
    ("lm_head.dense", "gelu", "lm_head.layer_norm", "lm_head.decoder"),
    lambda model, x: model.classifier(x[:, None]),
    positions_follow_padding=True,
)
ROBERTA_TYPES = ("roberta", "xlm-roberta", "camembert")
FAMILIES = {
    "bert": Family(
        ("cls.predictions.transform", "cls.predictions.decoder"),
        lambda model, x: model.classifier(model.dropout(model.bert.pooler(x[:, None]))),
    ),
    **dict.fromkeys(ROBERTA_TYPES, _ROBERTA),
    "distilbert": Family(
        ("vocab_transform", "activation", "vocab_layer_norm", "vocab_projector"),
        lambda model, x: model.classifier(model.dropout(model.pre_classifier(x).relu())),
        "transformer.layer",
        _DISTILBERT_LAYER,
        "ffn.activation",
        "dropout",
        "attention_dropout",
        drops_after_attention=False,
    ),
    "modernbert": Family(
        ("head", "decoder"), layers=None, dropout="mlp_dropout", attention_dropout="attention_dropout"
    ),
}


class Encoder:
    """Runs a masked language model or a classifier from Transformers."""

    def __init__(self, model: Any, pad: int) -> None:
        self.model, self._pad, self._family = model, pad, FAMILIES[model.config.model_type]
        self._body = _body(model, self._family)

    def masked_states(self, ids_BT: torch.Tensor, wanted_BT: torch.Tensor) -> torch.Tensor:
        """What the projection to the vocabulary takes, at the wanted positions."""
        real_BT = ids_BT.ne(self._pad)
        if self._body:
            x = self._body(ids_BT, real_BT, wanted_BT, self.model.training, self.projection.weight)
        else:
            x = self.model.base_model(input_ids=ids_BT, attention_mask=real_BT.long())[0][wanted_BT]
        for name in self._family.head[:-1]:
            x = torch.nn.functional.gelu(x) if name == "gelu" else attrgetter(name)(self.model)(x)
        return x

    @property
    def projection(self) -> Any:
        return attrgetter(self._family.head[-1])(self.model)

    def classify(self, ids_BT: torch.Tensor) -> torch.Tensor:
        real_BT = ids_BT.ne(self._pad)
        if not (self._body and self._family.classify):
            return self.model(input_ids=ids_BT, attention_mask=real_BT.long()).logits
        states = self._body(ids_BT, real_BT, first_positions(ids_BT), self.model.training)
        return self._family.classify(self.model, states)


def _body(model: Any, family: Family) -> Body | None:
    config, base = model.config, model.base_model
    relative = getattr(config, "position_embedding_type", "absolute") != "absolute"
    if family.layers is None or relative or getattr(config, "is_decoder", False):
        return None
    layers, embeddings, rate = attrgetter(family.layers)(base), base.embeddings, getattr(config, family.dropout)
    return Body(
        embeddings.word_embeddings,
        embeddings.position_embeddings,
        family.first_position(config),
        getattr(embeddings, "token_type_embeddings", None),
        embeddings.LayerNorm,
        [Layer(*attrgetter(*family.layer)(layer)) for layer in layers],
        config.num_attention_heads,
        attrgetter(family.activation)(layers[0]),
        Dropouts(rate, getattr(config, family.attention_dropout), rate * family.drops_after_attention),
    )
