"""What adapting and fine-tuning a transformer share: the dictionary, the start, the schedule and the checkpoint."""

from __future__ import annotations

import json
import logging
from argparse import ArgumentParser
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from fairseq.tasks import FairseqTask
from omegaconf import OmegaConf
from torch.nn import Embedding

from nbmlm_fairseq.bridge import repairs, run, signals
from nbmlm_fairseq.bridge.adam import use_fused_adam
from nbmlm_fairseq.bridge.datasets import ByLength, in_slices
from nbmlm_fairseq.bridge.dictionary import VocabularyDictionary
from nbmlm_fairseq.bridge.roberta import speed_up
from nbmlm_fairseq.bridge.starting import check_start
from nbmlm_fairseq.checkpoints.checkpoint import Notes, files_of
from nbmlm_fairseq.datadir.directory import TOKENIZER, DataDirectory
from nbmlm_fairseq.datadir.manifest import SUBWORDS
from nbmlm_fairseq.encoders.memory import reuse_memory
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

_STATES_AT_ONCE = 1 << 20  # tokens times the model's width


class EncoderTask(FairseqTask):
    """Stands before a stock task among the bases. The config has the fields of ``EncoderOptions``."""

    shards = 1
    head_classes: list[str] | None = None  # of a classifier

    def __init__(self, cfg: Any, data: DataDirectory) -> None:
        FairseqTask.__init__(self, cfg)  # the stock tasks would add <mask> to BERT's dictionary
        if not 0 <= cfg.warmup_fraction <= 1:
            raise NbmlmError(f"--warmup-fraction must be from 0 to 1, not {cfg.warmup_fraction}.")
        self.root, self.data, self.vocabulary = run.whole_config(cfg), data, data.vocabulary
        self.dictionary = VocabularyDictionary(self.vocabulary)
        self.inherited: Notes | None = None  # from the checkpoint that the model starts from
        self.encoder_config: dict[str, Any] | None = None

    def make_dataset(self, split: str, epoch: int, combine: bool, quiet: bool = False) -> ByLength:
        raise NotImplementedError

    def fit_to_model(self, model: Any) -> None:
        raise NotImplementedError

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        parser.set_defaults(total_num_update=0)  # left out, it would end in a Hydra traceback; we fill it in

    @classmethod
    @run.plain_errors()
    def setup_task(cls, cfg: Any, **_: Any) -> EncoderTask:
        return cls(cfg)  # type: ignore[call-arg]

    @run.plain_errors()
    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        training = self.root is not None and not from_checkpoint
        if training:
            self._check_start(cfg)
        model = FairseqTask.build_model(self, cfg, from_checkpoint)
        repairs.close_config(cfg)
        repairs.drop_unused_copies(model)
        speed_up(model)
        if cfg._name == "hf_encoder":
            self.encoder_config = json.loads(model.model.config.to_json_string(use_diff=False))
        self.fit_to_model(model)
        width = next(module for module in model.modules() if isinstance(module, Embedding)).embedding_dim
        self._tokens_at_once = _STATES_AT_ONCE // width
        if training:
            self._complete_config()
        return model

    def _check_start(self, model_config: Any) -> None:
        if self.root.optimizer is None:
            raise NbmlmError("No optimiser was given. Add --optimizer adam, and a rate such as --lr 1e-4.")
        start, resumed = run.starting_checkpoint(self.root)
        # The shipped configs list hf_model. In those, the weights that are given choose the architecture.
        from_hf = start and start.notes and start.notes.features == SUBWORDS and start.notes.encoder_config
        if OmegaConf.is_config(model_config) and "hf_model" in model_config and (from_hf or model_config.hf_model):
            model_config._name = "hf_encoder"
        is_hf = model_config._name == "hf_encoder"
        if start:
            start.check_dictionary(self.vocabulary)
            check_start(start, model_config, resumed, self.vocabulary.specials.pad, bool(self.head_classes))
            self.inherited = start.notes
        elif not is_hf and self.cfg.require_pretrained:
            raise NbmlmError(
                "No pretrained weights were given. Set checkpoint.finetune_from_model (see `nbmlm convert`), or "
                "model.hf_model=NAME, or task.require_pretrained=false to start from nothing."
            )
        elif not is_hf:
            log.warning("Training from random weights. To start from pretrained ones, give --finetune-from-model")

    def _complete_config(self) -> None:
        root, config = self.root, self.root.dataset

        @cache
        def batches(shard: int) -> int:
            dataset = self.make_dataset(config.train_subset, shard + 1, combine=True, quiet=True)
            order = self.filter_indices_by_size(dataset.ordered_indices(), dataset, config.max_tokens)
            return len(
                dataset.batch_by_size(order, config.max_tokens, config.batch_size, config.required_batch_size_multiple)
            )

        run.adapt_to_cpu(root)
        run.fork_loader_workers()
        run.share_batch(root, self.cfg.shared_batch)
        use_fused_adam(root)
        run.fit_schedule(root, lambda epoch: batches((epoch - 1) % self.shards), self.cfg.warmup_fraction)
        run.log_effective_batch(root)

    def begin_epoch(self, epoch: int, model: Any) -> None:
        signals.guard_the_run(self.root)
        reuse_memory()  # not before, or what loading a checkpoint takes would be kept too

    def train_step(self, sample: dict[str, Any], model: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any, Any]:
        """On a CPU a large batch is no faster than its slices, which take less memory and stay in the cache."""
        slices = in_slices(sample, self._tokens_at_once) if sample["target"].is_cpu else [sample]
        losses, sizes, outputs = zip(
            *(FairseqTask.train_step(self, part, model, *args, **kwargs) for part in slices), strict=True
        )
        return sum(losses), sum(sizes), {key: sum(output[key] for output in outputs) for key in outputs[0]}

    def is_training(self, split: str) -> bool:
        return split == ("train" if self.root is None else self.root.dataset.train_subset)

    @run.plain_errors()
    def load_dataset(self, split: str, epoch: int = 1, combine: bool = False, **_: Any) -> None:
        if self.is_training(split) or self.root is None or not self.root.dataset.disable_validation:
            self.datasets[split] = self.make_dataset(split, epoch, combine)

    @run.plain_errors()
    def filter_indices_by_size(
        self, indices: np.ndarray, dataset: Any, max_positions: Any = None, ignore_invalid_inputs: bool = False
    ) -> np.ndarray:
        """The stock one drops samples that are longer than --max-tokens."""
        if max_positions and (longest := dataset.sizes.max()) > max_positions:
            raise NbmlmError(f"A sample has {longest} tokens. Raise --max-tokens to that, or shorten the window.")
        return indices

    def state_dict(self) -> dict[str, Any]:
        manifest, inherited = self.data.manifest, self.inherited
        tokenizer = files_of(self.data.path / TOKENIZER) or (inherited.tokenizer if inherited else {})
        return replace(
            Notes.of_subwords(self.vocabulary, tokenizer, manifest),
            test_texts_seen=any(source and source.test_texts_seen for source in (manifest, inherited)),
            encoder_config=self.encoder_config,
            classifier_window=self.max_positions() if self.head_classes else None,
        ).to_task_state()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.inherited = Notes.from_task_state(state_dict, "The checkpoint")
