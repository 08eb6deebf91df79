"""``--task nb_classify``: stock ``sentence_prediction`` on our data directory, for both architectures."""

import logging
from argparse import ArgumentParser
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from fairseq.dataclass import ChoiceEnum
from fairseq.tasks import register_task
from fairseq.tasks.sentence_prediction import SentencePredictionConfig, SentencePredictionTask

from nbmlm_fairseq.bridge.datasets import LabelledDataset
from nbmlm_fairseq.bridge.encoder_task import EncoderTask
from nbmlm_fairseq.corpus.labels import balancing_weights
from nbmlm_fairseq.criterions.nb_classify import ClassifyCriterion
from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.datadir.manifest import SUBWORDS
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tasks.options import EncoderOptions

log = logging.getLogger(__name__)


@dataclass
class NbClassifyConfig(EncoderOptions, SentencePredictionConfig):
    class_weights: ChoiceEnum(["none", "balanced"]) = field(  # type: ignore[valid-type]
        default="none", metadata={"help": "balanced makes every class weigh the same in the loss"}
    )
    # The stock task takes these from its criterion.
    regression_target: bool = field(default=False, metadata={"help": "not supported"})
    classification_head_name: str = field(default="sentence_classification_head", metadata={"help": "in the weights"})


@register_task("nb_classify", dataclass=NbClassifyConfig)
class NbClassifyTask(EncoderTask, SentencePredictionTask):
    cfg: NbClassifyConfig
    head_classes: list[str]

    def __init__(self, cfg: NbClassifyConfig) -> None:
        path = Path(cfg.data)
        data = DataDirectory(path.parent if path.name == "classify" and (path / "input0").is_dir() else path)
        if data.require(SUBWORDS).manifest is None or cfg.regression_target:
            raise NbmlmError(
                "nb_classify needs classes in a directory from `nbmlm preprocess`. Else use sentence_prediction."
            )
        super().__init__(cfg, data)
        assert data.manifest
        self.head_classes = data.manifest.classes
        if cfg.num_classes not in (-1, len(self.head_classes)):
            found = len(self.head_classes)
            raise NbmlmError(f"{path} has {found} classes, not {cfg.num_classes}. Leave out --num-classes.")
        if cfg.max_positions < 3:
            raise NbmlmError(f"--max-positions must be at least 3, not {cfg.max_positions}.")
        self.window = cfg.max_positions
        if self.root is not None and self.root.checkpoint.best_checkpoint_metric in ("accuracy", "macro_f1"):
            self.root.checkpoint.maximize_best_checkpoint_metric = True

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        parser.set_defaults(best_checkpoint_metric="accuracy")

    def fit_to_model(self, model: Any) -> None:
        self.window = min(self.window, model.max_positions(), self.data.window)
        if self.encoder_config is None:
            model.register_classification_head(self.cfg.classification_head_name, num_classes=len(self.head_classes))
            for parameter in model.encoder.lm_head.parameters():  # pytorch_ddp fails on any without a gradient
                parameter.requires_grad = parameter is model.encoder.sentence_encoder.embed_tokens.weight

    def build_criterion(self, cfg: Any) -> ClassifyCriterion:
        balanced = str(self.cfg.class_weights) == "balanced"
        weights = balancing_weights(self.data.labelled("train")[1]) if balanced else np.ones(len(self.head_classes))
        return ClassifyCriterion(self, self.cfg.classification_head_name, weights)

    def make_dataset(self, split: str, epoch: int, combine: bool, quiet: bool = False) -> LabelledDataset:
        items, labels = self.data.labelled(split)
        if not quiet:
            cut = int((items.sizes >= self.window).sum())
            log.info("%s: %s documents, %s cut to %d tokens", split, f"{len(items):,}", f"{cut:,}", self.window)
        return LabelledDataset(items, labels, self.vocabulary.specials, self.window, self.cfg.seed)

    def max_positions(self) -> int:
        return self.window
