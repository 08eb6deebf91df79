"""Runs a model from Transformers: on our faster forward pass if its family is known, and else on its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import torch

from nbmlm_fairseq.encoders.body import Body, Dropouts, Layer, Places, first_positions
from nbmlm_fairseq.encoders.loss import token_loss
from nbmlm_fairseq.encoders.own_pass import OwnPass

# The names of a layer's modules, in the order of the fields of body.Layer.
BERT_LAYER_MODULES = (
    "attention.self.query",
    "attention.self.key",
    "attention.self.value",
    "attention.output.dense",
    "attention.output.LayerNorm",
    "intermediate.dense",
    "output.dense",
    "output.LayerNorm",
)
_DISTILBERT_LAYER_MODULES = (
    "attention.q_lin",
    "attention.k_lin",
    "attention.v_lin",
    "attention.out_lin",
    "sa_layer_norm",
    "ffn.lin1",
    "ffn.lin2",
    "output_layer_norm",
)
_GELU = "gelu"  # stands among a head's modules where the model calls that function, and has no module for it


@dataclass(frozen=True)
class Family:
    """The dotted names of one family's modules and settings. The defaults are BERT's."""

    head_modules: tuple[str, ...]  # in the masked language model: they transform the hidden states, in this order
    projection: str  # the module that then takes the states to the vocabulary
    classify: Callable[[Any, torch.Tensor], torch.Tensor]  # from the model and the first token's state
    layers: str = "encoder.layer"
    layer_modules: tuple[str, ...] = BERT_LAYER_MODULES
    activation: str = "intermediate.intermediate_act_fn"  # in a layer
    dropout_key: str = "hidden_dropout_prob"  # in the config
    attention_dropout_key: str = "attention_probs_dropout_prob"
    drops_after_attention: bool = True
    positions_follow_padding: bool = False  # RoBERTa numbers positions from the padding id plus one

    def first_position(self, config: Any) -> int:
        return config.pad_token_id + 1 if self.positions_follow_padding else 0


def _classify_as_bert(model: Any, first_states: torch.Tensor) -> torch.Tensor:
    pooled = model.bert.pooler(first_states[:, None])  # it expects whole sequences, and takes their first position
    return model.classifier(model.dropout(pooled))


def _classify_as_roberta(model: Any, first_states: torch.Tensor) -> torch.Tensor:
    return model.classifier(first_states[:, None])  # it expects whole sequences, and takes their first position


def _classify_as_distilbert(model: Any, first_states: torch.Tensor) -> torch.Tensor:
    hidden = model.pre_classifier(first_states).relu()
    return model.classifier(model.dropout(hidden))


_ROBERTA = Family(
    head_modules=("lm_head.dense", _GELU, "lm_head.layer_norm"),
    projection="lm_head.decoder",
    classify=_classify_as_roberta,
    positions_follow_padding=True,
)
ROBERTA_TYPES = ("roberta", "xlm-roberta", "camembert")

# The families that Body can run, by the model_type in Transformers' configs. Any other needs no entry.
FAMILIES = {
    "bert": Family(
        head_modules=("cls.predictions.transform",),
        projection="cls.predictions.decoder",
        classify=_classify_as_bert,
    ),
    **dict.fromkeys(ROBERTA_TYPES, _ROBERTA),
    "distilbert": Family(
        head_modules=("vocab_transform", "activation", "vocab_layer_norm"),
        projection="vocab_projector",
        classify=_classify_as_distilbert,
        layers="transformer.layer",
        layer_modules=_DISTILBERT_LAYER_MODULES,
        activation="ffn.activation",
        dropout_key="dropout",
        attention_dropout_key="attention_dropout",
        drops_after_attention=False,
    ),
}


class Encoder:
    """A masked language model or a classifier from Transformers, of any type.

    The wanted positions are given as a mask, or as their places. A result has a row for each.
    """

    def __init__(self, model: Any, pad: int) -> None:
        self.model = model
        self._pad = pad
        body = body_of(model)
        self._pass = OwnPass(model, pad) if body is None else _FastPass(model, pad, body)

    @property
    def projection(self) -> Any:
        """The linear layer whose output is a masked language model's logits, or None if there is no such layer."""
        return self._pass.projection

    @property
    def harmless_pad(self) -> int | None:
        """The id to pad a batch with, or None if padding would reach the real tokens."""
        return None if self._pass.sees_padding else self._pad

    def masked_states(self, ids_BT: torch.Tensor, wanted: torch.Tensor | Places) -> torch.Tensor:
        """Return the input of ``projection`` at the wanted positions, or without one the last layer's states there."""
        return self._pass.masked_states(ids_BT, self._places(ids_BT, wanted))

    def masked_logits(self, ids_BT: torch.Tensor, wanted: torch.Tensor | Places) -> torch.Tensor:
        """Return the tokens' logits at the wanted positions."""
        return self._pass.masked_logits(ids_BT, self._places(ids_BT, wanted))

    def masked_loss(self, ids_BT: torch.Tensor, wanted: torch.Tensor | Places, true_BT: torch.Tensor) -> torch.Tensor:
        """Return the cross-entropy of the ids in ``true_BT``, summed over the wanted positions, in float32."""
        places = self._places(ids_BT, wanted)
        true_W = true_BT.take(places.wanted_W)
        projection = self.projection
        if projection is None:
            logits = self.masked_logits(ids_BT, places)
            return torch.nn.functional.cross_entropy(logits.float(), true_W, reduction="sum")
        return token_loss(self.masked_states(ids_BT, places), projection.weight, projection.bias, true_W)

    def classify(self, ids_BT: torch.Tensor, places: Places | None = None) -> torch.Tensor:
        """Return a classifier's logits, with one row for each document."""
        return self._pass.classify(ids_BT, places)

    def _places(self, ids_BT: torch.Tensor, wanted: torch.Tensor | Places) -> Places:
        return wanted if isinstance(wanted, Places) else Places.of(ids_BT.ne(self._pad), wanted)


