"""``--task nb_masked_lm``: stock ``masked_lm``, with targets drawn by Naive Bayes importance."""

import json
import logging
from argparse import ArgumentParser
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import count, takewhile
from pathlib import Path
from typing import Any, Optional

import numpy as np
from fairseq import utils
from fairseq.dataclass import ChoiceEnum
from fairseq.tasks import FairseqTask, register_task
from fairseq.tasks.language_modeling import SAMPLE_BREAK_MODE_CHOICES
from fairseq.tasks.masked_lm import MaskedLMConfig, MaskedLMTask

from nbmlm_fairseq.bridge import repairs, run
from nbmlm_fairseq.bridge.checkpoints import Notes, files_of
from nbmlm_fairseq.bridge.datasets import MaskedDataset, spans_of
from nbmlm_fairseq.bridge.dictionary import VocabularyDictionary
from nbmlm_fairseq.bridge.starting import check_start
from nbmlm_fairseq.datadir import binarized
from nbmlm_fairseq.datadir.dictionary import read_dictionary
from nbmlm_fairseq.datadir.directory import DICTIONARY, TOKENIZER, DataDirectory
from nbmlm_fairseq.datadir.manifest import SUBWORDS
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.masking.masker import Masker, MaskRates
from nbmlm_fairseq.masking.schemes import DEFAULT_TEMPERATURE, make_scheme, uniform
from nbmlm_fairseq.masking.windows import LONG_DOCUMENTS, WINDOW, Windows
from nbmlm_fairseq.models.hf_encoder import HfEncoder
from nbmlm_fairseq.tokens.spelling import Spelling

log = logging.getLogger(__name__)

VALIDATION_SEED = 0  # not --seed, so that every run is scored on the same masks


@dataclass
class NbMaskedLMConfig(MaskedLMConfig):
    masking: str = field(default="nb", metadata={"help": "how targets are drawn: nb or uniform"})
    nb_temperature: float = field(default=DEFAULT_TEMPERATURE, metadata={"help": "T in exp(importance / T)"})
    nb_weights: Optional[str] = field(default=None, metadata={"help": "default: nb_weights.tsv in the data directory"})
    long_documents: ChoiceEnum(LONG_DOCUMENTS) = field(  # type: ignore[valid-type]
        default="first", metadata={"help": "of a long document, take the first window, a fresh random one, or all"}
    )
    warmup_fraction: float = field(
        default=0.0, metadata={"help": "share of the updates to warm up for, if --warmup-updates is 0"}
    )
    require_pretrained: bool = field(default=False, metadata={"help": "refuse to start from random weights"})
    # Stock options, with the paper's defaults.
    sample_break_mode: SAMPLE_BREAK_MODE_CHOICES = field(
        default="eos", metadata={"help": "eos: one document a sample; none, complete, complete_doc: as in masked_lm"}
    )
    tokens_per_sample: int = field(default=WINDOW, metadata={"help": "the window, with both end tokens"})
    mask_whole_words: bool = field(default=False, metadata={"help": "draw whole words, each by its highest score"})
    reuse_dataloader: bool = field(default=False, metadata={"help": "no effect: each epoch gets new workers"})


