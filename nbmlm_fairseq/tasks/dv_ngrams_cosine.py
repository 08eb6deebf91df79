"""``--task dv_ngrams_cosine``: document vectors in fairseq's loop. One update is one part of an epoch."""

import logging
from argparse import ArgumentParser
from dataclasses import asdict, dataclass, field
from typing import Any, Optional

import numpy as np
import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from fairseq.tasks import FairseqTask, register_task
from omegaconf import II, MISSING

from nbmlm_fairseq.bridge import run, signals, steps
from nbmlm_fairseq.checkpoints.checkpoint import Notes, files_of
from nbmlm_fairseq.checkpoints.vectors import check_same_tables
from nbmlm_fairseq.classifiers.probe import probe
from nbmlm_fairseq.criterions.dv_ngrams_cosine import DvNgramsCriterion
from nbmlm_fairseq.datadir.directory import TOKENIZER, DataDirectory
from nbmlm_fairseq.datadir.manifest import NGRAMS
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.models.dv_ngrams import DvNgrams, DvNgramsConfig
from nbmlm_fairseq.vectors.batched import BatchedTrainer
from nbmlm_fairseq.vectors.inference import Embedder
from nbmlm_fairseq.vectors.preparation import prepare_trainer
from nbmlm_fairseq.vectors.settings import VectorSettings
from nbmlm_fairseq.vectors.tables import Tables
from nbmlm_fairseq.vectors.training import Trainer

log = logging.getLogger(__name__)

_Output = tuple[torch.Tensor, int, dict[str, Any]]


@dataclass
class DvNgramsCosineConfig(FairseqDataclass):
    data: str = field(default=MISSING, metadata={"help": "a directory from `nbmlm preprocess --ngrams`"})
    negatives: int = field(default=VectorSettings.negatives, metadata={"help": "negatives for each positive"})
    subsampling: str = field(default=VectorSettings.subsampling, metadata={"help": "nb or none"})
    n_a: float = field(default=VectorSettings.n_a, metadata={"help": "keep with min(exp(importance / n_a) / n_b, 1)"})
    n_b: float = field(default=VectorSettings.n_b, metadata={"help": "see --n-a"})
    nb_weights: Optional[str] = field(default=None, metadata={"help": "default: nb_weights.tsv in the data directory"})
    threads: int = field(default=0, metadata={"help": "0: every core, except on a small corpus; 1 repeats exactly"})
    backend: str = field(default="auto", metadata={"help": "kernel or torch; auto: torch for GPUs or processes"})
    save_minutes: float = field(default=3.0, metadata={"help": "between saves and probes; 0: after every epoch"})
    seed: int = II("common.seed")


