"""Builds Transformers' RoBERTa from a checkpoint of fairseq's."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from nbmlm_fairseq.checkpoints.checkpoint import Checkpoint
from nbmlm_fairseq.encoders import pretrained, roberta
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.subwords import renumbering
from nbmlm_fairseq.tokens.vocabulary import Vocabulary

LAYER_NORM_EPSILON = 1e-5  # fairseq has no option for it
_NEVER_PREDICTED = -1e4  # the bias of a token that the checkpoint's dictionary lacks


def export_roberta(checkpoint: Checkpoint, stored: Vocabulary, wanted: Vocabulary, classes: list[str]) -> Any:
    """Return a classifier if the checkpoint has a classification head, and else a masked language model.

    ``stored`` has the checkpoint's token ids, and ``wanted`` has those of the tokenizer that is exported with it.
    """
    from transformers import RobertaConfig

    weights = roberta.current_names(checkpoint.weights)
    if not roberta.is_standard(weights, checkpoint.model_options):
        raise NbmlmError(
            f"{checkpoint.path} is not a standard RoBERTa (post-norm, GELU, learned positions), so Transformers "
            "has no model for it. Use it through fairseq."
        )
    head = _only_head(checkpoint, weights)
    shape = roberta.shape_options(weights, checkpoint.model_options, stored.specials.pad)
    is_tied = torch.equal(weights[roberta.TOKENS], weights[roberta.OUTPUT])
    if wanted.hash != stored.hash:
        _renumber(weights, stored, wanted)
    config = RobertaConfig(
        vocab_size=len(wanted),
        hidden_size=shape["encoder_embed_dim"],
        num_hidden_layers=shape["encoder_layers"],
        num_attention_heads=shape["encoder_attention_heads"],
        intermediate_size=shape["encoder_ffn_embed_dim"],
        max_position_embeddings=len(weights[roberta.POSITIONS]),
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
            raise NbmlmError(
                f"{checkpoint.path} has {class_count} classes, and the data has {len(classes)}. Check --data."
            )
        pretrained.set_classes(config, classes or [str(index) for index in range(class_count)])
    model = pretrained.new_model(config, classifier=head is not None)
    model.load_state_dict(roberta.to_transformers(weights, shape["encoder_layers"], head))
    return model


def _only_head(checkpoint: Checkpoint, weights: roberta.Weights) -> str | None:
    """Return the name of the classification head, if there is one. Refuse heads that Transformers cannot hold."""
    heads = roberta.classification_heads(weights)
    if not heads:
        return None
    uses_tanh = checkpoint.model_options.get("pooler_activation_fn", "tanh") == "tanh"
    if len(heads) > 1 or not uses_tanh:
        raise NbmlmError(
            f"{checkpoint.path} has several classification heads, or one that does not use tanh, so Transformers has "
            "no model for it. Use it through fairseq."
        )
    return heads[0]


def _renumber(weights: dict[str, torch.Tensor], stored: Vocabulary, wanted: Vocabulary) -> None:
    """Reorder the tables in ``weights`` from the stored ids to the wanted ones."""
    stored_ids = renumbering(wanted, stored)  # a token that the checkpoint lacks gets the id of <unk>
    for name in roberta.WITH_A_ROW_PER_TOKEN:
        weights[name] = weights[name][stored_ids]
    is_lacking = (stored_ids == stored.specials.unk) & ~wanted.is_special
    weights[roberta.OUTPUT_BIAS][np.flatnonzero(is_lacking)] = _NEVER_PREDICTED
    # Both libraries number positions from the padding id, so this table shifts if that id changes.
    from_padding_on = weights[roberta.POSITIONS][stored.specials.pad :]
    weights[roberta.POSITIONS] = torch.nn.functional.pad(from_padding_on, (0, 0, wanted.specials.pad, 0))
