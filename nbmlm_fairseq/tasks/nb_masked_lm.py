"""``--task nb_masked_lm``: stock ``masked_lm``, with targets drawn by Naive Bayes importance."""

import logging
import re
from dataclasses import dataclass, field, make_dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Optional

import numpy as np
from fairseq import utils
from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from fairseq.tasks import register_task
from fairseq.tasks.language_modeling import SAMPLE_BREAK_MODE_CHOICES
from fairseq.tasks.masked_lm import MaskedLMConfig, MaskedLMTask
from omegaconf import open_dict

from nbmlm_fairseq.compat import plain_errors
from nbmlm_fairseq.compat.configs import registered_name
from nbmlm_fairseq.compat.data import sample_spans
from nbmlm_fairseq.criterions.losses import MaskedLmLoss
from nbmlm_fairseq.datadir import binarized
from nbmlm_fairseq.datadir.binarized import read_dictionary
from nbmlm_fairseq.datadir.directory import DICTIONARY, DataDirectory
from nbmlm_fairseq.datadir.manifest import SUBWORDS
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.masking.masker import UNIFORM_LOGITS, Masker, MaskRates, PositionLogits
from nbmlm_fairseq.masking.schemes import (
    OWN_SCHEMES,
    SCHEMES,
    UNIFORM,
    Option,
    all_options,
    find_scheme,
    listed_temperature,
    own_temperatures,
    short_name,
)
from nbmlm_fairseq.masking.schemes.own import file_of
from nbmlm_fairseq.models.fast_roberta import FastRoberta
from nbmlm_fairseq.models.hf_encoder import HfEncoder
from nbmlm_fairseq.tasks.run.starting import Inputs, digest_of, digest_of_data, summed_scores
from nbmlm_fairseq.tasks.transformer.base import EncoderTask
from nbmlm_fairseq.tasks.transformer.datasets import MaskedDataset
from nbmlm_fairseq.tasks.transformer.setup import EncoderOptions
from nbmlm_fairseq.tokens.subwords import Spelling
from nbmlm_fairseq.tokens.windows import LONG_DOCUMENTS, WINDOW, Windows

log = logging.getLogger(__name__)

VALIDATION_SEED = 0  # not --seed, so that every run is scored on the same masks
_TINY_SAMPLE_SIZE = 1e-9
_RECORDED_SAMPLES = 100  # a checkpoint keeps their masking scores, which a resumed run must match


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
    masking: str = field(
        default="nb", metadata={"help": f"the scheme that scores positions: {', '.join(SCHEMES)}, or {OWN_SCHEMES}"}
    )
    nb_temperature: Optional[float] = field(
        default=None,
        metadata={
            "help": "the temperature T: positions are masked in proportion to exp(score / T) "
            f"(default: the scheme's own, which is {own_temperatures()})"
        },
    )
    default_temperatures: str = field(
        default="",
        metadata={"help": "temperatures that replace the schemes' own defaults, written as nb=0.1,frequency=2.5"},
    )
    snapshots: str = field(
        default="",
        metadata={"help": "the updates after which the weights are kept as snapshot_N.pt, written as 100,200"},
    )
    long_documents: ChoiceEnum(LONG_DOCUMENTS) = field(  # type: ignore[valid-type]
        default="first",
        metadata={"help": "which windows of a long document to train on: the first, a random one each epoch, or all"},
    )
    # These are stock options, with the paper's defaults.
    sample_break_mode: SAMPLE_BREAK_MODE_CHOICES = field(
        default="eos", metadata={"help": "eos makes each document one sample; the other modes are as in masked_lm"}
    )
    tokens_per_sample: int = field(
        default=WINDOW, metadata={"help": "the window: the most tokens in a sample, counting <s> and </s>"}
    )
    mask_whole_words: bool = field(
        default=False, metadata={"help": "mask whole words; a word has the highest score among its tokens"}
    )


