"""``--task dv_ngrams_cosine``: document vectors in fairseq's loop. Each update is one step of their trainer."""

import logging
from argparse import ArgumentParser, Namespace
from dataclasses import asdict, dataclass, field
from typing import Any, Optional

import torch
from fairseq import models
from fairseq.dataclass import FairseqDataclass
from fairseq.dataclass.utils import merge_with_parent
from fairseq.logging import metrics
from fairseq.tasks import FairseqTask, register_task
from omegaconf import II, MISSING

from nbmlm_fairseq.checkpoints.checkpoint import Notes, files_of
from nbmlm_fairseq.checkpoints.vectors import check_same_tables
from nbmlm_fairseq.compat import plain_errors
from nbmlm_fairseq.compat.configs import registered_name, whole_config_of
from nbmlm_fairseq.corpus.lessons import FOR_TRAINING
from nbmlm_fairseq.criterions.losses import DvNgramsCriterion
from nbmlm_fairseq.datadir.directory import TOKENIZER, DataDirectory
from nbmlm_fairseq.datadir.manifest import NGRAMS
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.linear.dense import probe
from nbmlm_fairseq.models.dv_ngrams import DV_NGRAMS, DvNgrams, DvNgramsConfig, DvNgramsInputs
from nbmlm_fairseq.tasks.run.guard import guard_the_run
from nbmlm_fairseq.tasks.run.starting import Inputs, digest_of_data, find_start
from nbmlm_fairseq.tasks.vector import (
    EpochSteps,
    SaveClock,
    announce_disk,
    choose_backend,
    leave_steps_to_the_task,
    log_device_and_update,
)
from nbmlm_fairseq.vectors.batched import BatchedTrainer
from nbmlm_fairseq.vectors.inference import Embedder
from nbmlm_fairseq.vectors.settings import VectorSettings
from nbmlm_fairseq.vectors.tables import Tables
from nbmlm_fairseq.vectors.training import Trainer, prepare_trainer

log = logging.getLogger(__name__)

_StepResult = tuple[torch.Tensor, int, dict[str, Any]]  # the loss, the sample size, and what to log


@dataclass
class DvNgramsCosineConfig(FairseqDataclass):
    data: str = field(default=MISSING, metadata={"help": "a directory from `nbmlm preprocess --ngrams`"})
    negatives: int = field(
        default=VectorSettings.negatives,
        metadata={"help": "how many random n-grams are drawn as negatives for each n-gram of a document"},
    )
    subsampling: str = field(
        default=VectorSettings.subsampling,
        metadata={"help": "nb trains more often on the n-grams that Naive Bayes finds important; none trains on all"},
    )
    n_a: float = field(
        default=VectorSettings.n_a,
        metadata={"help": "under sub-sampling, an n-gram is kept with probability min(exp(importance / n_a) / n_b, 1)"},
    )
    n_b: float = field(default=VectorSettings.n_b, metadata={"help": "the divisor n_b in the formula of --n-a"})
    nb_weights: Optional[str] = field(
        default=None, metadata={"help": "the weight table (default: nb_weights.tsv in the data directory)"}
    )
    threads: int = field(
        default=0,
        metadata={"help": "CPU threads. 0 uses every core, except on a small corpus. With 1, a run repeats exactly"},
    )
    backend: str = field(
        default="auto",
        metadata={"help": "kernel, torch or auto, which takes torch on a GPU or with several processes"},
    )
    save_minutes: float = field(
        default=3.0,
        metadata={"help": "save and score the dev split when an epoch ends after this many minutes; 0 is every epoch"},
    )
    seed: int = II("common.seed")


