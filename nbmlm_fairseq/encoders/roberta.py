"""RoBERTa's weights under fairseq's names and under Transformers'."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from nbmlm_fairseq.encoders.families import BERT_LAYER

Weights = Mapping[str, torch.Tensor]

_BODY = "encoder.sentence_encoder."
TOKENS, POSITIONS = f"{_BODY}embed_tokens.weight", f"{_BODY}embed_positions.weight"
OUTPUT, OUTPUT_BIAS = "encoder.lm_head.weight", "encoder.lm_head.bias"
UNUSED_COPIES = tuple(f"{part}_{kind}" for part in ("in_proj", "out_proj", "fc1", "fc2") for kind in ("weight", "bias"))
_TYPES = "roberta.embeddings.token_type_embeddings.weight"
LAYER = (  # in the order of BERT_LAYER
    *(f"self_attn.{name}_proj" for name in ("q", "k", "v", "out")),
    *("self_attn_layer_norm", "fc1", "fc2", "final_layer_norm"),
)


def _names(layers: int) -> Iterator[tuple[str, str]]:
    """Pairs of fairseq's name and Transformers'."""
    yield TOKENS, "roberta.embeddings.word_embeddings.weight"
    yield POSITIONS, "roberta.embeddings.position_embeddings.weight"
    yield OUTPUT, "lm_head.decoder.weight"
    yield OUTPUT_BIAS, "lm_head.decoder.bias"
    yield OUTPUT_BIAS, "lm_head.bias"
    modules = {f"{_BODY}layernorm_embedding": "roberta.embeddings.LayerNorm"}
    modules |= {f"encoder.lm_head.{name}": f"lm_head.{name}" for name in ("dense", "layer_norm")}
    for i in range(layers):
        for ours, theirs in zip(LAYER, BERT_LAYER, strict=True):
            modules[f"{_BODY}layers.{i}.{ours}"] = f"roberta.encoder.layer.{i}.{theirs}"
    for ours, theirs in modules.items():
        for kind in ("weight", "bias"):
            yield f"{ours}.{kind}", f"{theirs}.{kind}"


def current_names(weights: Weights) -> dict[str, torch.Tensor]:
    """A fairseq checkpoint's weights as fairseq 0.12 names them, whichever release saved them."""
    renamed: dict[str, torch.Tensor] = {}
    for name, tensor in weights.items():
        name = re.sub(r"^decoder\.", "encoder.", name).replace(".emb_layer_norm.", ".layernorm_embedding.")
        if fused := re.fullmatch(r"(.*\.self_attn\.)in_proj_(weight|bias)", name):
            renamed |= {f"{fused[1]}{x}_proj.{fused[2]}": part for x, part in zip("qkv", tensor.chunk(3), strict=True)}
        else:
            renamed[name] = tensor
    return renamed


def is_standard(weights: Weights, options: Mapping[str, Any]) -> bool:
    """Whether Transformers' RoBERTa computes the same function."""
    return (
        all(name in weights for name, _ in _names(1))
        and f"{_BODY}layer_norm.weight" not in weights
        and options.get("activation_fn", "gelu") == "gelu"
        and options.get("no_scale_embedding", True)
    )


def shape(weights: Weights, options: Mapping[str, Any], pad: int) -> dict[str, int]:
    """The fairseq options that fix a checkpoint's shape."""
    width = weights[TOKENS].shape[1]
    found = {
        "encoder_layers": sum(bool(re.fullmatch(rf"{_BODY}layers\.\d+\.fc1\.weight", name)) for name in weights),
        "encoder_embed_dim": width,
        "encoder_ffn_embed_dim": len(weights[f"{_BODY}layers.0.fc1.weight"]),
        "encoder_attention_heads": options.get("encoder_attention_heads") or width // 64,
    }
    return found | ({"max_positions": len(weights[POSITIONS]) - pad - 1} if POSITIONS in weights else {})


def to_fairseq(weights: Weights, layers: int) -> dict[str, torch.Tensor]:
    converted = {ours: weights[theirs] for ours, theirs in _names(layers)}
    # fairseq has no token types. Every token is of the first, so that row joins the positions.
    converted[POSITIONS] = converted[POSITIONS] + weights[_TYPES][0]
    return converted


def heads(weights: Weights) -> list[str]:
    """The names of the classification heads."""
    return [
        found[1] for name in weights if (found := re.fullmatch(r"classification_heads\.(.*)\.out_proj\.bias", name))
    ]


def to_transformers(weights: Weights, layers: int, head: str | None = None) -> dict[str, torch.Tensor]:
    """For the masked language model, or for the classifier with that head."""
    converted = {theirs: weights[ours] for ours, theirs in _names(layers) if not (head and "lm_head" in theirs)}
    if head:
        prefix = f"classification_heads.{head}."
        converted |= {name.replace(prefix, "classifier."): w for name, w in weights.items() if name.startswith(prefix)}
    return converted | {_TYPES: torch.zeros(1, weights[TOKENS].shape[1])}
