"""The part ``nb-mlm``: a transformer that fairseq adapts and fine-tunes, on a schedule that suits this machine."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.classifier.opening import open_transformer
from nbmlm_fairseq.classifier.rows import DocumentRows
from nbmlm_fairseq.classifier.transformer import Transformer
from nbmlm_fairseq.corpus.lessons import FOR_TRAINING
from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.encoders.running import Runner
from nbmlm_fairseq.errors import worded
from nbmlm_fairseq.parts.base import Choice, Features, FitContext, Part, PartPlan
from nbmlm_fairseq.parts.conversion import MOST_COMPARED, documents_to_compare_on, in_both_widths, shows_a_loss
from nbmlm_fairseq.parts.examples import Fold
from nbmlm_fairseq.parts.stages import HydraSettings, Stages, adaptation_settings, schedule_settings
from nbmlm_fairseq.pipeline.commands import best_checkpoint_setting
from nbmlm_fairseq.pipeline.isolation import run_isolated
from nbmlm_fairseq.pipeline.schedule import LEAST_UPDATES, Schedule, Workload, default_temperature
from nbmlm_fairseq.progress import duration
from nbmlm_fairseq.tokens.passages import Passages

log = logging.getLogger(__name__)

DEFAULT_ENCODER = "FacebookAI/roberta-base"  # the paper's, and the one that its settings were chosen for
_ALTERNATIVES = "Consider --minutes, a GPU, --encoder google/bert_uncased_L-2_H-128_A-2, or --method auto"
_PYTHON_ALTERNATIVES = "Consider minutes=, a GPU, encoder='google/bert_uncased_L-2_H-128_A-2', or method='auto'"
_LONG_RUN = 2 * 3600  # seconds


def plan(context: FitContext) -> PartPlan:
    return PartPlan(TransformerPart)


class TransformerPart(Part):
    """It is fine-tuned on the one fold, and is not fitted again on all labels, as dev picked its epoch."""

    joint_c = 0.1  # low, because its features of its own training texts are the most flattering of all

    def __init__(self, context: FitContext) -> None:
        super().__init__(context)
        self.blocks = {"nb-mlm": self._held_out_logits}
        (fold,) = context.folds
        name = str(context.settings.encoder or DEFAULT_ENCODER)
        trained = open_transformer(train_classifier(context.stages, fold, name, context.deadline))
        if trained.classes != context.examples.classes:
            raise RuntimeError("The transformer has other classes than the documents that it was trained on")
        encoder, head = _narrowest_without_loss(context, trained, fold), trained.head
        held = encoder.framing.passages([context.examples.labelled.texts[row] for row in fold.held])
        logits = encoder.run(held.items) @ head.weights + head.bias
        self._fitted = Transformer(encoder, replace(head, neutral=logits.mean(axis=0)))
        self._held_logits = held.pooled(logits, self._fitted.head.neutral)

    def features(self, fold: Fold) -> Features:
        return Features.dense(self._hidden_layer, fold.fit)

    def finish(self, choices: Mapping[str, Choice], joint_weights: np.ndarray | None = None) -> Transformer:
        return replace(self._fitted, scale=choices["nb-mlm"].scale, weights=joint_weights)

    def _held_out_logits(self, fold: Fold) -> Iterator[np.ndarray]:
        yield self._held_logits

    @cached_property
    def _hidden_layer(self) -> DocumentRows:
        ids, texts = self.context.examples.labelled
        return DocumentRows("nb-mlm", ids, self._fitted.embed(texts))


def _narrowest_without_loss(context: FitContext, encoder: Any, fold: Fold) -> Runner:
    """Only the weights are narrowed, so that a GPU and an export to Transformers give the saved model's answers."""
    widths = in_both_widths(encoder, "The fine-tuned transformer", integer_products=False)
    if widths.wide is None:
        return widths.narrow
    examples, head = context.examples, encoder.head
    rows = np.random.default_rng(context.settings.seed).permutation(fold.held)[:MOST_COMPARED]
    samples = encoder.framing.windows([examples.labelled.texts[row] for row in rows]).items
    samples = samples[: documents_to_compare_on(sum(map(len, samples)) / len(samples))]
    narrow_logits, wide_logits = (own.run(samples) @ head.weights + head.bias for own in (widths.narrow, encoder))
    labels = examples.labels[rows[: len(samples)]]
    return widths.wide() if shows_a_loss(examples.kind, labels, narrow_logits, wide_logits) else widths.narrow


