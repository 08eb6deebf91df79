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

from nbmlm_fairseq.corpus.labels import balancing_weights
from nbmlm_fairseq.corpus.lessons import FOR_TRAINING
from nbmlm_fairseq.criterions.losses import TALLY, ClassifyCriterion, MultiLabelCriterion
from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.datadir.manifest import SUBWORDS
from nbmlm_fairseq.encoders.blanks import BlankClassifier
from nbmlm_fairseq.encoders.folder import MASK, TEMPLATE
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.models.hf_encoder import HfEncoder
from nbmlm_fairseq.tasks.run.starting import Inputs, digest_of_data
from nbmlm_fairseq.tasks.transformer.base import DevThresholds, EncoderTask
from nbmlm_fairseq.tasks.transformer.datasets import LabelledDataset
from nbmlm_fairseq.tasks.transformer.setup import EncoderOptions
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.templates import Template
from nbmlm_fairseq.tokens.windows import END_TOKENS

log = logging.getLogger(__name__)

_SHORTEST_WINDOW = 3  # one token between <s> and </s>
_NOT_GIVEN = -1  # fairseq's default for --num-classes


@dataclass
class NbClassifyConfig(EncoderOptions, SentencePredictionConfig):
    class_weights: ChoiceEnum(["none", "balanced"]) = field(  # type: ignore[valid-type]
        default="none", metadata={"help": "with balanced, every class weighs the same in the loss, whatever its size"}
    )
    ignore_teacher: bool = field(
        default=False, metadata={"help": "train on the true labels alone, even if the directory has a teacher's"}
    )
    # The stock task takes these two from the config of its criterion, which we do not use.
    regression_target: bool = field(
        default=False, metadata={"help": "not supported: for regression, use --task sentence_prediction"}
    )
    classification_head_name: str = field(
        default="sentence_classification_head", metadata={"help": "the name of RoBERTa's new head in the checkpoint"}
    )


