"""Loading and configuring models from Transformers."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.hub import from_pretrained
from nbmlm_fairseq.tokens.windows import WINDOW

log = logging.getLogger(__name__)

_MISSING_WEIGHTS_SHOWN = 8
# The keys under which Transformers' configs hold the two rates.
_HIDDEN_DROPOUT_KEYS = ("hidden_dropout_prob", "hidden_dropout", "mlp_dropout", "dropout")
_ATTENTION_DROPOUT_KEYS = ("attention_probs_dropout_prob", "attention_dropout")


def load_config(name: str) -> Any:
    """Return the config of a model on the hub or in a folder. A type that we cannot train is refused."""
    config = from_pretrained("AutoConfig", name, "model")
    check_type(config, name)
    return config


def check_type(config: Any, name: str) -> None:
    if flaw := flaw_of_type(config):
        raise NbmlmError(
            f"{name} is of the type {config.model_type}, which {flaw}. Choose a masked language model, such as a "
            "BERT, RoBERTa or DeBERTa."
        )


def flaw_of_type(config: Any) -> str | None:
    """Return why models of this type cannot be trained, as the end of a sentence, or None if they can."""
    import transformers

    if getattr(config, "is_encoder_decoder", False):
        return "is an encoder with a decoder"
    if type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING:
        return "does not predict masked tokens"
    if not hasattr(config, "hidden_size"):
        return "is not an encoder of text alone"
    return None


def check_has_classifier(config: Any) -> None:
    import transformers

    if type(config) not in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
        raise NbmlmError(f"Transformers has no classifier of the type {config.model_type}. Choose another model.")


def config_from_dict(fields: dict[str, Any]) -> Any:
    """Return the config that a checkpoint's notes hold as plain data."""
    import transformers

    return transformers.CONFIG_MAPPING[fields["model_type"]].from_dict(dict(fields))


def set_dropout(config: Any, dropout: float | None, attention_dropout: float | None) -> None:
    """Set the two rates under the model's own keys. None keeps the model's rate."""
    _set_rate(config, _HIDDEN_DROPOUT_KEYS, dropout, "--dropout")
    _set_rate(config, _ATTENTION_DROPOUT_KEYS, attention_dropout, "--attention-dropout")


def _set_rate(config: Any, keys: Sequence[str], rate: float | None, flag: str) -> None:
    if rate is None:
        return
    own_keys = [key for key in keys if hasattr(config, key)]
    if rate and not own_keys:
        raise NbmlmError(f"A model of the type {config.model_type} has no rate for {flag} to set. Leave it out.")
    for key in own_keys:
        setattr(config, key, rate)


def set_classes(config: Any, classes: Sequence[str]) -> None:
    config.id2label = dict(enumerate(classes))
    config.label2id = {name: index for index, name in enumerate(classes)}
    config.problem_type = "single_label_classification"


def set_thresholds(config: Any, thresholds: Sequence[float]) -> None:
    """Mark a classifier as one that gives a text several labels. Transformers' pipeline then takes sigmoids."""
    config.problem_type = "multi_label_classification"
    config.nbmlm_thresholds = list(thresholds)


def _auto_class(classifier: bool) -> str:
    return "AutoModelForSequenceClassification" if classifier else "AutoModelForMaskedLM"


def load_model(name: str, config: Any, classifier: bool = False) -> Any:
    """Load pretrained weights in float32. Only a head may be missing."""
    model, missing = load_what_there_is(name, config, classifier)
    if of_body := [key for key in missing if not is_head(model, key)]:
        raise NbmlmError(f"{name} has no weights for {of_body[0]}. Copy the whole model again.")
    if missing and not classifier:  # a classifier's head is expected to be new
        shown = ", ".join(missing[:_MISSING_WEIGHTS_SHOWN])
        log.warning("%s has no weights for %s, so those start at random", name, shown)
    return model


def load_what_there_is(name: str, config: Any, classifier: bool = False) -> tuple[Any, list[str]]:
    """Return the model in float32, and the names of the weights that were missing and so start at random."""
    options = {"config": config, "output_loading_info": True, "ignore_mismatched_sizes": classifier}
    model, report = from_pretrained(_auto_class(classifier), name, "model", **options)
    return model.float(), sorted(report["missing_keys"])


def fetch(name: str) -> None:
    """Bring all that training needs of a hub model into the cache. Transformers knows which files those are."""
    from_pretrained("AutoTokenizer", name, "tokenizer")
    from_pretrained(_auto_class(classifier=False), name, "model")


def new_model(config: Any, classifier: bool = False) -> Any:
    """Return a model with random weights, for a checkpoint to fill."""
    import transformers

    return getattr(transformers, _auto_class(classifier)).from_config(config).float()


def is_head(model: Any, name: str) -> bool:
    """Return whether a weight belongs to one task, so that a model for another task lacks it."""
    return not name.startswith(f"{model.base_model_prefix}.") or ".pooler." in name


def max_positions(config: Any) -> int:
    """Return the most tokens that a model with this config takes in one sample."""
    with torch.device("meta"):  # only its modules are wanted, and no weights
        return positions_of(new_model(deepcopy(config)).base_model)


def positions_of(base_model: Any) -> int:
    """Return the most tokens that the model takes. RoBERTa, MPNet and others number theirs from past the padding."""
    table = getattr(getattr(base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    first_position = 0 if padding is None else padding + 1
    return getattr(base_model.config, "max_position_embeddings", WINDOW) - first_position
