"""``--task nb_masked_lm``: stock ``masked_lm``, with targets drawn by Naive Bayes importance."""

import logging
import re
from dataclasses import dataclass, field, make_dataclass
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path
from typing import Any, Optional

import numpy as np
from fairseq import utils
from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from fairseq.tasks import register_task
from fairseq.tasks.language_modeling import SAMPLE_BREAK_MODE_CHOICES
from fairseq.tasks.masked_lm import MaskedLMConfig, MaskedLMTask
from omegaconf import open_dict

from nbmlm_fairseq.bridge import run
from nbmlm_fairseq.bridge.datasets import MaskedDataset, spans_of
from nbmlm_fairseq.bridge.encoder_task import EncoderTask
from nbmlm_fairseq.bridge.roberta import FastRoberta
from nbmlm_fairseq.criterions.masked_lm import MaskedLmLoss
from nbmlm_fairseq.datadir import binarized
from nbmlm_fairseq.datadir.dictionary import read_dictionary
from nbmlm_fairseq.datadir.directory import DICTIONARY, DataDirectory
from nbmlm_fairseq.datadir.manifest import SUBWORDS
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.masking.logits import UNIFORM_LOGITS, PositionLogits
from nbmlm_fairseq.masking.masker import Masker, MaskRates
from nbmlm_fairseq.masking.schemes import (
    SCHEMES,
    Option,
    all_options,
    find_scheme,
    listed_temperature,
    own_temperatures,
)
from nbmlm_fairseq.models.hf_encoder import HfEncoder
from nbmlm_fairseq.tasks.options import EncoderOptions
from nbmlm_fairseq.tokens.spelling import Spelling
from nbmlm_fairseq.tokens.windows import LONG_DOCUMENTS, WINDOW, Windows

log = logging.getLogger(__name__)

VALIDATION_SEED = 0  # not --seed, so that every run is scored on the same masks


def _config_field(option: Option) -> tuple[str, Any, Any]:
    """Describe a scheme's option as a field of fairseq's config, which holds a path as a string."""
    kind: Any = str if option.type is Path else option.type
    if option.default is None:
        kind = Optional[kind]
    return option.name, kind, field(default=option.default, metadata={"help": option.help})


# The options of all masking schemes, such as nb_weights and pmi_min_df, come from their registry.
SchemeOptions: Any = make_dataclass("SchemeOptions", map(_config_field, all_options()), bases=(FairseqDataclass,))


@dataclass
class NbMaskedLMConfig(SchemeOptions, EncoderOptions, MaskedLMConfig):
    masking: str = field(default="nb", metadata={"help": f"how targets are drawn: one of {', '.join(SCHEMES)}"})
    nb_temperature: Optional[float] = field(
        default=None, metadata={"help": f"T in exp(score / T); default: the scheme's own ({own_temperatures()})"}
    )
    default_temperatures: str = field(default="", metadata={"help": "other defaults, as in nb=0.1,frequency=2.5"})
    snapshots: str = field(default="", metadata={"help": "updates after which to keep the weights, as in 100,200"})
    long_documents: ChoiceEnum(LONG_DOCUMENTS) = field(  # type: ignore[valid-type]
        default="first", metadata={"help": "of a long document, take the first window, a fresh random one, or all"}
    )
    # Stock options, with the paper's defaults.
    sample_break_mode: SAMPLE_BREAK_MODE_CHOICES = field(
        default="eos", metadata={"help": "eos: one document a sample; none, complete, complete_doc: as in masked_lm"}
    )
    tokens_per_sample: int = field(default=WINDOW, metadata={"help": "the window, with both end tokens"})
    mask_whole_words: bool = field(default=False, metadata={"help": "draw whole words, each by its highest score"})