class _FastPass:
    """Does what ``OwnPass`` does, for a known family, with ``Body`` in place of the model's layers."""

    sees_padding = False

    def __init__(self, model: Any, pad: int, body: Body) -> None:
        self._model = model
        self._pad = pad
        self._body = body
        self._family = FAMILIES[model.config.model_type]

    @property
    def projection(self) -> Any:
        return attrgetter(self._family.projection)(self._model)

    def masked_logits(self, ids_BT: torch.Tensor, places: Places) -> torch.Tensor:
        return self.projection(self.masked_states(ids_BT, places))

    def masked_states(self, ids_BT: torch.Tensor, places: Places) -> torch.Tensor:
        states = self._body(ids_BT, places, self._model.training, projection=self.projection.weight)
        for name in self._family.head_modules:
            transform = torch.nn.functional.gelu if name == _GELU else attrgetter(name)(self._model)
            states = transform(states)
        return states

    def classify(self, ids_BT: torch.Tensor, places: Places | None) -> torch.Tensor:
        places = places or Places.of(ids_BT.ne(self._pad), first_positions(ids_BT))
        return self._family.classify(self._model, self._body(ids_BT, places, self._model.training))


def body_of(model: Any) -> Body | None:
    """Return our pass over the model's modules, or None if the model computes something that our pass does not."""
    config = model.config
    family = FAMILIES.get(config.model_type)
    if family is None:
        return None
    has_relative_positions = getattr(config, "position_embedding_type", "absolute") != "absolute"
    if has_relative_positions or getattr(config, "is_decoder", False):
        return None
    layers = attrgetter(family.layers)(model.base_model)
    embeddings = model.base_model.embeddings
    hidden_rate = getattr(config, family.dropout_key)
    return Body(
        tokens=embeddings.word_embeddings,
        positions=embeddings.position_embeddings,
        first_position=family.first_position(config),
        token_types=getattr(embeddings, "token_type_embeddings", None),
        norm=embeddings.LayerNorm,
        layers=[Layer.of(layer, family.layer_modules) for layer in layers],
        heads=config.num_attention_heads,
        activation=attrgetter(family.activation)(layers[0]),
        dropouts=Dropouts(
            hidden=hidden_rate,
            attention=getattr(config, family.attention_dropout_key),
            after_attention=hidden_rate if family.drops_after_attention else 0.0,
        ),
    )
