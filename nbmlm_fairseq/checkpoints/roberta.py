"""RoBERTa's weights under fairseq's names and under Transformers', and the export from the one to the other."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nbmlm_fairseq.encoders import pretrained
from nbmlm_fairseq.encoders.families import BERT_LAYER_MODULES
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.subwords import renumbering
from nbmlm_fairseq.tokens.vocabulary import Vocabulary

Weights = Mapping[str, torch.Tensor]

# These names are fairseq's.
_BODY = "encoder.sentence_encoder."
TOKENS = f"{_BODY}embed_tokens.weight"
POSITIONS = f"{_BODY}embed_positions.weight"
OUTPUT = "encoder.lm_head.weight"
OUTPUT_BIAS = "encoder.lm_head.bias"
WITH_A_ROW_PER_TOKEN = (TOKENS, OUTPUT, OUTPUT_BIAS)
# A layer's modules, in the order of the fields of body.Layer.
LAYER_MODULES = (
    "self_attn.q_proj",
    "self_attn.k_proj",
    "self_attn.v_proj",
    "self_attn.out_proj",
    "self_attn_layer_norm",
    "fc1",
    "fc2",
    "final_layer_norm",
)
# Each stock layer also holds these copies of its weights, which training never uses.
UNUSED_COPIES = (
    "in_proj_weight",
    "in_proj_bias",
    "out_proj_weight",
    "out_proj_bias",
    "fc1_weight",
    "fc1_bias",
    "fc2_weight",
    "fc2_bias",
)

_TOKEN_TYPES = "roberta.embeddings.token_type_embeddings.weight"  # only Transformers has this table
_USUAL_HEAD_WIDTH = 64
LAYER_NORM_EPSILON = 1e-5  # fairseq has no option for it
_NEVER_PREDICTED = -1e4  # the bias of a token that the checkpoint's dictionary lacks


def _name_pairs(layers: int) -> Iterator[tuple[str, str]]:
    """Yield fairseq's name and Transformers' name for each weight of the masked language model."""
    yield TOKENS, "roberta.embeddings.word_embeddings.weight"
    yield POSITIONS, "roberta.embeddings.position_embeddings.weight"
    yield OUTPUT, "lm_head.decoder.weight"
    yield OUTPUT_BIAS, "lm_head.decoder.bias"
    yield OUTPUT_BIAS, "lm_head.bias"
    modules = {
        f"{_BODY}layernorm_embedding": "roberta.embeddings.LayerNorm",
        "encoder.lm_head.dense": "lm_head.dense",
        "encoder.lm_head.layer_norm": "lm_head.layer_norm",
    }
    for layer in range(layers):
        for in_fairseq, in_transformers in zip(LAYER_MODULES, BERT_LAYER_MODULES, strict=True):
            modules[f"{_BODY}layers.{layer}.{in_fairseq}"] = f"roberta.encoder.layer.{layer}.{in_transformers}"
    for in_fairseq, in_transformers in modules.items():
        yield f"{in_fairseq}.weight", f"{in_transformers}.weight"
        yield f"{in_fairseq}.bias", f"{in_transformers}.bias"


def current_names(weights: Weights) -> dict[str, torch.Tensor]:
    """Return a fairseq checkpoint's weights as fairseq 0.12 names them, whichever release saved them."""
    renamed: dict[str, torch.Tensor] = {}
    for saved_name, tensor in weights.items():
        name = re.sub(r"^decoder\.", "encoder.", saved_name)
        name = name.replace(".emb_layer_norm.", ".layernorm_embedding.")
        # Early releases kept the projections of queries, keys and values in one tensor.
        fused = re.fullmatch(r"(?P<attention>.*\.self_attn)\.in_proj_(?P<kind>weight|bias)", name)
        if fused:
            for projection, third in zip(("q_proj", "k_proj", "v_proj"), tensor.chunk(3), strict=True):
                renamed[f"{fused['attention']}.{projection}.{fused['kind']}"] = third
        else:
            renamed[name] = tensor
    return renamed


def is_standard(weights: Weights, options: Mapping[str, Any]) -> bool:
    """Return whether Transformers' RoBERTa computes the same function as fairseq's with these weights and options."""
    has_usual_weights = all(name in weights for name, _ in _name_pairs(layers=1))
    is_pre_norm = f"{_BODY}layer_norm.weight" in weights
    uses_gelu = options.get("activation_fn", "gelu") == "gelu"
    scales_embeddings = not options.get("no_scale_embedding", True)
    return has_usual_weights and uses_gelu and not is_pre_norm and not scales_embeddings


def shape_options(weights: Weights, options: Mapping[str, Any], pad: int) -> dict[str, int]:
    """Return the fairseq options that fix a checkpoint's shape. All but the number of heads show in its weights."""
    width = weights[TOKENS].shape[1]
    one_per_layer = [name for name in weights if re.fullmatch(rf"{_BODY}layers\.\d+\.fc1\.weight", name)]
    shape = {
        "encoder_layers": len(one_per_layer),
        "encoder_embed_dim": width,
        "encoder_ffn_embed_dim": len(weights[f"{_BODY}layers.0.fc1.weight"]),
        "encoder_attention_heads": options.get("encoder_attention_heads") or width // _USUAL_HEAD_WIDTH,
    }
    if POSITIONS in weights:  # sinusoidal positions have no table
        shape["max_positions"] = len(weights[POSITIONS]) - pad - 1  # the first position is the padding id plus one
    return shape


