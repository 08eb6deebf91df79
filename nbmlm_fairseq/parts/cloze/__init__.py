"""The part ``cloze``: logistic regression over what a masked model makes of a blank beside the text.

With a budget or a GPU, NB-MLM first adapts the model to the texts. With many labels, it is then fine-tuned too.
"""

from __future__ import annotations

import logging
from functools import partial

from nbmlm_fairseq.classifier.sentence import Cloze
from nbmlm_fairseq.encoders.folder import TEMPLATE
from nbmlm_fairseq.parts.base import FitContext, PartPlan
from nbmlm_fairseq.parts.cloze.adapting import adapted, longest_adaptation, obstacle_to_adapting
from nbmlm_fairseq.parts.cloze.choosing import open_masked_model, with_best_template
from nbmlm_fairseq.parts.frozen.finetuning import Trainee, longest_finetuning, obstacle_to_finetuning
from nbmlm_fairseq.parts.frozen.part import BUDGET_SHARE, READING_SHARE, FrozenPart, Reader, seconds_to_read
from nbmlm_fairseq.parts.frozen.reading import Reading

log = logging.getLogger(__name__)

_RATE = 4e-5  # for fine-tuning; at the width of RoBERTa-base, that makes the paper's rate for a short run


def plan(context: FitContext) -> PartPlan:
    reading = context.readings.get("cloze") or with_best_template(context, open_masked_model(context))
    seconds = seconds_to_read(context, reading) / READING_SHARE
    finetunes = not obstacle_to_finetuning(context, reading)
    if finetunes:
        seconds += longest_finetuning(seconds)
    obstacle = obstacle_to_adapting(context, reading)
    if not obstacle:
        seconds += longest_adaptation(context)
    return PartPlan(
        partial(build, reading=reading, obstacle=obstacle, finetunes=finetunes),
        seconds=seconds,
        budget_share=BUDGET_SHARE,
        enough_seconds=seconds,
    )


def build(context: FitContext, reading: Reading, obstacle: str | None, finetunes: bool) -> ClozePart:
    facts = {**reading.facts, "template": reading.encoder.notes[TEMPLATE], "adapted": False}
    if obstacle:
        log.info("The masked model is not adapted, %s", obstacle)
    elif adapted_reading := adapted(context, reading, seconds_to_read(context, reading) / READING_SHARE):
        reading, facts["adapted"] = adapted_reading, True
    part = ClozePart(context, Reader.in_time(context, reading), finetunes)
    part.facts |= facts
    return part


class ClozePart(FrozenPart):
    fitted = Cloze

    def trainee(self) -> Trainee:
        return Trainee(self.name, _RATE, {}, way_out="leave out the budget, and hide any GPU")