@register_task("dv_ngrams_cosine", dataclass=DvNgramsCosineConfig)
class DvNgramsCosineTask(FairseqTask):
    cfg: DvNgramsCosineConfig

    def __init__(self, cfg: DvNgramsCosineConfig) -> None:
        super().__init__(cfg)
        self.root = run.whole_config(cfg)
        if self.root is None:
            raise NbmlmError("dv_ngrams_cosine is for training. To use its checkpoint, run `nbmlm embed`.")
        if cfg.threads < 0:
            raise NbmlmError(f"--threads must be 0 or more, not {cfg.threads}.")
        self.data = DataDirectory(cfg.data).require(NGRAMS)
        assert self.data.manifest
        self.manifest = self.data.manifest
        self.on_kernel = steps.choose_backend(self.root, cfg.backend, cfg.threads) == "kernel"
        steps.leave_steps_to_the_task(self.root)
        self.clock = steps.SaveClock(self.root, cfg.save_minutes)

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        # fairseq's loop needs these, and none is a choice here.
        parser.set_defaults(batch_size=1, distributed_world_size=1, best_checkpoint_metric="accuracy")

    @classmethod
    @run.plain_errors()
    def setup_task(cls, cfg: DvNgramsCosineConfig, **_: Any) -> "DvNgramsCosineTask":
        return cls(cfg)

    @run.plain_errors()
    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> DvNgrams:
        if cfg._name != "dv_ngrams":
            raise NbmlmError("--task dv_ngrams_cosine needs --arch dv_ngrams.")
        return super().build_model(cfg, from_checkpoint)

    def new_tables(self, model: DvNgramsConfig) -> tuple[Tables, np.ndarray]:
        """Returns them with each n-gram's probability of being kept. The trainer is made here too."""
        cfg, root, size = self.cfg, self.root, self.manifest.dictionary_size
        settings = VectorSettings(
            model.dimensions, model.similarity, model.alpha, cfg.negatives, cfg.subsampling, cfg.n_a, cfg.n_b, cfg.seed
        )
        items = self.data.items("train")
        self.trainer = prepare_trainer(
            items,
            size,
            settings,
            lambda: self.data.scores(cfg.nb_weights),
            epochs=root.optimization.max_epoch,
            threads=cfg.threads,
            backend=Trainer if self.on_kernel else BatchedTrainer,
        )
        steps.announce_disk(root, Tables.bytes_needed(len(items), size, settings.dimensions))
        keep = self.trainer.keep
        root.optimization.max_epoch = self.trainer.epochs
        log.info("%s", self.trainer.describe())

        tables = Tables.zeros(len(items), size, settings.dimensions)
        if start := run.starting_checkpoint(root)[0]:
            start.check_dictionary(self.data.vocabulary)
            check_same_tables(start, settings, len(items), keep)
        else:
            tables.randomize(settings)
        return tables, keep

    def build_criterion(self, cfg: Any) -> DvNgramsCriterion:
        return DvNgramsCriterion(self)

    @run.plain_errors()
    def load_dataset(self, split: str, **_: Any) -> None:
        if split == self.root.dataset.train_subset:
            self.datasets[split] = steps.Parts(self.trainer.steps_per_epoch)
        elif not self.root.dataset.disable_validation:
            if split != "valid" or not self.manifest.counts["documents"]["valid"]:
                raise NbmlmError(
                    f"The probe is scored on the dev split of {self.data.path} alone, and needs one. Leave out "
                    "--valid-subset, preprocess with --valid, or pass --disable-validation."
                )
            self.datasets[split] = steps.Parts(1)

    def get_batch_iterator(self, dataset: steps.Parts, epoch: int = 1, **_: Any) -> Any:
        return dataset.in_order(epoch)

    def begin_epoch(self, epoch: int, model: DvNgrams) -> None:
        signals.guard_the_run(self.root)
        self.epoch = epoch

    @run.plain_errors()
    def train_step(self, sample: dict[str, int], model: DvNgrams, *_: Any, **__: Any) -> _Output:
        loss, positives = self.trainer.step(model.tables(as_arrays=self.on_kernel), self.epoch - 1, sample["part"])
        if sample["part"] == self.trainer.steps_per_epoch - 1:
            self.clock.end_epoch(last=self.epoch == self.trainer.epochs)
        return torch.tensor(loss), positives, {"loss": loss, "sample_size": positives, "positives": positives}

    def valid_step(self, sample: dict[str, int], model: DvNgrams, *_: Any, **__: Any) -> _Output:
        if self.root.distributed_training.distributed_rank:  # the first process probes for all
            return torch.tensor(0.0), 0, {"loss": 0.0, "accuracy": 0, "sample_size": 0}
        trainer, ngrams = self.trainer, model.tables(as_arrays=True).ngrams
        embed = Embedder(ngrams, trainer.counts, trainer.keep, trainer.settings, self.cfg.threads)
        loss, correct, size = probe(embed, self.data.labelled("train"), self.data.labelled("valid"))
        return torch.tensor(loss), size, {"loss": loss, "accuracy": 100 * correct, "sample_size": size}

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: DvNgramsCriterion) -> None:
        if "positives" in logging_outputs[0]:
            metrics.log_speed("pairs_per_second", sum(output["positives"] for output in logging_outputs), round=0)
        criterion.reduce_metrics(logging_outputs)

    @property
    def source_dictionary(self) -> None:
        return None

    target_dictionary = source_dictionary

    def state_dict(self) -> dict[str, Any]:
        manifest = self.manifest
        return Notes(
            NGRAMS,
            manifest.dictionary_hash,
            manifest.dictionary_size,
            manifest.classes,
            manifest.test_texts_seen,
            manifest.settings["cleaning"],
            encoder_config=asdict(self.trainer.settings),
            tokenizer=files_of(self.data.path / TOKENIZER),
        ).to_task_state()