def classification_heads(weights: Weights) -> list[str]:
    """Return the names of a fairseq checkpoint's classification heads."""
    matches = [re.fullmatch(r"classification_heads\.(?P<head>.*)\.out_proj\.bias", name) for name in weights]
    return [match["head"] for match in matches if match]


def to_fairseq(weights: Weights, layers: int) -> dict[str, torch.Tensor]:
    """Return the weights of Transformers' masked language model under fairseq's names."""
    converted = {in_fairseq: weights[in_transformers] for in_fairseq, in_transformers in _name_pairs(layers)}
    # fairseq has no token types. Every token has the first type, so that row joins the positions.
    converted[POSITIONS] = converted[POSITIONS] + weights[_TOKEN_TYPES][0]
    return converted


def _to_transformers(weights: Weights, layers: int, head: str | None = None) -> dict[str, torch.Tensor]:
    """Return fairseq's weights under Transformers' names: for the masked model, or for the classifier with ``head``."""
    converted = {in_transformers: weights[in_fairseq] for in_fairseq, in_transformers in _name_pairs(layers)}
    if head:
        converted = {name: tensor for name, tensor in converted.items() if not name.startswith("lm_head.")}
        prefix = f"classification_heads.{head}."
        for name, tensor in weights.items():
            if name.startswith(prefix):
                converted[name.replace(prefix, "classifier.")] = tensor
    converted[_TOKEN_TYPES] = torch.zeros(1, weights[TOKENS].shape[1])
    return converted


def export_roberta(
    path: Path, weights: Weights, options: Mapping[str, Any], stored: Vocabulary, wanted: Vocabulary, classes: list[str]
) -> Any:
    """Return a classifier if the checkpoint at ``path`` has a classification head, and else a masked language model.

    ``stored`` has the checkpoint's token ids, and ``wanted`` has those of the tokenizer that is exported with it.
    """
    from transformers import RobertaConfig

    weights = current_names(weights)
    if not is_standard(weights, options):
        raise NbmlmError(
            f"{path} is not a standard RoBERTa (post-norm, GELU, learned positions), so Transformers "
            "has no model for it. Use it through fairseq."
        )
    head = _only_head(path, weights, options)
    shape = shape_options(weights, options, stored.specials.pad)
    is_tied = torch.equal(weights[TOKENS], weights[OUTPUT])
    if wanted.hash != stored.hash:
        _renumber(weights, stored, wanted)
    config = RobertaConfig(
        vocab_size=len(wanted),
        hidden_size=shape["encoder_embed_dim"],
        num_hidden_layers=shape["encoder_layers"],
        num_attention_heads=shape["encoder_attention_heads"],
        intermediate_size=shape["encoder_ffn_embed_dim"],
        max_position_embeddings=len(weights[POSITIONS]),
        type_vocab_size=1,
        layer_norm_eps=LAYER_NORM_EPSILON,
        tie_word_embeddings=is_tied,
        bos_token_id=wanted.specials.bos,
        pad_token_id=wanted.specials.pad,
        eos_token_id=wanted.specials.eos,
    )
    if head is not None:
        class_count = len(weights[f"classification_heads.{head}.out_proj.bias"])
        if classes and len(classes) != class_count:
            raise NbmlmError(f"{path} has {class_count} classes, and the data has {len(classes)}. Check --data.")
        pretrained.set_classes(config, classes or [str(index) for index in range(class_count)])
    model = pretrained.new_model(config, classifier=head is not None)
    model.load_state_dict(_to_transformers(weights, shape["encoder_layers"], head))
    return model


def _only_head(path: Path, weights: Weights, options: Mapping[str, Any]) -> str | None:
    """Return the name of the classification head, if there is one. Refuse heads that Transformers cannot hold."""
    heads = classification_heads(weights)
    if not heads:
        return None
    uses_tanh = options.get("pooler_activation_fn", "tanh") == "tanh"
    if len(heads) > 1 or not uses_tanh:
        raise NbmlmError(
            f"{path} has several classification heads, or one that does not use tanh, so Transformers has "
            "no model for it. Use it through fairseq."
        )
    return heads[0]


def _renumber(weights: dict[str, torch.Tensor], stored: Vocabulary, wanted: Vocabulary) -> None:
    """Reorder the tables in ``weights`` from the stored ids to the wanted ones."""
    stored_ids = renumbering(wanted, stored)  # a token that the checkpoint lacks gets the id of <unk>
    for name in WITH_A_ROW_PER_TOKEN:
        weights[name] = weights[name][stored_ids]
    is_lacking = (stored_ids == stored.specials.unk) & ~wanted.is_special
    weights[OUTPUT_BIAS][np.flatnonzero(is_lacking)] = _NEVER_PREDICTED
    # Both libraries number positions from the padding id, so this table shifts if that id changes.
    from_padding_on = weights[POSITIONS][stored.specials.pad :]
    weights[POSITIONS] = torch.nn.functional.pad(from_padding_on, (0, 0, wanted.specials.pad, 0))
