"""The base class of the tasks that adapt and fine-tune a transformer."""

from __future__ import annotations

import logging
from argparse import ArgumentParser
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from fairseq import models
from fairseq.tasks import FairseqTask
from torch.nn import Embedding

from nbmlm_fairseq.checkpoints.notes import Notes, files_of
from nbmlm_fairseq.compat.adam import use_fused_adam
from nbmlm_fairseq.compat.configs import close_config, registered_name, whole_config_of
from nbmlm_fairseq.compat.exits import plain_errors
from nbmlm_fairseq.compat.layers import drop_unused_copies
from nbmlm_fairseq.datadir.directory import TOKENIZER, DataDirectory
from nbmlm_fairseq.encoders.memory import reuse_memory
from nbmlm_fairseq.encoders.required_gpu import require_allotted_gpu
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.models.fast_roberta import speed_up
from nbmlm_fairseq.models.hf_encoder import HF_ENCODER, HfEncoderInputs
from nbmlm_fairseq.tasks.run.guard import guard_the_run
from nbmlm_fairseq.tasks.run.starting import find_start
from nbmlm_fairseq.tasks.transformer import start_checks
from nbmlm_fairseq.tasks.transformer.batches import Batch, in_slices
from nbmlm_fairseq.tasks.transformer.datasets import LengthOrderedDataset
from nbmlm_fairseq.tasks.transformer.dictionary import VocabularyDictionary
from nbmlm_fairseq.tasks.transformer.learning_rate import fit_schedule
from nbmlm_fairseq.tasks.transformer.machine import fit_to_device, fork_loader_workers
from nbmlm_fairseq.tasks.transformer.update_size import log_update_size, share_batch

log = logging.getLogger(__name__)

_STATES_AT_ONCE = 1 << 20  # in one slice of a batch on a CPU: its tokens times the model's width


class EncoderTask(FairseqTask):
    """What ``nb_masked_lm`` and ``nb_classify`` share.

    A subclass lists this class before a stock task among its bases, and defines ``open_data``, ``make_dataset`` and
    ``fit_to_model``. Its config has the fields of ``EncoderOptions``.
    """

    shard_count = 1  # fairseq trains on one shard in each epoch
    head_classes: list[str] | None = None  # the names of the classes, if the task trains a classifier

    def __init__(self, cfg: Any) -> None:
        self.whole_config = whole_config_of(cfg)
        FairseqTask.__init__(self, cfg)  # not the stock task's, which would add <mask> to BERT's dictionary
        if not 0 <= cfg.warmup_fraction <= 1:
            raise NbmlmError(f"--warmup-fraction must be from 0 to 1, not {cfg.warmup_fraction}.")
        self.data = self.open_data()
        self.vocabulary = self.data.vocabulary
        self.dictionary = VocabularyDictionary(self.vocabulary)
        self.starting_notes: Notes | None = None  # from the checkpoint that the model's weights come from
        self.encoder_config: dict[str, Any] | None = None  # Transformers' config, once an hf_encoder is built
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
                return self._new_model(cfg, from_checkpoint)
            if self.whole_config is None:
                log.warning(
                    "The task was made without fairseq's whole config, so it cannot check the starting checkpoint, "
                    "or fit the batch and the learning rate to the run. To train, use fairseq-train or "
                    "fairseq-hydra-train. To load a checkpoint, pass from_checkpoint=True to build_model"
                )
                return self._new_model(cfg, from_checkpoint)
            self._check_start(cfg)
            model = self._new_model(cfg, from_checkpoint)
            self._complete_config()
            return model

    def _check_start(self, model_config: Any) -> None:
        if self.whole_config.optimizer is None:
            raise NbmlmError("No optimiser was given. Add --optimizer adam, and a rate such as --lr 1e-4.")
        if not self.whole_config.common.cpu:
            require_allotted_gpu()
        start = find_start(self.whole_config)
        start_checks.choose_architecture(model_config, start)
        if start is None:
            start_checks.check_start_without_checkpoint(model_config, self.cfg.require_pretrained)
        else:
            start_checks.check_start(start, model_config, self.vocabulary, trains_classifier=bool(self.head_classes))
            self.starting_notes = start.checkpoint.notes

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
        embedding = next(module for module in model.modules() if isinstance(module, Embedding))
        self._tokens_at_once = _STATES_AT_ONCE // embedding.embedding_dim
        return model

    def _complete_config(self) -> None:
        """Fill in the settings that depend on the machine and the data, before fairseq's trainer reads them."""
        config = self.whole_config
        batches_in_shard = cache(self._count_batches)

        def batches_in_epoch(epoch: int) -> int:
            return batches_in_shard((epoch - 1) % self.shard_count)

        fit_to_device(config)
        fork_loader_workers()
        share_batch(config, self.cfg.shared_batch)
        use_fused_adam(config)
        fit_schedule(config, batches_in_epoch, self.cfg.warmup_fraction)
        log_update_size(config)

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

    def train_step(self, sample: Batch, model: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any, Any]:
        """Accumulate a batch's gradient, and return its loss, its sample size and what to log.

        On a CPU the batch goes in slices. They are no slower than the whole, take less memory and stay in the cache.
        """
        slices = in_slices(sample, self._tokens_at_once) if sample["target"].is_cpu else [sample]
        results = [FairseqTask.train_step(self, batch, model, *args, **kwargs) for batch in slices]
        losses, sample_sizes, logged = zip(*results, strict=True)
        totals = {}
        for key in logged[0]:
            totals[key] = sum(figures[key] for figures in logged)
        return sum(losses), sum(sample_sizes), totals

    def state_dict(self) -> dict[str, Any]:
        """Return the notes that fairseq stores in each checkpoint, so that it can be used without its data."""
        manifest = self.data.manifest
        tokenizer = files_of(self.data.path / TOKENIZER)
        test_texts_seen = bool(manifest and manifest.test_texts_seen)
        if self.starting_notes:
            tokenizer = tokenizer or self.starting_notes.tokenizer
            test_texts_seen = test_texts_seen or self.starting_notes.test_texts_seen
        notes = replace(
            Notes.of_subwords(self.vocabulary, tokenizer, manifest),
            test_texts_seen=test_texts_seen,
            encoder_config=self.encoder_config,
            classifier_window=self.max_positions() if self.head_classes else None,
        )
        return notes.to_task_state()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.starting_notes = Notes.from_task_state(state_dict, "The checkpoint")
