"""The part ``sentence``: logistic regression over the features of a pretrained encoder, which auto may fine-tune."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import partial

from nbmlm_fairseq.classifier.sentence import Sentences
from nbmlm_fairseq.encoders.running import has_gpu
from nbmlm_fairseq.errors import NbmlmError, worded
from nbmlm_fairseq.parts.base import FitContext, PartPlan
from nbmlm_fairseq.parts.frozen.finetuning import Trainee, longest_finetuning, obstacle_to_finetuning
from nbmlm_fairseq.parts.frozen.language import is_english
from nbmlm_fairseq.parts.frozen.part import BUDGET_SHARE, READING_SHARE, FrozenPart, Reader, seconds_to_read
from nbmlm_fairseq.parts.frozen.reading import Reading
from nbmlm_fairseq.parts.settings import WITH_ENCODER, WITHOUT_ENCODER, FitSettings

log = logging.getLogger(__name__)

ENGLISH_ENCODER = "intfloat/e5-small-v2"
LARGE_ENGLISH_ENCODER = "intfloat/e5-base-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_RATE = 1e-4  # for fine-tuning


def plan(context: FitContext) -> PartPlan:
    if "sentence" in context.readings:
        reading, reason = context.readings["sentence"], "as it has read the texts already"
    else:
        reading, reason = open_encoder(context.examples.labelled.texts, context.settings)
    seconds = seconds_to_read(context, reading)
    obstacle = obstacle_to_finetuning(context, reading) if context.settings.is_auto else "as only auto fine-tunes it"
    outlook = f"The encoder stays frozen, {obstacle}" if obstacle else "It fine-tunes the encoder, if time is left"
    return PartPlan(
        partial(build, reading=reading, finetunes=not obstacle),
        purpose=f"{reading.name} for meaning, {reason}. {outlook}",
        seconds=seconds if obstacle else seconds + longest_finetuning(seconds),
        budget_share=BUDGET_SHARE,
        enough_seconds=seconds / READING_SHARE,
    )


def build(context: FitContext, reading: Reading, finetunes: bool) -> SentencePart:
    part = SentencePart(context, Reader.in_time(context, reading), finetunes)
    part.facts |= reading.facts
    return part


class SentencePart(FrozenPart):
    fitted = Sentences

    def trainee(self) -> Trainee:
        frozen_method = worded(f"--method {WITH_ENCODER}", f"method={WITH_ENCODER!r}")
        return Trainee(self.name, _RATE, {"model.pooling": "own"}, way_out=f"pass {frozen_method}")


def open_encoder(texts: Sequence[str], settings: FitSettings) -> tuple[Reading, str]:
    """Return the encoder, and the reason for which it is this one."""
    if settings.sentence_encoder:
        name, reason = str(settings.sentence_encoder), "as you asked"
    elif is_english(texts):
        if settings.is_auto and has_gpu() and (large := _any_large_encoder(settings)):
            return large, "as the texts are in English and there is a GPU"
        name, reason = ENGLISH_ENCODER, "as the texts are in English"
    else:
        name, reason = MULTILINGUAL_ENCODER, "as the texts are not all in English"
    without = worded(f"--method {WITHOUT_ENCODER}", f"method={WITHOUT_ENCODER!r}")
    alternative = f"To do without an encoder, which is less accurate on most sets, pass {without}."
    try:
        return Reading.open(name, settings), reason
    except ImportError as error:
        raise NbmlmError(f"A sentence encoder needs the package {error.name}. Install it. {alternative}") from None
    except NbmlmError as error:
        raise NbmlmError(f"{error} {alternative}") from None


def _any_large_encoder(settings: FitSettings) -> Reading | None:
    """A cluster's node may have no network, and only the usual encoder in its cache."""
    try:
        return Reading.open(LARGE_ENGLISH_ENCODER, settings)
    except (NbmlmError, ImportError) as error:
        log.warning("auto keeps to its small encoder. %s", error)
        return None
