"""Loading and configuring models from Transformers."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

from nbmlm_fairseq.encoders.families import FAMILIES
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.hub import from_pretrained

log = logging.getLogger(__name__)

_MISSING_WEIGHTS_SHOWN = 8


def load_config(name: str) -> Any:
    """Return the config of a model on the hub or in a folder. A type that we cannot train is refused."""
    config = from_pretrained("AutoConfig", name, "model")
    check_family(config, name)
    return config


def check_family(config: Any, name: str) -> None:
    if config.model_type not in FAMILIES:
        raise NbmlmError(f"{name} is a {config.model_type} model. Choose one of the types {', '.join(FAMILIES)}.")


def config_from_dict(fields: dict[str, Any]) -> Any:
    """Return the config that a checkpoint's notes hold as plain data."""
    import transformers

    return transformers.CONFIG_MAPPING[fields["model_type"]].from_dict(dict(fields))


def set_dropout(config: Any, dropout: float | None, attention_dropout: float | None) -> None:
    """Set the two rates under the family's own keys. None keeps the model's rate."""
    family = FAMILIES[config.model_type]
    if dropout is not None:
        setattr(config, family.dropout_key, dropout)
    if attention_dropout is not None:
        setattr(config, family.attention_dropout_key, attention_dropout)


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
    """Return the most tokens that the model takes in one sample."""
    return config.max_position_embeddings - FAMILIES[config.model_type].first_position(config)