@register_task("nb_masked_lm", dataclass=NbMaskedLMConfig)
class NbMaskedLMTask(MaskedLMTask):
    cfg: NbMaskedLMConfig

    def __init__(self, cfg: NbMaskedLMConfig) -> None:
        FairseqTask.__init__(self, cfg)  # the stock one would add <mask> to BERT's dictionary
        if cfg.mask_multiple_length != 1 or cfg.mask_stdev:
            raise NbmlmError("nb_masked_lm draws no spans. Leave out --mask-multiple-length and --mask-stdev.")
        if not 0 <= cfg.warmup_fraction <= 1:
            raise NbmlmError(f"--warmup-fraction must be from 0 to 1, not {cfg.warmup_fraction}.")
        self.root = run.whole_config(cfg)
        self.shards = [Path(path) for path in utils.split_paths(cfg.data)]
        self.data = DataDirectory(self.shards[0]).require(SUBWORDS)
        self.vocabulary = self.data.vocabulary
        for shard in self.shards[1:]:
            if (shard / DICTIONARY).exists():
                other = DataDirectory(shard).vocabulary
                self.vocabulary.check(f"The shard {shard}", other.hash, len(other))
        self.dictionary, self.mask_idx = VocabularyDictionary(self.vocabulary), self.vocabulary.specials.mask
        self.rates = MaskRates(cfg.mask_prob, cfg.random_token_prob, cfg.leave_unmasked_prob)
        self.inherited: Optional[Notes] = None  # from the checkpoint that the model starts from
        self.encoder_config: Optional[dict[str, Any]] = None

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        parser.set_defaults(total_num_update=0)  # left out, it would end in a Hydra traceback; we fill it in

    @classmethod
    @run.plain_errors()
    def setup_task(cls, cfg: NbMaskedLMConfig, **_: Any) -> "NbMaskedLMTask":
        return cls(cfg)

    @run.plain_errors()
    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        if self.root is not None and not from_checkpoint:
            self._prepare_training(cfg)
        model = super().build_model(cfg, from_checkpoint)
        repairs.drop_unused_copies(model)
        if isinstance(model, HfEncoder):
            self.encoder_config = json.loads(model.model.config.to_json_string(use_diff=False))
        if self.cfg.tokens_per_sample > (model.max_positions() or np.inf):
            raise NbmlmError(f"The model takes {model.max_positions()} tokens. Lower --tokens-per-sample to that.")
        return model

    def _prepare_training(self, model_config: Any) -> None:
        """Refuses what it can before the model is built, and completes fairseq's config."""
        root, is_hf = self.root, model_config._name == "hf_encoder"
        if getattr(root.criterion, "_name", None) == "cross_entropy" or root.optimizer is None:
            raise NbmlmError("nb_masked_lm needs --criterion masked_lm, and an optimiser, such as --optimizer adam.")
        if getattr(model_config, "hf_model", None) and not is_hf:
            raise NbmlmError("model.hf_model is for hf_encoder. Add model._name=hf_encoder.")

        @cache
        def batches(shard: int) -> int:
            dataset = self._dataset(root.dataset.train_subset, shard + 1, combine=True, quiet=True)
            limits = root.dataset.max_tokens, root.dataset.batch_size, root.dataset.required_batch_size_multiple
            self.filter_indices_by_size(np.arange(len(dataset)), dataset, root.dataset.max_tokens)
            return len(dataset.batch_by_size(dataset.ordered_indices(), *limits))

        batches(0)  # so that a fault in the data or the table shows now
        start, resumed = run.starting_checkpoint(root)
        if start:
            start.check_dictionary(self.vocabulary)
            check_start(start, model_config, resumed, self.vocabulary.specials.pad)
            self.inherited = start.notes
        elif not is_hf and self.cfg.require_pretrained:
            raise NbmlmError(
                "No pretrained weights were given. Set checkpoint.finetune_from_model (see `nbmlm convert`), or "
                "model._name=hf_encoder model.hf_model=NAME, or task.require_pretrained=false to start from nothing."
            )
        elif not is_hf:
            log.warning("Training from random weights. To adapt a pretrained model, give --finetune-from-model")
        run.adapt_to_cpu(root)
        run.fit_schedule(root, lambda epoch: batches((epoch - 1) % len(self.shards)), self.cfg.warmup_fraction)
        run.log_effective_batch(root)

    @run.plain_errors()
    def load_dataset(self, split: str, epoch: int = 1, combine: bool = False, **_: Any) -> None:
        if self._is_training(split) or self.root is None or not self.root.dataset.disable_validation:
            self.datasets[split] = self._dataset(split, epoch, combine)

    def _is_training(self, split: str) -> bool:
        return split == ("train" if self.root is None else self.root.dataset.train_subset)

    def _dataset(self, split: str, epoch: int, combine: bool, quiet: bool = False) -> MaskedDataset:
        cfg, specials, training = self.cfg, self.vocabulary.specials, self._is_training(split)
        first = self.shards[(epoch - 1) % len(self.shards)] / split
        more = takewhile(binarized.exists, (Path(f"{first}{number}") for number in count(1))) if combine else ()
        long_documents = "random" if str(cfg.shorten_method) == "random_crop" else str(cfg.long_documents)
        parts = []
        for prefix in (first, *more):
            items = binarized.read_items(prefix)
            if self.data.manifest is None and not quiet:
                self.data.check_ids(items, Path(f"{prefix}.bin"))
            spans = spans_of(items, str(cfg.sample_break_mode), cfg.tokens_per_sample)
            parts.append(
                Windows(items.ids, spans, specials, cfg.tokens_per_sample, long_documents if training else "first")
            )
            log.log(logging.DEBUG if quiet else logging.INFO, "%s: %s", prefix, parts[-1].report())
        if not any(map(len, parts)):
            advice = "Preprocess again" + ("." if training else " with --holdout, or pass --disable-validation.")
            raise NbmlmError(f"{first}.bin holds no text. {advice}")
        if training:
            return MaskedDataset(parts, self._scheme, self._masker, specials.pad, cfg.seed)
        return MaskedDataset(parts, uniform, Masker(self.vocabulary, self.rates), specials.pad, VALIDATION_SEED, True)

    @cached_property
    def _scheme(self) -> Any:
        return make_scheme(self.cfg.masking, self.cfg.nb_temperature, lambda: self.data.scores(self.cfg.nb_weights))

    @cached_property
    def _masker(self) -> Masker:
        words = Spelling.of(self.vocabulary) if self.cfg.mask_whole_words else None
        frequencies = None
        if self.cfg.freq_weighted_replacement:
            counts = read_dictionary(self.data.path / DICTIONARY)[1]
            frequencies = np.pad(counts, (0, len(self.vocabulary) - len(counts)))
        return Masker(self.vocabulary, self.rates, words, frequencies)

    @run.plain_errors()
    def filter_indices_by_size(
        self, indices: np.ndarray, dataset: Any, max_positions: Any = None, ignore_invalid_inputs: bool = False
    ) -> np.ndarray:
        """The stock one drops samples that are longer than --max-tokens."""
        if max_positions and (longest := dataset.sizes.max()) > max_positions:
            raise NbmlmError(
                f"A sample has {longest} tokens. Raise --max-tokens to that, or lower --tokens-per-sample."
            )
        return indices

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        # A batch of unknown tokens alone has no target, and the stock criterion would divide by zero.
        if not sum(output.get("sample_size", 0) for output in logging_outputs):
            logging_outputs = [*logging_outputs, {"sample_size": 1e-9}]
        super().reduce_metrics(logging_outputs, criterion)

    def max_positions(self) -> int:
        return self.cfg.tokens_per_sample

    def state_dict(self) -> dict[str, Any]:
        manifest, inherited = self.data.manifest, self.inherited
        tokenizer = files_of(self.data.path / TOKENIZER) or (inherited.tokenizer if inherited else {})
        return replace(
            Notes.of_subwords(self.vocabulary, tokenizer),
            classes=manifest.classes if manifest else [],
            test_texts_seen=any(source and source.test_texts_seen for source in (manifest, inherited)),
            cleaning=manifest.settings["cleaning"] if manifest else {},
            encoder_config=self.encoder_config,
        ).to_task_state()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.inherited = Notes.from_task_state(state_dict, "The checkpoint")
