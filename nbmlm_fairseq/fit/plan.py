"""What a fit will do: the parts of ``--method auto``, the sentence encoder, and how the time is divided."""

from __future__ import annotations

import logging
import time
from dataclasses import dataclass, replace

from nbmlm_fairseq.classifiers.examples import Examples
from nbmlm_fairseq.classifiers.language import is_english
from nbmlm_fairseq.classifiers.part import Stages
from nbmlm_fairseq.classifiers.sentence.finetuning import LEAST_LABELS, longest_finetuning
from nbmlm_fairseq.classifiers.sentence.fitting import MOST_UNLABELED, READING_SHARE, UNLABELED_BELOW
from nbmlm_fairseq.classifiers.sentence.reading import Reading
from nbmlm_fairseq.classifiers.settings import WITH_ENCODER, WITHOUT_ENCODER, FitSettings
from nbmlm_fairseq.errors import NbmlmError, worded
from nbmlm_fairseq.progress import duration

log = logging.getLogger(__name__)

ENGLISH_ENCODER = "intfloat/e5-small-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
USUAL_MINUTES = 10  # what auto keeps within, where no budget is given
_MOST_FOR_ENCODER = 0.4  # of a budget; the quick parts may take the rest

# What dv+bon takes on two cores. These serve only for the estimate that is shown.
_QUICK_SECONDS = 3
_QUICK_SECONDS_A_CHARACTER = 1e-5


@dataclass(frozen=True, eq=False)
class Plan:
    """The deadlines are on the clock of ``time.monotonic``."""

    settings: FitSettings  # its method names the parts, and is never auto
    deadline: float | None
    quick_deadline: float | None  # for the parts that come before the sentence encoder
    reading: Reading | None = None  # where there is a sentence encoder
    finetunes: bool = False  # it tries to, if time is left


def make_plan(examples: Examples, settings: FitSettings, stages: Stages, started: float) -> Plan:
    """Return the plan. For auto, also tell the user what it is."""
    minutes = settings.minutes or (USUAL_MINUTES if settings.is_auto else None)
    deadline = None if minutes is None else started + 60 * minutes
    if "sentence" not in settings.parts:
        return Plan(settings, deadline, deadline)

    reading, reason = _open_encoder(examples, settings, stages)
    reading_seconds = _seconds_to_read_all(examples, reading)
    quick_deadline = None
    keeps_its_epochs = settings.epochs and not settings.minutes  # the usual ten minutes yield to what the user asks
    if deadline is not None and not keeps_its_epochs:
        quick_deadline = deadline - min(reading_seconds / READING_SHARE, _MOST_FOR_ENCODER * (deadline - started))
    if not settings.is_auto:
        return Plan(settings, deadline, quick_deadline, reading)

    assert deadline is not None
    obstacle = _obstacle_to_finetuning(examples, settings, stages, reading)
    seconds = _quick_seconds(examples) + reading_seconds + (0 if obstacle else longest_finetuning(reading_seconds))
    seconds = min(seconds, deadline - time.monotonic())
    log.info(
        "auto takes %s: n-grams for wording and jargon, and %s for meaning, %s. %s. That takes about %s",
        WITH_ENCODER,
        reading.encoder.name,
        reason,
        f"The encoder stays frozen, {obstacle}" if obstacle else "It fine-tunes the encoder, if time is left",
        duration(seconds),
    )
    return Plan(replace(settings, method=WITH_ENCODER), deadline, quick_deadline, reading, finetunes=not obstacle)


def _open_encoder(examples: Examples, settings: FitSettings, stages: Stages) -> tuple[Reading, str]:
    """Return the encoder, and the reason for which it is this one."""
    if settings.sentence_encoder:
        name, reason = str(settings.sentence_encoder), "as you asked"
    elif is_english(examples.labelled.texts):
        name, reason = ENGLISH_ENCODER, "as the texts are in English"
    else:
        name, reason = MULTILINGUAL_ENCODER, "as the texts are not all in English"
    without = worded(f"--method {WITHOUT_ENCODER}", f"method={WITHOUT_ENCODER!r}")
    alternative = f"To do without an encoder, which is less accurate on most sets, pass {without}."
    try:
        from nbmlm_fairseq.encoders.sentences import SentenceEncoder  # imports torch

        return Reading(SentenceEncoder(name), stages, settings.threads), reason
    except ImportError as error:
        raise NbmlmError(f"A sentence encoder needs the package {error.name}. Install it. {alternative}") from None
    except NbmlmError as error:
        raise NbmlmError(f"{error} {alternative}") from None


def _seconds_to_read_all(examples: Examples, reading: Reading) -> float:
    seconds = len(examples.labels) * reading.seconds_a_text(examples.labelled.texts)
    pool = examples.texts_without_labels
    if pool and len(examples.labels) < UNLABELED_BELOW:
        seconds += min(len(pool), MOST_UNLABELED) * reading.seconds_a_text(pool)
    return seconds


def _quick_seconds(examples: Examples) -> float:
    characters = sum(map(len, examples.labelled.texts)) + sum(map(len, examples.texts_without_labels))
    return _QUICK_SECONDS + _QUICK_SECONDS_A_CHARACTER * characters


def _obstacle_to_finetuning(examples: Examples, settings: FitSettings, stages: Stages, reading: Reading) -> str | None:
    """Return why the encoder cannot be fine-tuned, as the end of a sentence, or None if it can."""
    from nbmlm_fairseq.encoders.devices import gpu_count  # these import torch
    from nbmlm_fairseq.encoders.families import FAMILIES

    model_type = reading.encoder.model.config.model_type
    if len(examples.labels) < LEAST_LABELS:
        return f"as fine-tuning needs {LEAST_LABELS} labels"
    if not (settings.minutes or gpu_count()):
        return "as fine-tuning on a CPU needs a budget in minutes"
    if model_type not in FAMILIES:
        return f"as a model of the type {model_type} cannot be fine-tuned here"
    if not stages.can_train:
        return "as fine-tuning needs fairseq, which is not installed"
    return None