@register_task("nb_classify", dataclass=NbClassifyConfig)
class NbClassifyTask(EncoderTask, SentencePredictionTask):
    cfg: NbClassifyConfig
    head_classes: list[str]

    def __init__(self, cfg: NbClassifyConfig) -> None:
        super().__init__(cfg)
        if self.data.manifest is None or cfg.regression_target:
            raise NbmlmError(
                "nb_classify needs classes, in a directory from `nbmlm preprocess`. For any other directory, or for "
                "regression, use --task sentence_prediction."
            )
        self.head_classes = self.data.manifest.classes
        class_count = len(self.head_classes)
        if cfg.num_classes not in (_NOT_GIVEN, class_count):
            raise NbmlmError(f"{cfg.data} has {class_count} classes, not {cfg.num_classes}. Leave out --num-classes.")
        if cfg.max_positions < _SHORTEST_WINDOW:
            raise NbmlmError(f"--max-positions must be at least {_SHORTEST_WINDOW}, not {cfg.max_positions}.")
        self.window = cfg.max_positions
        # What each text stands between: a sentence encoder's prompt, or the two sides of a template.
        self.before: list[int] = []
        self.after: list[int] = []
        if self.data.manifest.multi_label:
            if str(cfg.class_weights) == "balanced":
                raise NbmlmError(f"{cfg.data} has several labels on a text, so leave out --class-weights.")
            self.thresholds = DevThresholds(class_count)
        if self.whole_config is not None:
            options = self.whole_config.checkpoint
            if options.best_checkpoint_metric in ("accuracy", "macro_f1"):
                options.maximize_best_checkpoint_metric = True

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        parser.set_defaults(best_checkpoint_metric="accuracy")

    def open_data(self) -> DataDirectory:
        """Open DIR, also if the user named DIR/classify, as the stock task requires."""
        path = Path(self.cfg.data)
        if path.name == "classify" and (path / "input0").is_dir():
            path = path.parent
        return DataDirectory(path).require(SUBWORDS)

    def read_inputs(self, split: str) -> Inputs:
        items, labels = self._labelled(split)
        return Inputs(self.data.path, digest_of_data([items], labels))

    def facts_for_model_card(self) -> dict[str, Any]:
        assert self.data.manifest
        documents = self.data.manifest.counts["documents"]
        facts = {"train": documents["train"], "dev": documents["valid"]}
        if FOR_TRAINING in self.data.manifest.teacher_uses and not self.cfg.ignore_teacher:
            facts["taught"] = self.data.manifest.counts["taught"]
        return {"finetuning": facts}

    def _labelled(self, split: str) -> tuple[Ragged, np.ndarray]:
        if split == "train" and not self.cfg.ignore_teacher:
            return self.data.labelled_for(FOR_TRAINING)
        if self.data.manifest and self.data.manifest.counts["documents"].get(split) == 0:
            raise NbmlmError(
                f"{self.cfg.data} has no {split} documents. Preprocess with a --{split} that is not in --train, "
                "or pass --disable-validation."
            )
        return self.data.labelled(split)

    def fit_to_model(self, model: Any) -> None:
        self.window = min(self.window, model.max_positions(), self.data.window)
        if isinstance(model, HfEncoder):  # it was built with its head
            self.before = model.prompt_ids
            if isinstance(model.model, BlankClassifier):
                self._read_at_the_blanks(model.model)
            return
        model.register_classification_head(self.cfg.classification_head_name, num_classes=len(self.head_classes))
        # The head that predicts tokens gets no gradient now, and pytorch_ddp fails on such parameters unless they are
        # frozen. Its projection may be the table of embeddings, which must go on training.
        embeddings = model.encoder.sentence_encoder.embed_tokens.weight
        for parameter in model.encoder.lm_head.parameters():
            parameter.requires_grad = parameter is embeddings

    def _read_at_the_blanks(self, classifier: BlankClassifier) -> None:
        template = Template(getattr(classifier.config, TEMPLATE))
        mask = getattr(classifier.config, MASK)
        self.before, self.after = template.ids(lambda words: self.data.token_ids([words])[0], mask, self.window)
        self._passes.classifier_reads = classifier.blanks.among

    def build_criterion(self, cfg: Any) -> ClassifyCriterion | MultiLabelCriterion:
        if self.data.manifest and self.data.manifest.multi_label:
            return MultiLabelCriterion(self, self.cfg.classification_head_name)
        if str(self.cfg.class_weights) == "balanced":
            _, labels = self._labelled("train")
            class_weights = balancing_weights(labels)
        else:
            class_weights = np.ones(len(self.head_classes))
        return ClassifyCriterion(self, self.cfg.classification_head_name, class_weights)

    def get_batch_iterator(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        """fairseq calls this as it turns to a split, which is how the thresholds learn whether that is dev."""
        if self.thresholds:
            self.thresholds.begin_split(is_dev=dataset is self.datasets.get("valid"))
        return super().get_batch_iterator(dataset, *args, **kwargs)

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        super().reduce_metrics(logging_outputs, criterion)
        if self.thresholds and TALLY in logging_outputs[0]:
            self.thresholds.add_and_log(np.sum([output[TALLY].cpu().numpy() for output in logging_outputs], axis=0))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        notes = self.starting_notes
        if self.thresholds and notes and notes.thresholds and notes.classes == self.head_classes:
            self.thresholds.values = np.array(notes.thresholds)

    def make_dataset(self, split: str, epoch: int, combine: bool, quiet: bool = False) -> LabelledDataset:
        items, labels = self._labelled(split)
        room = self.window - END_TOKENS - len(self.before) - len(self.after)
        if not quiet:
            cut = int((items.sizes - 1 > room).sum())  # an item ends with </s>
            log.info("%s: %s documents, %s cut to %d tokens", split, f"{len(items):,}", f"{cut:,}", self.window)
        if self.before or self.after:
            items = Ragged.from_rows([[*self.before, *item[:-1][:room], *self.after, item[-1]] for item in items])
        return LabelledDataset(items, labels, self.vocabulary.specials, window=self.window, seed=self.cfg.seed)

    def max_positions(self) -> int:
        return self.window
