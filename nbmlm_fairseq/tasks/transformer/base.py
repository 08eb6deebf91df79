"""The base class of the tasks that adapt and fine-tune a transformer."""

from __future__ import annotations

import logging
from argparse import ArgumentParser
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from fairseq import models, utils
from fairseq.logging import metrics
from fairseq.tasks import FairseqTask

from nbmlm_fairseq.checkpoints.checkpoint import Notes, files_of
from nbmlm_fairseq.checkpoints.exported import public_name
from nbmlm_fairseq.compat import plain_errors
from nbmlm_fairseq.compat.adam import use_fused_adam
from nbmlm_fairseq.compat.configs import close_config, registered_name, whole_config_of
from nbmlm_fairseq.compat.data import EpochIterator
from nbmlm_fairseq.compat.trainer import UPDATE, MasterWeights, drop_unused_copies
from nbmlm_fairseq.corpus.exposure import Exposure
from nbmlm_fairseq.datadir.directory import TOKENIZER, DataDirectory
from nbmlm_fairseq.encoders.devices import require_allotted_gpu, reuse_memory
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.evaluation.thresholds import STEPS, USUAL, best_thresholds, macro_f1_at
from nbmlm_fairseq.models.fast_roberta import speed_up
from nbmlm_fairseq.models.hf_encoder import HF_ENCODER, HfEncoder, HfEncoderInputs
from nbmlm_fairseq.tasks.run.guard import guard_the_run
from nbmlm_fairseq.tasks.run.starting import Inputs, Start, find_start
from nbmlm_fairseq.tasks.transformer import setup
from nbmlm_fairseq.tasks.transformer.datasets import (
    Batch,
    LengthOrderedDataset,
    VocabularyDictionary,
    Workers,
    load_here,
)
from nbmlm_fairseq.tasks.transformer.passes import Passes, first_sample

log = logging.getLogger(__name__)


class DevThresholds:
    """The thresholds of several labels. Validation on the dev split chooses them, and any other is scored at them."""

    def __init__(self, labels: int) -> None:
        self.values = np.full(labels, USUAL)
        self.begin_split(is_dev=False)

    def begin_split(self, is_dev: bool) -> None:
        self._is_dev = is_dev
        self._tally = np.zeros((len(self.values), 2, STEPS))

    def add_and_log(self, tally: np.ndarray) -> None:
        """Take in a batch. Macro-F1 cannot be averaged over batches, so the last value replaces the others."""
        self._tally += tally
        if self._is_dev:
            self.values = best_thresholds(self._tally)
        metrics.log_derived("macro_f1", lambda _: round(100 * macro_f1_at(self.values, self._tally), 2))


