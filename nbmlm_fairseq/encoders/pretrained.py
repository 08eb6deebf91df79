"""Masked language models from Transformers, with the vocabulary projection at the targets only."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Any

import torch

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.hub import from_pretrained

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Family:
    head: tuple[str, ...]  # the modules that take hidden states to logits, in order
    dropout: str = "hidden_dropout_prob"
    attention_dropout: str = "attention_probs_dropout_prob"
    positions_follow_padding: bool = False


_ROBERTA = Family(("lm_head",), positions_follow_padding=True)
ROBERTA_TYPES = ("roberta", "xlm-roberta", "camembert")
FAMILIES = {
    "bert": Family(("cls",)),
    **dict.fromkeys(ROBERTA_TYPES, _ROBERTA),
    "distilbert": Family(
        ("vocab_transform", "activation", "vocab_layer_norm", "vocab_projector"), "dropout", "attention_dropout"
    ),
    "modernbert": Family(("head", "decoder"), "mlp_dropout", "attention_dropout"),
}


def load_config(name: str) -> Any:
    config = from_pretrained("AutoConfig", name, "model")
    if config.model_type not in FAMILIES:
        raise NbmlmError(f"{name} is a {config.model_type} model. Choose one of the types {', '.join(FAMILIES)}.")
    return config


def config_from_dict(fields: dict[str, Any]) -> Any:
    import transformers

    return transformers.CONFIG_MAPPING[fields["model_type"]].from_dict(dict(fields))


def set_dropout(config: Any, dropout: float | None, attention_dropout: float | None) -> None:
    family = FAMILIES[config.model_type]
    for key, rate in ((family.dropout, dropout), (family.attention_dropout, attention_dropout)):
        if rate is not None:
            setattr(config, key, rate)


def load_masked_model(name: str, config: Any) -> Any:
    model, report = from_pretrained("AutoModelForMaskedLM", name, "model", config=config, output_loading_info=True)
    if missing := sorted(report["missing_keys"]):
        log.warning("%s has no weights for %s; they start at random", name, ", ".join(missing[:8]))
    return model.float()


def new_masked_model(config: Any) -> Any:
    """With random weights, for a checkpoint to fill."""
    import transformers

    return transformers.AutoModelForMaskedLM.from_config(config).float()


def max_positions(config: Any) -> int:
    skipped = config.pad_token_id + 1 if FAMILIES[config.model_type].positions_follow_padding else 0
    return config.max_position_embeddings - skipped


def logits(model: Any, hidden: torch.Tensor) -> torch.Tensor:
    for name in FAMILIES[model.config.model_type].head:
        hidden = getattr(model, name)(hidden)
    return hidden
