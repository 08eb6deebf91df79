"""Checks that a transformer can start from its checkpoint, before fairseq fails to load it with a traceback."""

from __future__ import annotations

import logging
from argparse import Namespace
from typing import Any

from fairseq.models.roberta.model import base_architecture
from omegaconf import OmegaConf

from nbmlm_fairseq.checkpoints.checkpoint import Checkpoint
from nbmlm_fairseq.compat.configs import registered_name, set_registered_name
from nbmlm_fairseq.datadir.manifest import SUBWORDS
from nbmlm_fairseq.encoders import roberta
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.models.hf_encoder import HF_ENCODER
from nbmlm_fairseq.tasks.run.starting import Start
from nbmlm_fairseq.tokens.vocabulary import Vocabulary

log = logging.getLogger(__name__)


def choose_architecture(model_config: Any, start: Start | None) -> None:
    """Under a shipped config, let the starting weights choose the architecture.

    Those configs name ``roberta_base``, and can be told from others because they also list ``hf_model``.
    """
    if not OmegaConf.is_config(model_config) or "hf_model" not in model_config:
        return
    notes = start.checkpoint.notes if start else None
    starts_from_hf_encoder = notes is not None and notes.features == SUBWORDS and notes.encoder_config
    if starts_from_hf_encoder or model_config.hf_model:
        set_registered_name(model_config, HF_ENCODER)


def check_start_without_checkpoint(model_config: Any, require_pretrained: bool) -> None:
    if registered_name(model_config) == HF_ENCODER:  # it loads its own pretrained weights
        return
    if require_pretrained:
        raise NbmlmError(
            "No pretrained weights were given. Set checkpoint.finetune_from_model (see `nbmlm convert`), or "
            "model.hf_model=NAME, or task.require_pretrained=false to start from random weights."
        )
    log.warning("Training from random weights. To start from pretrained ones, give --finetune-from-model")


def check_start(start: Start, model_config: Any, vocabulary: Vocabulary, trains_classifier: bool) -> None:
    """Refuse a checkpoint that does not suit this run, and give RoBERTa the checkpoint's shape."""
    checkpoint = start.checkpoint
    notes = checkpoint.notes
    holds_hf_encoder = bool(notes and notes.encoder_config)
    holds_classifier = bool(notes and notes.classifier_window)
    restores_optimizer = start.loads_optimizer and bool(checkpoint.state.get("last_optimizer_state"))
    architecture = registered_name(model_config)

    checkpoint.check_dictionary(vocabulary)
    if holds_hf_encoder != (architecture == HF_ENCODER):
        fitting = HF_ENCODER if holds_hf_encoder else "roberta_base"
        raise NbmlmError(
            f"{checkpoint.path} is not a checkpoint of {architecture}. "
            f"Use --arch {fitting}, or another checkpoint or --save-dir."
        )
    if holds_hf_encoder and holds_classifier and not trains_classifier:
        raise NbmlmError(
            f"{checkpoint.path} is a classifier, with no head to predict tokens. "
            "Start from the model that it was fine-tuned from."
        )
    if restores_optimizer and trains_classifier and not holds_classifier:
        raise NbmlmError(
            f"{checkpoint.path} comes from another task. Start from it with --finetune-from-model and a new --save-dir."
        )

    weights = roberta.current_names(checkpoint.weights)
    is_roberta = roberta.TOKENS in weights
    prunes_layers = bool(getattr(model_config, "encoder_layers_to_keep", None))  # then the shapes are meant to differ
    if not is_roberta or prunes_layers:
        return
    if restores_optimizer and any(name.endswith(roberta.UNUSED_COPIES) for name in weights):
        raise NbmlmError(
            f"The optimiser in {checkpoint.path} belongs to stock fairseq's model, which has extra parameters. "
            "Start from its weights with --finetune-from-model and a new --save-dir."
        )
    shape = roberta.shape_options(weights, checkpoint.model_options, vocabulary.specials.pad)
    _take_shape(model_config, shape, checkpoint, trains_classifier)


def _take_shape(model_config: Any, shape: dict[str, int], checkpoint: Checkpoint, trains_classifier: bool) -> None:
    """Set the model's options to the checkpoint's, unless the user chose other values than ``roberta_base`` has."""
    defaults = Namespace()
    base_architecture(defaults)
    if OmegaConf.is_config(model_config):
        OmegaConf.set_struct(model_config, False)
    for name, value in shape.items():
        given = getattr(model_config, name, None)
        if given == value:
            continue
        was_chosen = given not in (None, getattr(defaults, name, None))
        # nb_classify's --max-positions is the task's window, but fairseq hands it to the model as well.
        is_task_window = trains_classifier and name == "max_positions"
        if was_chosen and not is_task_window:
            flag = "--" + name.replace("_", "-")
            raise NbmlmError(
                f"{checkpoint.path} has {flag} {value}, not {given}. Leave that flag out, and use --arch roberta_base."
            )
        log.info("Taking %s = %d from %s", name, value, checkpoint.path)
        setattr(model_config, name, value)
    if checkpoint.model_options.get("untie_weights_roberta"):
        model_config.untie_weights_roberta = True