@register_task("dv_ngrams_cosine", dataclass=DvNgramsCosineConfig)
class DvNgramsCosineTask(FairseqTask):
    """fairseq keeps the loop, the log and the checkpoints, and ``vectors.training.Trainer`` takes the steps."""

    cfg: DvNgramsCosineConfig
    out_of_memory_advice = "Lower --dimensions, or train on the CPU with --backend kernel."  # for compat/trainer.py

    def __init__(self, cfg: DvNgramsCosineConfig) -> None:
        self.whole_config = whole_config_of(cfg)
        super().__init__(cfg)
        if self.whole_config is None:
            raise NbmlmError(
                "dv_ngrams_cosine only trains, and needs fairseq's whole config for that. Start it with fairseq-train. "
                "To use its checkpoint, run `nbmlm embed`."
            )
        if cfg.threads < 0:
            raise NbmlmError(f"--threads must be 0 or more, not {cfg.threads}.")
        self.data = DataDirectory(cfg.data).require(NGRAMS)
        assert self.data.manifest
        self.manifest = self.data.manifest
        self.on_kernel = choose_backend(self.whole_config, cfg.backend, cfg.threads) == "kernel"
        leave_steps_to_the_task(self.whole_config)
        self.clock = SaveClock(self.whole_config, cfg.save_minutes)
        self.epoch = 0  # fairseq counts from 1, so this means that training has not begun
        self.loaded_notes: Notes | None = None  # from a checkpoint that fairseq is loading
        self.inputs: Inputs | None = None  # of a training run, as they were when it started

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        # fairseq's loop needs these three settings, and users of this task should not have to give them.
        parser.set_defaults(batch_size=1, distributed_world_size=1, best_checkpoint_metric="accuracy")

    @classmethod
    @plain_errors()
    def setup_task(cls, cfg: DvNgramsCosineConfig, **_: Any) -> "DvNgramsCosineTask":
        return cls(cfg)

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> DvNgrams:
        """Prepare the trainer and the tables, and hand the tables to the model."""
        # Not as a decorator: fairseq passes from_checkpoint only if it finds that name in this method's signature.
        with plain_errors():
            if from_checkpoint and self.loaded_notes:
                notes = self.loaded_notes
                self.data.vocabulary.check("The checkpoint", notes.dictionary_hash, notes.dictionary_size)
            self._prepare_trainer(cfg)
            dimensions = self.trainer.settings.dimensions
            tables = Tables.zeros(self.trainer.documents, self.manifest.dictionary_size, dimensions)
            if not from_checkpoint:
                self._prepare_run(tables)
            return models.build_model(cfg, DvNgramsInputs(tables, self.trainer.keep), from_checkpoint)

    def _prepare_trainer(self, model_config: Any) -> None:
        if registered_name(model_config) != DV_NGRAMS:
            raise NbmlmError("--task dv_ngrams_cosine needs --arch dv_ngrams.")
        self.trainer = prepare_trainer(
            self.data.items("train"),
            self.manifest.dictionary_size,
            self._settings(model_config),
            scores=lambda: self.data.scores(self.cfg.nb_weights),
            epochs=self.whole_config.optimization.max_epoch,
            threads=self.cfg.threads,
            backend=Trainer if self.on_kernel else BatchedTrainer,
        )
        self.whole_config.optimization.max_epoch = self.trainer.epochs  # the trainer chooses, if the user has not

    def _settings(self, model_config: Any) -> VectorSettings:
        """Join the task's options with the model's, which take their defaults as they do in fairseq's build_model."""
        if isinstance(model_config, Namespace):
            model = DvNgramsConfig.from_namespace(model_config)
        else:
            model = merge_with_parent(DvNgramsConfig(), model_config)
        return VectorSettings(
            dimensions=model.dimensions,
            similarity=model.similarity,
            alpha=model.alpha,
            negatives=self.cfg.negatives,
            subsampling=self.cfg.subsampling,
            n_a=self.cfg.n_a,
            n_b=self.cfg.n_b,
            seed=self.cfg.seed,
        )

    def _prepare_run(self, tables: Tables) -> None:
        """Say what training will take, and fill the tables at random unless fairseq is about to load a checkpoint."""
        settings = self.trainer.settings
        documents = self.trainer.documents
        announce_disk(self.whole_config, Tables.bytes_needed(documents, len(tables.ngrams), settings.dimensions))
        log.info("%s", self.trainer.describe())
        log_device_and_update(self.whole_config, self.trainer)
        start = find_start(self.whole_config)
        if start is None:
            tables.randomize(settings)
        else:
            start.checkpoint.check_dictionary(self.data.vocabulary)
            check_same_tables(start.checkpoint, settings, documents, self.trainer.keep)
        self.inputs = Inputs(self.data.path, digest_of_data([self.data.items("train")]))
        self.inputs.check_unchanged(start)

    def build_criterion(self, cfg: Any) -> DvNgramsCriterion:
        return DvNgramsCriterion(self)

    @plain_errors()
    def load_dataset(self, split: str, **_: Any) -> None:
        options = self.whole_config.dataset
        if split == options.train_subset:
            self.datasets[split] = EpochSteps(self.trainer.steps_per_epoch)
        elif not options.disable_validation:
            if split != "valid" or not self.manifest.counts["documents"]["valid"]:
                raise NbmlmError(
                    f"Validation needs the dev split of {self.data.path}, and can use no other. Leave out "
                    "--valid-subset, preprocess with --valid, or pass --disable-validation."
                )
            self.datasets[split] = EpochSteps(1)  # one call of valid_step scores the whole split

    def get_batch_iterator(self, dataset: EpochSteps, epoch: int = 1, **_: Any) -> Any:
        return dataset.in_order(epoch)

    def begin_epoch(self, epoch: int, model: DvNgrams) -> None:
        if self.epoch == 0:
            guard_the_run(self.whole_config)
        self.epoch = epoch

    @plain_errors()
    def train_step(self, sample: dict[str, int], model: DvNgrams, *_: Any, **__: Any) -> _StepResult:
        step = sample["step"]
        tables = model.tables(as_arrays=self.on_kernel)
        loss, positives = self.trainer.step(tables, self.epoch - 1, step)  # the trainer counts epochs from 0
        if step == self.trainer.steps_per_epoch - 1:
            self.clock.end_epoch(is_last=self.epoch == self.trainer.epochs)
        return torch.tensor(loss), positives, {"loss": loss, "sample_size": positives, "positives": positives}

    def valid_step(self, sample: dict[str, int], model: DvNgrams, *_: Any, **__: Any) -> _StepResult:
        """Score the probe on the dev split. It is a linear classifier, fitted to the train split's vectors."""
        if self.whole_config.distributed_training.distributed_rank:  # the first process does it for all
            return torch.tensor(0.0), 0, {"loss": 0.0, "accuracy": 0, "sample_size": 0}
        trainer = self.trainer
        ngrams = model.tables(as_arrays=True).ngrams
        embed = Embedder(ngrams, trainer.counts, trainer.keep, trainer.settings, self.cfg.threads)
        loss, correct, size = probe(embed, self.data.labelled_for(FOR_TRAINING), self.data.labelled("valid"))
        return torch.tensor(loss), size, {"loss": loss, "accuracy": 100 * correct, "sample_size": size}

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: DvNgramsCriterion) -> None:
        if "positives" in logging_outputs[0]:  # in training, and not in validation
            metrics.log_speed("pairs_per_second", sum(output["positives"] for output in logging_outputs), round=0)
        criterion.reduce_metrics(logging_outputs)

    @property
    def source_dictionary(self) -> None:
        return None

    target_dictionary = source_dictionary

    def state_dict(self) -> dict[str, Any]:
        """Return the notes that fairseq stores in each checkpoint, so that it can be used without its data."""
        notes = Notes(
            features=NGRAMS,
            dictionary_hash=self.manifest.dictionary_hash,
            dictionary_size=self.manifest.dictionary_size,
            classes=self.manifest.classes,
            test_texts_seen=self.manifest.test_texts_seen,
            cleaning=self.manifest.settings["cleaning"],
            encoder_config=asdict(self.trainer.settings),
            tokenizer=files_of(self.data.path / TOKENIZER),
            inputs=self.inputs.record() if self.inputs else None,
        )
        return notes.to_task_state()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.loaded_notes = Notes.from_task_state(state_dict, "The checkpoint")
