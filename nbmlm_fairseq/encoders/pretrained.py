"""Loading and configuring models from Transformers."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

from nbmlm_fairseq.encoders.families import FAMILIES
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.hub import from_pretrained

log = logging.getLogger(__name__)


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


def set_classes(config: Any, classes: Sequence[str]) -> None:
    config.id2label, config.label2id = dict(enumerate(classes)), {name: i for i, name in enumerate(classes)}
    config.problem_type = "single_label_classification"


def _auto_class(classifier: bool) -> str:
    return "AutoModelForSequenceClassification" if classifier else "AutoModelForMaskedLM"


def load_model(name: str, config: Any, classifier: bool = False) -> Any:
    options = {"config": config, "output_loading_info": True, "ignore_mismatched_sizes": classifier}
    model, report = from_pretrained(_auto_class(classifier), name, "model", **options)
    if missing := sorted(key for key in report["missing_keys"] if not (classifier and is_head(model, key))):
        log.warning("%s has no weights for %s; they start at random", name, ", ".join(missing[:8]))
    return model.float()


def new_model(config: Any, classifier: bool = False) -> Any:
    """With random weights, for a checkpoint to fill."""
    import transformers

    return getattr(transformers, _auto_class(classifier)).from_config(config).float()


def is_head(model: Any, name: str) -> bool:
    """Whether a weight belongs to one task, so that a model for another task lacks it."""
    return not name.startswith(f"{model.base_model_prefix}.") or ".pooler." in name


def max_positions(config: Any) -> int:
    return config.max_position_embeddings - FAMILIES[config.model_type].first_position(config)
