"""Checks that a transformer can start from its checkpoint, before fairseq fails to load it."""

from __future__ import annotations

import logging
from argparse import Namespace
from typing import Any

from fairseq.models.roberta.model import base_architecture
from omegaconf import OmegaConf

from nbmlm_fairseq.checkpoints.checkpoint import Checkpoint
from nbmlm_fairseq.encoders import roberta
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)


def check_start(start: Checkpoint, model_config: Any, resumed: bool, pad: int, classifier: bool) -> None:
    """Also gives RoBERTa the checkpoint's shape, wherever the user left ``roberta_base``'s."""
    is_hf = bool(start.notes and start.notes.encoder_config)
    if is_hf != (model_config._name == "hf_encoder"):
        raise NbmlmError(
            f"{start.path} is not a checkpoint of {model_config._name}. "
            f"Use --arch {'hf_encoder' if is_hf else 'roberta_base'}, or another checkpoint or --save-dir."
        )
    if is_hf and start.notes and start.notes.classifier_window and not classifier:
        raise NbmlmError(
            f"{start.path} is a classifier, with no head to predict tokens. Start from the model before it."
        )
    if (
        resumed
        and classifier
        and start.state.get("last_optimizer_state")
        and not (start.notes and start.notes.classifier_window)
    ):
        raise NbmlmError(
            f"{start.path} is of another task. Start from it with --finetune-from-model and a new --save-dir."
        )
    weights = roberta.current_names(start.weights)
    if roberta.TOKENS not in weights or getattr(model_config, "encoder_layers_to_keep", None):
        return
    has_copies = any(name.endswith(roberta.UNUSED_COPIES) for name in weights)
    if resumed and has_copies and start.state.get("last_optimizer_state"):
        raise NbmlmError(
            f"The optimiser in {start.path} is of stock fairseq's model. Start from its weights with "
            "--finetune-from-model and a new --save-dir."
        )
    base = Namespace()
    base_architecture(base)
    if OmegaConf.is_config(model_config):
        OmegaConf.set_struct(model_config, False)
    for name, value in roberta.shape(weights, start.model_options, pad).items():
        given = getattr(model_config, name, None)
        is_window = classifier and name == "max_positions"  # the task's flag of that name reaches the model too
        if given not in (None, value, getattr(base, name, None)) and not is_window:
            flag = "--" + name.replace("_", "-")
            raise NbmlmError(f"{start.path} has {flag} {value}, not {given}. Leave it out, with --arch roberta_base.")
        if given != value:
            log.info("Taking %s = %d from %s", name, value, start.path)
            setattr(model_config, name, value)
    if start.model_options.get("untie_weights_roberta"):
        model_config.untie_weights_roberta = True
