"""Chooses the masked model by the language of the texts, and its template by the labels."""

from __future__ import annotations

import logging
from pathlib import Path

import numpy as np

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.evaluation.kinds import document_losses
from nbmlm_fairseq.parts.base import FitContext
from nbmlm_fairseq.parts.frozen.kinds import MASKED_MODEL
from nbmlm_fairseq.parts.frozen.language import is_english
from nbmlm_fairseq.parts.frozen.reading import Reading
from nbmlm_fairseq.parts.frozen.width import cross_validated_logits, rows_to_compare_on
from nbmlm_fairseq.tokens.templates import BUILT_IN, Template

log = logging.getLogger(__name__)

ENGLISH_MODEL = "FacebookAI/roberta-base"
MULTILINGUAL_MODEL = "FacebookAI/xlm-roberta-base"
_STANDARD_ERRORS = 1.0  # by which a later template must beat the first, as few labels often favour one by chance


def open_masked_model(context: FitContext) -> Reading:
    settings = context.settings
    name = settings.encoder or (ENGLISH_MODEL if is_english(context.examples.labelled.texts) else MULTILINGUAL_MODEL)
    location = str(name)
    try:
        if location.endswith(".pt") or Path(location).is_file():
            from nbmlm_fairseq.checkpoints.convert import as_transformers  # imports torch

            location = as_transformers(location, context.stages.folder / "encoder")
            return Reading.of_a_stage(location, MASKED_MODEL, settings, name=Path(name).name)
        return Reading.open(location, settings, MASKED_MODEL)
    except ImportError as error:
        raise NbmlmError(f"The method cloze needs the package {error.name}. Install it.") from None


def with_best_template(context: FitContext, reading: Reading) -> Reading:
    """Return the reading with the user's template, or with the built-in one that cross-validates best."""
    if context.settings.template is not None:
        return reading.with_template(Template(context.settings.template))
    examples = context.examples
    rows = rows_to_compare_on(context, reading, np.arange(len(examples.labels)))
    readings = [reading.with_template(Template(words)) for words in BUILT_IN]
    best = 0
    if len(rows):
        logits = [cross_validated_logits(examples, own, rows) for own in readings]
        losses = np.array([document_losses(examples.kind, own, examples.labels[rows]) for own in logits])
        gains = losses[0] - losses
        best = int(np.argmax(gains.mean(axis=1) - _STANDARD_ERRORS * gains.std(axis=1) / np.sqrt(len(rows))))
    log.info("The masked model will fill the blank of %r", BUILT_IN[best])
    return readings[best]