@register_task("nb_masked_lm", dataclass=NbMaskedLMConfig)
class NbMaskedLMTask(EncoderTask, MaskedLMTask):
    cfg: NbMaskedLMConfig
    _model_takes_targets = False

    def __init__(self, cfg: NbMaskedLMConfig) -> None:
        if cfg.mask_multiple_length != 1 or cfg.mask_stdev:
            raise NbmlmError("nb_masked_lm draws no spans. Leave out --mask-multiple-length and --mask-stdev.")
        self.paths = [Path(cfg.data)] if Path(cfg.data).is_dir() else list(map(Path, utils.split_paths(cfg.data)))
        super().__init__(cfg, DataDirectory(self.paths[0]).require(SUBWORDS))
        if len(self.paths) == 1 and self.data.manifest:
            self.paths = [self.data.path / shard for shard in self.data.manifest.shards]
        if len(self.paths) > 1:
            log.info("Training on %d shards in turn. fairseq counts each as an epoch", len(self.paths))
        if cfg.nb_temperature is None:
            cfg.nb_temperature = listed_temperature(cfg.masking, cfg.default_temperatures)
            if self.root is not None:  # so that the checkpoint records it
                with open_dict(self.root.task):
                    self.root.task.nb_temperature = cfg.nb_temperature
        log.info("Masking: %s", cfg.masking + f", at T = {cfg.nb_temperature:g}" * (cfg.masking != "uniform"))
        if not re.fullmatch(r"[\d, ]*", str(cfg.snapshots)):
            raise NbmlmError(f"--snapshots takes numbers of updates, as in 100,200, not {cfg.snapshots!r}.")
        self.snapshots = set(map(int, re.findall(r"\d+", str(cfg.snapshots))))
        for shard in self.paths[1:]:
            if (shard / DICTIONARY).exists():
                other = DataDirectory(shard).vocabulary
                self.vocabulary.check(f"The shard {shard}", other.hash, len(other))
        self.shards, self.mask_idx = len(self.paths), self.vocabulary.specials.mask
        self.rates = MaskRates(cfg.mask_prob, cfg.random_token_prob, cfg.leave_unmasked_prob)

    def fit_to_model(self, model: Any) -> None:
        self._model_takes_targets = isinstance(model, FastRoberta | HfEncoder)
        if self.cfg.tokens_per_sample > (model.max_positions() or np.inf):
            raise NbmlmError(f"The model takes {model.max_positions()} tokens. Lower --tokens-per-sample to that.")

    @run.plain_errors()
    def build_criterion(self, cfg: Any) -> Any:
        if getattr(cfg, "_name", None) == "cross_entropy":  # fairseq's default
            raise NbmlmError("nb_masked_lm needs --criterion masked_lm.")
        if getattr(cfg, "_name", None) == "masked_lm" and self._model_takes_targets and not cfg.tpu:
            return MaskedLmLoss(cfg, self)
        return super().build_criterion(cfg)

    def make_dataset(self, split: str, epoch: int, combine: bool, quiet: bool = False) -> MaskedDataset:
        cfg, specials, training = self.cfg, self.vocabulary.specials, self.is_training(split)
        first = self.paths[(epoch - 1) % self.shards] / split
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
            return MaskedDataset(parts, self._logits, self._masker, specials.pad, cfg.seed)
        return MaskedDataset(
            parts, UNIFORM_LOGITS, Masker(self.vocabulary, self.rates), specials.pad, VALIDATION_SEED, True
        )

    @cached_property
    def _logits(self) -> PositionLogits:
        cfg = self.cfg
        assert cfg.nb_temperature is not None
        options = {option.name: getattr(cfg, option.name) for option in all_options()}
        return PositionLogits(find_scheme(cfg.masking).build(self.data, options), cfg.nb_temperature)

    @cached_property
    def _masker(self) -> Masker:
        words = Spelling.of(self.vocabulary) if self.cfg.mask_whole_words else None
        frequencies = None
        if self.cfg.freq_weighted_replacement:
            counts = read_dictionary(self.data.path / DICTIONARY)[1]
            frequencies = np.pad(counts, (0, len(self.vocabulary) - len(counts)))
        return Masker(self.vocabulary, self.rates, words, frequencies)

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        # A batch of unknown tokens alone has no target, and the stock criterion would divide by zero.
        if not sum(output.get("sample_size", 0) for output in logging_outputs):
            logging_outputs = [*logging_outputs, {"sample_size": 1e-9}]
        super().reduce_metrics(logging_outputs, criterion)

    def has_sharded_data(self, split: str) -> bool:
        return self.shards > 1

    def max_positions(self) -> int:
        return self.cfg.tokens_per_sample