def train_classifier(
    stages: Stages, fold: Fold, encoder: str, deadline: float | None = None, as_baseline: bool = False
) -> Path:
    """Preprocess, adapt, fine-tune and export. Return the classifier's Transformers folder.

    The second paper's baseline is not adapted, and learns from a text's first window alone.
    """
    from nbmlm_fairseq.checkpoints.convert import as_transformers, to_transformers  # these import torch
    from nbmlm_fairseq.encoders.prediction import framing_for_training

    encoder = as_transformers(encoder, stages.folder / "encoder")
    cut = Passages.whole if as_baseline else framing_for_training(encoder).cut
    data = stages.preprocess("data", fold, encoder, cut)
    choose = partial(_choose_settings, stages, encoder, DataDirectory(data), deadline, adapt=not as_baseline)
    adaptation, finetuning = stages.kept("schedule", choose)
    start: str | Path = encoder
    if adaptation:
        start = stages.train("adapt", "tapt", data, start, adaptation) / "checkpoint_last.pt"
    kept = "checkpoint_best.pt"
    if stages.examples.dev_is_guessed:  # guesses cannot tell which epoch is best, and agreement with them is no score
        finetuning, kept = {**finetuning, "dataset.disable_validation": True}, "checkpoint_last.pt"
    best = stages.train("finetune", "finetune", data, start, finetuning) / kept
    exported = stages.folder / "classifier"
    if not exported.exists():
        to_transformers(best, exported)
    return exported


def _choose_settings(
    stages: Stages, encoder: str, data: DataDirectory, deadline: float | None, adapt: bool
) -> tuple[HydraSettings | None, HydraSettings]:
    workload = _measure_workload(encoder, data)
    seconds = None
    if deadline is not None:
        seconds = deadline - time.monotonic()
        if len(stages.settings.parts) > 1:  # the joint fit will run the classifier over all labelled texts
            seconds -= (workload.train + workload.dev) * workload.speed.predict
    if adapt and (reason := workload.why_not_to_adapt(seconds)):
        log.warning("Skipping adaptation, as %s", reason)
        adapt = False
    adaptation, finetuning = workload.schedules(seconds) if adapt else (None, workload.finetuning_alone(seconds))
    adapt_seconds = workload.adaptation_seconds(adaptation) if adaptation else 0
    finetune_seconds = workload.finetuning_seconds(finetuning)

    log.info("On %s, with %d documents a batch:", workload.speed.device, workload.speed.batch)
    if adaptation:
        _log_estimate("adapting", adaptation, adapt_seconds)
    _log_estimate("fine-tuning", finetuning, finetune_seconds)
    is_cut = finetuning.updates < workload.finetuning_alone(None).updates
    if is_cut and (finetuning.epochs < 1 or finetuning.updates < LEAST_UPDATES):
        log.warning(
            "The budget affords too little fine-tuning for a good classifier. %s",
            worded(_ALTERNATIVES, _PYTHON_ALTERNATIVES),
        )
    elif finetune_seconds + adapt_seconds > _LONG_RUN:
        log.warning("That is hours on this machine. %s", worded(_ALTERNATIVES, _PYTHON_ALTERNATIVES))

    finetuning_settings = {
        **schedule_settings(finetuning, finetune_seconds),
        **best_checkpoint_setting(stages.settings.tuned_for),
        "task.class_weights": "balanced" if stages.settings.balanced else "none",
    }
    if adaptation is None:
        return None, finetuning_settings
    temperature = default_temperature("nb", "tapt", adaptation.epochs, "test" in stages.examples.adapt_on)
    return adaptation_settings(adaptation, adapt_seconds, temperature, workload.speed.window), finetuning_settings


def _measure_workload(encoder: str, data: DataDirectory) -> Workload:
    from nbmlm_fairseq.encoders.speed import measure_speed  # imports torch

    texts = data.items("train")
    train, _ = data.labelled_for(FOR_TRAINING)
    dev, _ = data.labelled("valid")
    log.info("Timing %s", encoder)
    sizes = np.concatenate([texts.sizes, train.sizes])
    speed = run_isolated(f"Timing {encoder}", partial(measure_speed, encoder, sizes))
    return Workload(speed, len(texts), len(train), len(dev))


def _log_estimate(activity: str, schedule: Schedule, seconds: float) -> None:
    log.info(
        "  %s takes about %s: %d updates, %.2g epochs", activity, duration(seconds), schedule.updates, schedule.epochs
    )