class EncoderTask(FairseqTask):
    """What ``nb_masked_lm`` and ``nb_classify`` share.

    A subclass lists this class before a stock task among its bases, and defines ``open_data``, ``make_dataset``,
    ``fit_to_model``, ``read_inputs`` and ``facts_for_model_card``. Its config has the fields of ``EncoderOptions``.
    """

    shard_count = 1  # fairseq trains on one shard in each epoch
    head_classes: list[str] | None = None  # the names of the classes, if the task trains a classifier
    thresholds: DevThresholds | None = None  # if that gives a text several labels
    master_weights: MasterWeights | None = None  # in half precision; compat/trainer.py reads this
    # compat/trainer.py reads these two.
    takes_whole_updates = True
    out_of_memory_advice = (
        "Lower --tokens-at-once (task.tokens_at_once) or --batch-size, choose a smaller model, or stop other programs "
        "on that card."
    )

    def __init__(self, cfg: Any) -> None:
        self.whole_config = whole_config_of(cfg)
        FairseqTask.__init__(self, cfg)  # not the stock task's, which would add <mask> to BERT's dictionary
        if not 0 <= cfg.warmup_fraction <= 1:
            raise NbmlmError(f"--warmup-fraction must be from 0 to 1, not {cfg.warmup_fraction}.")
        if cfg.tokens_at_once < 0:
            raise NbmlmError(f"--tokens-at-once must be 0 or more, not {cfg.tokens_at_once}.")
        self.data = self.open_data()
        self.vocabulary = self.data.vocabulary
        self.dictionary = VocabularyDictionary(self.vocabulary)
        self.starting_notes: Notes | None = None  # from the checkpoint that the model's weights come from
        self.encoder_config: dict[str, Any] | None = None  # Transformers' config, once an hf_encoder is built
        self._inputs: Inputs | None = None  # of a training run, as they were when it started
        self._passes = Passes(self.vocabulary.specials.pad, cfg.tokens_at_once)
        self._workers: Workers | None = None
        self._training_has_begun = False

    def open_data(self) -> DataDirectory:
        """Return the data directory that the config names."""
        raise NotImplementedError

    def make_dataset(self, split: str, epoch: int, combine: bool, quiet: bool = False) -> LengthOrderedDataset:
        """Return a split's dataset. With ``combine``, numbered files such as train1.bin join it."""
        raise NotImplementedError

    def fit_to_model(self, model: Any) -> None:
        """Adjust the task and its newly built model to each other."""
        raise NotImplementedError

    def read_inputs(self, split: str) -> Inputs:
        """Return what a run that trains on this split learns from."""
        raise NotImplementedError

    def facts_for_model_card(self) -> dict[str, Any]:
        """Return this run's entry in a checkpoint's history. ``checkpoints/card.py`` reads it."""
        raise NotImplementedError

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        # Without a default, leaving this flag out would end in a traceback from Hydra. fit_schedule fills it in.
        parser.set_defaults(total_num_update=0)

    @classmethod
    @plain_errors()
    def setup_task(cls, cfg: Any, **_: Any) -> EncoderTask:
        return cls(cfg)

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        """Build the model. For a training run, also check its start and complete its config."""
        # Not as a decorator: fairseq passes from_checkpoint only if it finds that name in this method's signature.
        with plain_errors():
            if from_checkpoint:
                if notes := self.starting_notes:
                    self.vocabulary.check("The checkpoint", notes.dictionary_hash, notes.dictionary_size)
                return self._new_model(cfg, from_checkpoint)
            if self.whole_config is None:
                log.warning(
                    "The task was made without fairseq's whole config, so it cannot check the starting checkpoint, "
                    "or fit the batch and the learning rate to the run. To train, use fairseq-train or "
                    "fairseq-hydra-train. To load a checkpoint, pass from_checkpoint=True to build_model"
                )
                return self._new_model(cfg, from_checkpoint)
            start = self._check_start(cfg)
            model = self._new_model(cfg, from_checkpoint)
            self._complete_config(start)
            if isinstance(model, HfEncoder):
                self._fit_to_hf_encoder(model)
            self._inputs = self.read_inputs(self.whole_config.dataset.train_subset)
            self._inputs.check_unchanged(start)
            if setup.rounds_the_model(self.whole_config):
                self.master_weights = MasterWeights(model)
            return model

    def _check_start(self, model_config: Any) -> Start | None:
        if self.whole_config.optimizer is None:
            raise NbmlmError("No optimiser was given. Add --optimizer adam, and a rate such as --lr 1e-4.")
        if not self.whole_config.common.cpu:
            require_allotted_gpu()
        start = find_start(self.whole_config)
        setup.choose_architecture(model_config, start)
        if start is None:
            setup.check_start_without_checkpoint(model_config, self.cfg.require_pretrained)
        else:
            setup.check_start(start, model_config, self.vocabulary, trains_classifier=bool(self.head_classes))
            self.starting_notes = start.checkpoint.notes
        return start

    def _new_model(self, model_config: Any, from_checkpoint: bool) -> Any:
        if registered_name(model_config) == HF_ENCODER:
            saved_config = self.starting_notes.encoder_config if self.starting_notes else None
            inputs = HfEncoderInputs(self.vocabulary, self.head_classes, saved_config)
            model = models.build_model(model_config, inputs, from_checkpoint)
            self.encoder_config = model.transformers_config()
        else:
            model = FairseqTask.build_model(self, model_config, from_checkpoint)
            drop_unused_copies(model)
            speed_up(model)
        close_config(model_config)
        self.fit_to_model(model)
        return model

    def _complete_config(self, start: Start | None) -> None:
        """Fill in the settings that depend on the machine and the data, before fairseq's trainer reads them."""
        config = self.whole_config
        batches_in_shard = cache(self._count_batches)

        def batches_in_epoch(epoch: int) -> int:
            return batches_in_shard((epoch - 1) % self.shard_count)

        setup.fit_to_device(config, self.cfg.prefer_bf16, start)
        self.takes_whole_updates = not setup.keeps_batches_as_they_are(config)
        setup.share_batch(config, self.cfg.shared_batch)
        use_fused_adam(config)
        setup.fit_schedule(config, batches_in_epoch, self.cfg.warmup_fraction)
        log.info("Training on %s. %s", setup.describe_device(config), setup.describe_update(config))

    def _fit_to_hf_encoder(self, model: HfEncoder) -> None:
        if model.may_leave_parameters_unused():
            self.whole_config.distributed_training.find_unused_parameters = True
        if setup.rounds_the_model(self.whole_config):
            model.check_half_precision()

    def _count_batches(self, shard: int) -> int:
        options = self.whole_config.dataset
        dataset = self.make_dataset(options.train_subset, epoch=shard + 1, combine=True, quiet=True)
        order = self.filter_indices_by_size(dataset.ordered_indices(), dataset, options.max_tokens)
        batches = dataset.batch_by_size(
            order,
            max_tokens=options.max_tokens,
            max_sentences=options.batch_size,
            required_batch_size_multiple=options.required_batch_size_multiple,
        )
        return len(batches)

    def is_training_split(self, split: str) -> bool:
        if self.whole_config is None:
            return split == "train"
        return split == self.whole_config.dataset.train_subset

    @plain_errors()
    def load_dataset(self, split: str, epoch: int = 1, combine: bool = False, **_: Any) -> None:
        # fairseq asks for the validation split even when it will not validate, and there may be none.
        validation_is_off = self.whole_config is not None and self.whole_config.dataset.disable_validation
        if self.is_training_split(split) or not validation_is_off:
            self.datasets[split] = self.make_dataset(split, epoch, combine)

    @plain_errors()
    def filter_indices_by_size(
        self, indices: np.ndarray, dataset: Any, max_positions: Any = None, ignore_invalid_inputs: bool = False
    ) -> np.ndarray:
        """Refuse a sample that is longer than --max-tokens. The stock method would drop it."""
        if max_positions:
            longest = dataset.sizes.max()
            if longest > max_positions:
                raise NbmlmError(f"A sample has {longest} tokens. Raise --max-tokens to that, or shorten the window.")
        return indices

    def begin_epoch(self, epoch: int, model: Any) -> None:
        if self._training_has_begun:
            return
        self._training_has_begun = True
        guard_the_run(self.whole_config)
        reuse_memory()  # not earlier, or the memory that loading a checkpoint takes would be kept too

    def get_batch_iterator(self, dataset: LengthOrderedDataset, *args: Any, **kwargs: Any) -> EpochIterator:
        """Return fairseq's iterator, with our loader. Only training needs workers, and they serve all its epochs."""
        stock = FairseqTask.get_batch_iterator(self, dataset, *args, **kwargs)
        is_for_training = any(self.is_training_split(split) and own is dataset for split, own in self.datasets.items())
        accumulated = setup.batches_an_update(self.whole_config, stock.epoch) if self.whole_config else 1
        if not (stock.num_workers and is_for_training):
            return EpochIterator(stock, partial(load_here, dataset), accumulated)
        if self._workers is None or self._workers.dataset is not dataset:  # each shard is a new dataset
            most_accumulated = max(self.whole_config.optimization.update_freq) if self.whole_config else 1
            self._workers = Workers(dataset, stock.num_workers, most_accumulated)
        return EpochIterator(stock, self._workers.load, accumulated)

    @plain_errors()
    def train_step(
        self, sample: Batch, model: Any, criterion: Any, optimizer: Any, update_num: int, ignore_grad: bool = False
    ) -> tuple[Any, Any, Any]:
        """Accumulate the gradient of an update or of one batch. Return its loss, its sample size and what to log."""
        if ignore_grad and self.takes_whole_updates:  # fairseq's stand-in, a whole batch, might not fit the card
            sample = first_sample(sample)
        if UPDATE not in sample:
            return FairseqTask.train_step(self, sample, model, criterion, optimizer, update_num, ignore_grad)
        model.train()
        model.set_num_updates(update_num)
        return self._passes.train(sample[UPDATE].batches, model, criterion, optimizer)

    @plain_errors()
    def valid_step(self, sample: Batch, model: Any, criterion: Any) -> tuple[Any, Any, Any]:
        if not self.takes_whole_updates:
            return FairseqTask.valid_step(self, sample, model, criterion)
        model.eval()
        return self._passes.validate(utils.move_to_cpu(sample), model, criterion)  # passes are cut on the host

    def state_dict(self) -> dict[str, Any]:
        """Return the notes that fairseq stores in each checkpoint, so that it can be used without its data."""
        manifest = self.data.manifest
        tokenizer = files_of(self.data.path / TOKENIZER)
        if self.starting_notes:
            tokenizer = tokenizer or self.starting_notes.tokenizer
        history = self._history()
        notes = replace(
            Notes.of_subwords(self.vocabulary, tokenizer, manifest),
            test_texts_seen=history.get("test_texts_seen", False),
            encoder_config=self.encoder_config,
            history=history,
            classifier_window=self.max_positions() if self.head_classes else None,
            thresholds=self.thresholds.values.tolist() if self.thresholds else None,
            inputs=self._inputs.record() if self._inputs else None,
        )
        return notes.to_task_state()

    def _history(self) -> dict[str, Any]:
        """Return the history of the starting weights, with this run added."""
        of_exported_folder = (self.encoder_config or {}).get("nbmlm_history", {})
        history = dict(self.starting_notes.history if self.starting_notes else of_exported_folder)
        if self.whole_config is not None and not history:
            options = self.whole_config.checkpoint
            start = getattr(self.whole_config.model, "hf_model", None) or options.finetune_from_model
            history["base_model"] = public_name(str(start)) if start else None
        if self.starting_notes:  # before version 3, the history did not say this
            history["test_texts_seen"] = self.starting_notes.test_texts_seen
        if self.data.manifest and self.data.manifest.exposure:
            history |= self.data.manifest.exposure.after(Exposure.recorded_in(history)).as_record()
        return history | self.facts_for_model_card()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.starting_notes = Notes.from_task_state(state_dict, "The checkpoint")
