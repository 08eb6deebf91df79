"""Plans a fit: its folds, the order of its parts, and how they share the time."""

from __future__ import annotations

import logging
import time
from dataclasses import dataclass, replace
from pathlib import Path

from nbmlm_fairseq.corpus.documents import quoted
from nbmlm_fairseq.corpus.labels import class_sizes
from nbmlm_fairseq.parts import PARTS
from nbmlm_fairseq.parts.base import FitContext, Part, PartPlan
from nbmlm_fairseq.parts.examples import Examples, held_rows
from nbmlm_fairseq.parts.settings import FitSettings
from nbmlm_fairseq.parts.stages import Stages
from nbmlm_fairseq.progress import duration

log = logging.getLogger(__name__)

_CLASSES_NAMED = 12  # in one warning


@dataclass(frozen=True, eq=False)
class Plan:
    context: FitContext
    parts: dict[str, PartPlan]  # in the registry's order
    deadlines: dict[str, float]  # by part, on the clock of ``time.monotonic``; there are none without a budget

    @property
    def rounds(self) -> list[list[str]]:
        """The names of the parts that are tuned together: first the quick ones, and then any slow ones."""
        quick = [name for name in self.context.settings.parts if not PARTS[name].is_slow]
        slow = [name for name in self.context.settings.parts if PARTS[name].is_slow]
        return [names for names in (quick, slow) if names]

    def make_features(self, names: list[str]) -> dict[str, Part]:
        """Build those parts in the registry's order, and return them in the given one."""
        built: dict[str, Part] = {}
        for name, part in self.parts.items():
            if name in names:
                built[name] = part.build(replace(self.context, deadline=self.deadlines.get(name), built=dict(built)))
        return {name: built[name] for name in names}


def context_of(examples: Examples, settings: FitSettings, folder: Path) -> FitContext:
    folds = examples.folds(settings.seed, any(entry.needs_dev_split for entry in settings.entries))
    weights = examples.balanced_weights() if settings.balanced else examples.given_weights()
    readings = {"sentence": examples.reading} if examples.reading else {}
    return FitContext(examples, folds, weights, settings, Stages(folder, examples, settings), readings=readings)


def tell_of_tuning(context: FitContext) -> None:
    log.info("Tuning on %s, with %s documents", tuned_on(context), f"{len(held_rows(context.folds)):,}")
    if not context.examples.dev_is_guessed:
        _warn_of_small_classes(context)


def tuned_on(context: FitContext) -> str:
    """Return the folds in words."""
    examples, folds = context.examples, context.folds
    if examples.dev_is_guessed:
        return "held-out guesses"
    words = f"{len(folds)}-fold cross-validation" if len(folds) > 1 else "the dev split"
    if examples.holds_out_copies(folds[0]):
        words += " over copies of the training texts, as no class has two distinct ones"
    return words


def make_plan(context: FitContext, started: float) -> Plan:
    """Return the plan, and tell the user what auto makes of it. A budget counts from ``started``."""
    settings = context.settings
    parts = {name: entry.plan(context) for name, entry in PARTS.items() if name in settings.parts}

    deadlines = {}
    if settings.seconds is not None:
        left = settings.seconds
        for name, part in reversed(parts.items()):  # each must be done before the later ones need their share
            deadlines[name] = started + left
            left -= min(part.budget_share * left, part.enough_seconds)
    if settings.is_auto:
        purposes = ", and ".join(part.purpose for part in parts.values() if part.purpose)
        seconds = min(sum(part.seconds for part in parts.values()), max(deadlines.values()) - time.monotonic())
        log.info("auto takes %s: %s. That takes about %s", "+".join(settings.parts), purposes, duration(seconds))
    return Plan(context, parts, deadlines)


def _warn_of_small_classes(context: FitContext) -> None:
    examples, folds = context.examples, context.folds
    train_sizes = class_sizes(examples.labels[: len(examples.labels) - examples.given_dev], len(examples.classes))
    held_sizes = class_sizes(examples.labels[held_rows(folds)], len(examples.classes))
    single, not_held = [], []
    for label, name in enumerate(examples.classes):
        if train_sizes[label] == 1:
            single.append(quoted(name))
        elif not held_sizes[label]:
            not_held.append(quoted(name))
    if single:
        log.warning(
            "There is only one example of %s. A single example cannot be held out, so such a class is hardly learned "
            "and is missing from the dev scores",
            _classes_in_words(single),
        )
    if not_held:
        log.warning("The dev scores say nothing of %s: no such document was held out", _classes_in_words(not_held))


def _classes_in_words(names: list[str]) -> str:
    if len(names) == 1:
        return f"the class {names[0]}"
    listed = ", ".join(names[:_CLASSES_NAMED])
    if len(names) > _CLASSES_NAMED:
        listed += f" and {len(names) - _CLASSES_NAMED:,} more"
    return f"each of the classes {listed}"