@register_task("nb_masked_lm", dataclass=NbMaskedLMConfig)
class NbMaskedLMTask(EncoderTask, MaskedLMTask):
    cfg: NbMaskedLMConfig
    _model_computes_loss = False

    def __init__(self, cfg: NbMaskedLMConfig) -> None:
        super().__init__(cfg)
        if cfg.mask_multiple_length != 1 or cfg.mask_stdev:
            raise NbmlmError("nb_masked_lm masks no spans. Leave out --mask-multiple-length and --mask-stdev.")
        self.shard_paths = self._find_shards()
        self.shard_count = len(self.shard_paths)
        self.temperature = self._settle_temperature()
        self.snapshots = _parse_snapshots(str(cfg.snapshots))
        self.mask_idx = self.vocabulary.specials.mask  # the stock task's name for it
        self.rates = MaskRates(cfg.mask_prob, cfg.random_token_prob, cfg.leave_unmasked_prob)

    def open_data(self) -> DataDirectory:
        """Open the first of the directories that the user named. It has the dictionary and the weights."""
        return DataDirectory(_named_directories(self.cfg.data)[0]).require(SUBWORDS)

    def read_inputs(self, split: str) -> Inputs:
        """Of several shards, only the first is read, as a whole corpus would hold up every start."""
        dataset = self.make_dataset(split, epoch=1, combine=True, quiet=True)
        samples = [dataset[index].ids for index in range(min(len(dataset), _RECORDED_SAMPLES))]
        texts = map(binarized.read_items, _with_numbered_files(self.shard_paths[0] / split))
        file = file_of(find_scheme(self.cfg.masking), Path(self.cfg.nb_weights or self.data.path))
        return Inputs(
            data=self.data.path,
            data_digest=digest_of_data(texts),
            masking_file=file,
            masking_digest=digest_of(file.read_bytes()) if file else None,
            masking_scores=summed_scores(self._logits.scores, samples),
        )

    def facts_for_model_card(self) -> dict[str, Any]:
        texts = self.data.manifest.counts["adapt"]["train"] if self.data.manifest else None
        scheme = short_name(str(self.cfg.masking))
        return {"adaptation": {"scheme": scheme, "temperature": self.temperature, "texts": texts}}

    def _find_shards(self) -> list[Path]:
        """Return the directories to train on in turn: those that the user named, or those that the manifest lists."""
        paths = _named_directories(self.cfg.data)
        if len(paths) == 1 and self.data.manifest:
            paths = [self.data.path / shard for shard in self.data.manifest.shards]
        if len(paths) > 1:
            log.info("Training on %d shards in turn. fairseq counts each as an epoch", len(paths))
        for path in paths[1:]:
            if (path / DICTIONARY).exists():
                other = DataDirectory(path).vocabulary
                self.vocabulary.check(f"The shard {path}", other.hash, len(other))
        return paths

    def _settle_temperature(self) -> float:
        """Return the temperature. A default is written into the config, so that checkpoints record it."""
        cfg = self.cfg
        if cfg.nb_temperature is None:
            cfg.nb_temperature = listed_temperature(cfg.masking, cfg.default_temperatures)
            if self.whole_config is not None:  # the task's own config is a copy
                with open_dict(self.whole_config.task):
                    self.whole_config.task.nb_temperature = cfg.nb_temperature
        description = [cfg.masking]
        if cfg.masking != UNIFORM:
            description.append(f"at T = {cfg.nb_temperature:g}")
        for option in find_scheme(cfg.masking).options:
            if (value := getattr(cfg, option.name)) is not None:
                description.append(f"{option.name} = {value}")
        log.info("Masking: %s", ", ".join(description))
        return cfg.nb_temperature

    def fit_to_model(self, model: Any) -> None:
        self._model_computes_loss = isinstance(model, FastRoberta | HfEncoder)
        positions = model.max_positions()
        if positions and self.cfg.tokens_per_sample > positions:
            raise NbmlmError(f"The model takes {positions} tokens at most. Lower --tokens-per-sample to that.")

    @plain_errors()
    def build_criterion(self, cfg: Any) -> Any:
        name = registered_name(cfg)
        if name == "cross_entropy":  # fairseq's default, so the user gave none
            raise NbmlmError("nb_masked_lm needs --criterion masked_lm.")
        if name == "masked_lm" and self._model_computes_loss and not cfg.tpu:
            return MaskedLmLoss(cfg, self)
        return super().build_criterion(cfg)

    def make_dataset(self, split: str, epoch: int, combine: bool, quiet: bool = False) -> MaskedDataset:
        training = self.is_training_split(split)
        first_prefix = self.shard_paths[(epoch - 1) % self.shard_count] / split
        prefixes = _with_numbered_files(first_prefix) if combine else [first_prefix]
        files = [self._read_windows(prefix, training, quiet) for prefix in prefixes]
        if all(len(windows) == 0 for windows in files):
            advice = "Preprocess again" if training else "Preprocess again with --holdout, or pass --disable-validation"
            raise NbmlmError(f"{first_prefix}.bin holds no text. {advice}.")

        pad = self.vocabulary.specials.pad
        if training:
            return MaskedDataset(files, self._logits, self._masker, pad=pad, seed=self.cfg.seed)
        # Validation masks are uniform and by token under any options, so that losses compare across runs.
        plain_masker = Masker(self.vocabulary, self.rates)
        return MaskedDataset(files, UNIFORM_LOGITS, plain_masker, pad=pad, seed=VALIDATION_SEED, same_every_epoch=True)

    def _read_windows(self, prefix: Path, training: bool, quiet: bool) -> Windows:
        """Return the samples of PREFIX.bin, before masking."""
        cfg = self.cfg
        items = binarized.read_items(prefix)
        if self.data.manifest is None and not quiet:  # we did not write this file, so its ids may not fit
            self.data.check_ids(items, Path(f"{prefix}.bin"))
        if not training:
            long_documents = "first"
        elif str(cfg.shorten_method) == "random_crop":  # the stock task's way to ask for it
            long_documents = "random"
        else:
            long_documents = str(cfg.long_documents)
        spans = sample_spans(items, str(cfg.sample_break_mode), cfg.tokens_per_sample)
        windows = Windows(items.ids, spans, self.vocabulary.specials, cfg.tokens_per_sample, long_documents)
        log.log(logging.DEBUG if quiet else logging.INFO, "%s: %s", prefix, windows.report())
        return windows

    @cached_property
    def _logits(self) -> PositionLogits:
        options = {option.name: getattr(self.cfg, option.name) for option in all_options()}
        scores = find_scheme(self.cfg.masking).build(self.data, options)
        return PositionLogits(scores, self.temperature)

    @cached_property
    def _masker(self) -> Masker:
        spelling = Spelling.of(self.vocabulary) if self.cfg.mask_whole_words else None
        frequencies = None
        if self.cfg.freq_weighted_replacement:
            _, counts = read_dictionary(self.data.path / DICTIONARY)
            frequencies = np.pad(counts, (0, len(self.vocabulary) - len(counts)))  # <mask> may not be in the file
        return Masker(self.vocabulary, self.rates, spelling, frequencies)

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        # A batch of unknown tokens alone has no target, and the stock criterion would divide by zero.
        if not sum(output.get("sample_size", 0) for output in logging_outputs):
            logging_outputs = [*logging_outputs, {"sample_size": _TINY_SAMPLE_SIZE}]
        super().reduce_metrics(logging_outputs, criterion)

    def has_sharded_data(self, split: str) -> bool:
        return self.shard_count > 1

    def max_positions(self) -> int:
        return self.cfg.tokens_per_sample


def _named_directories(data: str) -> list[Path]:
    """Split fairseq's ``dir1:dir2``, unless the colon belongs to the name of one directory."""
    if Path(data).is_dir():
        return [Path(data)]
    return [Path(path) for path in utils.split_paths(data)]


def _with_numbered_files(prefix: Path) -> list[Path]:
    """Return the prefix, such as DIR/train, and then DIR/train1, DIR/train2 and so on for as long as they exist."""
    prefixes = [prefix]
    while True:
        numbered = Path(f"{prefix}{len(prefixes)}")
        if not binarized.exists(numbered):
            return prefixes
        prefixes.append(numbered)


def _parse_snapshots(listed: str) -> set[int]:
    if not re.fullmatch(r"[\d, ]*", listed):
        raise NbmlmError(f"--snapshots takes numbers of updates, as in 100,200, not {listed!r}.")
    return {int(number) for number in re.findall(r"\d+", listed)}
