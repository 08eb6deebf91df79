"""``--arch hf_encoder``: a masked language model or a classifier from Transformers."""

import json
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Optional

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.models import BaseFairseqModel, register_model

from nbmlm_fairseq.compat import plain_errors
from nbmlm_fairseq.encoders import own_pass, pretrained
from nbmlm_fairseq.encoders.blanks import BlankClassifier, load_masked_model, set_template
from nbmlm_fairseq.encoders.body import Places
from nbmlm_fairseq.encoders.families import Encoder, body_of
from nbmlm_fairseq.encoders.folder import TEMPLATE
from nbmlm_fairseq.encoders.heads import start_from_any_head
from nbmlm_fairseq.encoders.pooled_classifier import PooledClassifier, is_pooled
from nbmlm_fairseq.encoders.sentences import SentenceEncoder
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.subwords import load_subwords
from nbmlm_fairseq.tokens.vocabulary import Vocabulary

HF_ENCODER = "hf_encoder"
_POOLINGS = ("first", "own")


@dataclass
class HfEncoderConfig(FairseqDataclass):
    hf_model: Optional[str] = field(
        default=None,
        metadata={"help": "the model to start from: NAME or NAME@REVISION on the hub, or a Transformers folder"},
    )
    dropout: Optional[float] = field(
        default=None, metadata={"help": "the dropout rate of the hidden states (default: the model's own)"}
    )
    attention_dropout: Optional[float] = field(
        default=None, metadata={"help": "the dropout rate of the attention weights (default: the model's own)"}
    )
    pooling: str = field(
        default="first",
        metadata={
            "help": "what a classifier reads: what Transformers' does, mostly the first position (first), or a "
            "sentence encoder's own pooling, with its prompt and window (own)"
        },
    )
    template: Optional[str] = field(
        default=None,
        metadata={"help": "have a classifier read the masked model at a blank, as in '{text} This is {blank}.'"},
    )
    max_positions: Optional[int] = field(
        default=None, metadata={"help": "the most tokens that the model takes (default: the model's own limit)"}
    )


@dataclass(frozen=True)
class HfEncoderInputs:
    """What the task prepares for the model."""

    vocabulary: Vocabulary  # the data's, which the model's own must match
    classes: Optional[list[str]]  # None for a masked language model
    saved_config: Optional[dict[str, Any]]  # Transformers' config, if a checkpoint is about to supply the weights


@register_model(HF_ENCODER, dataclass=HfEncoderConfig)
class HfEncoder(BaseFairseqModel):
    def __init__(self, model: Any, pad: int, max_positions: Optional[int]) -> None:
        super().__init__()
        self.model = model
        self.pad = pad
        self.prompt_ids: list[int] = []  # a task puts them before each text
        own_limit = pretrained.max_positions(model.config)
        if isinstance(model, PooledClassifier):
            self.prompt_ids = model.prompt_ids
            own_limit = model.window or own_limit
        elif not isinstance(model, BlankClassifier):
            self._encoder = Encoder(model, pad)
        self._max_positions = min(max_positions, own_limit) if max_positions else own_limit

    @classmethod
    @plain_errors()
    def build_model(cls, cfg: HfEncoderConfig, inputs: Any) -> "HfEncoder":
        if not isinstance(inputs, HfEncoderInputs):
            raise NbmlmError("--arch hf_encoder needs --task nb_masked_lm or nb_classify.")
        if cfg.pooling not in _POOLINGS:
            raise NbmlmError(f"--pooling must be {' or '.join(_POOLINGS)}, not {cfg.pooling!r}.")
        if cfg.pooling == "own" and not inputs.classes:
            raise NbmlmError("--pooling own is for --task nb_classify. Leave it out.")
        if cfg.template is not None and (cfg.pooling == "own" or not inputs.classes):
            raise NbmlmError("--template is for --task nb_classify, without --pooling own. Leave it out.")
        if inputs.saved_config:  # nothing need be downloaded
            model = _model_for_checkpoint(inputs.saved_config, cfg, inputs)
        elif cfg.hf_model:
            model = _pretrained_model(cfg.hf_model, cfg, inputs)
            own_pass.check_trainable(_transformer_in(model))
        else:
            raise NbmlmError("--arch hf_encoder needs --hf-model, a hub name or a Transformers folder.")
        return cls(model, inputs.vocabulary.specials.pad, cfg.max_positions)

    def forward(
        self,
        src_tokens: torch.Tensor,
        masked_tokens: Optional[torch.Tensor] = None,
        classification_head_name: Optional[str] = None,
        targets: Optional[torch.Tensor] = None,
        places: Optional[Places] = None,
        **_: Any,
    ) -> tuple[torch.Tensor, dict[str, Any]]:
        """Return a result, with the empty dict of extras that fairseq expects beside it.

        With ``classification_head_name``, the result is the classes' logits. With ``targets``, it is the summed loss.
        Otherwise it is the tokens' logits: at ``masked_tokens`` if that is given, and else at every position.
        ``places`` are worked out here unless the batch brings them.
        """
        if isinstance(self.model, PooledClassifier | BlankClassifier):
            return self.model.classify(src_tokens, src_tokens.ne(self.pad), places), {}
        if classification_head_name:
            return self._encoder.classify(src_tokens, places), {}
        if targets is not None:
            return self._encoder.masked_loss(src_tokens, places or targets.ne(self.pad), targets), {}
        if masked_tokens is not None:
            return self._encoder.masked_logits(src_tokens, masked_tokens.expand_as(src_tokens)), {}
        return self.model(input_ids=src_tokens, attention_mask=src_tokens.ne(self.pad).long()).logits, {}

    def upgrade_state_dict_named(self, state_dict: dict[str, torch.Tensor], name: str) -> None:
        """Let a classifier start from a masked model: drop the other task's weights, and keep our fresh head."""
        own = self.state_dict()
        for key in state_dict.keys() - own.keys():
            del state_dict[key]
        for key, fresh in own.items():
            is_lacking = key not in state_dict or state_dict[key].shape != fresh.shape
            if is_lacking and pretrained.is_head(self.model, key.removeprefix("model.")):
                state_dict[key] = fresh

    def max_positions(self) -> int:
        return self._max_positions

    def may_leave_parameters_unused(self) -> bool:
        """Tell whether DDP must expect a parameter without a gradient.

        A model's own pass may skip any, such as BigBird's pooler. And with untied embeddings, Transformers' masked
        models keep a second bias for the vocabulary, and never use it.
        """
        is_untied = not getattr(self.model.config, "tie_word_embeddings", True)
        is_masked = _transformer_in(self.model).get_output_embeddings() is not None
        return self._runs_own_pass() or (is_untied and is_masked)

    def check_half_precision(self) -> None:
        if self._runs_own_pass():
            own_pass.check_half_precision(_transformer_in(self.model))

    def _runs_own_pass(self) -> bool:
        return body_of(_transformer_in(self.model)) is None

    def transformers_config(self) -> dict[str, Any]:
        """Return the whole config as plain data, from which the model can be built again without the hub."""
        return json.loads(self.model.config.to_json_string(use_diff=False))


def _transformer_in(model: Any) -> Any:
    return model.encoder if isinstance(model, PooledClassifier | BlankClassifier) else model


def _model_for_checkpoint(saved_config: dict[str, Any], cfg: HfEncoderConfig, inputs: HfEncoderInputs) -> Any:
    config = pretrained.config_from_dict(saved_config)
    if cfg.template is not None and getattr(config, "problem_type", None) and not hasattr(config, TEMPLATE):
        raise NbmlmError("The checkpoint is a classifier, so it cannot fill a blank. Leave out --template.")
    _apply_options(config, cfg, inputs)
    if hasattr(config, TEMPLATE):
        return BlankClassifier(pretrained.new_model(config), inputs.vocabulary.specials.pad)
    if cfg.pooling == "own" or is_pooled(config):
        return PooledClassifier(config)
    return pretrained.new_model(config, classifier=bool(inputs.classes))


def _pretrained_model(name: str, cfg: HfEncoderConfig, inputs: HfEncoderInputs) -> Any:
    source = SentenceEncoder(name) if cfg.pooling == "own" else None
    config = deepcopy(source.model.config) if source else pretrained.load_config(name)
    pretrained.check_type(config, name)
    _check_dictionary(name, config.vocab_size, inputs.vocabulary)
    _apply_options(config, cfg, inputs)
    if source:
        return PooledClassifier.starting_from(source, config)
    if hasattr(config, TEMPLATE):
        classifier = BlankClassifier(load_masked_model(name, config), inputs.vocabulary.specials.pad)
        start_from_any_head(classifier.blank_head, Path(name), config)
        return classifier
    return pretrained.load_model(name, config, classifier=bool(inputs.classes))


def _apply_options(config: Any, cfg: HfEncoderConfig, inputs: HfEncoderInputs) -> None:
    pretrained.set_dropout(config, cfg.dropout, cfg.attention_dropout)
    if cfg.template is not None:
        set_template(config, cfg.template, inputs.vocabulary.specials)
    elif hasattr(config, TEMPLATE) and (cfg.pooling == "own" or not inputs.classes):  # it is a plain model again
        delattr(config, TEMPLATE)
    if inputs.classes:
        pretrained.set_classes(config, inputs.classes)
        if cfg.pooling == "first" and not (is_pooled(config) or hasattr(config, TEMPLATE)):
            pretrained.check_has_classifier(config)


def _check_dictionary(name: str, embeddings: int, vocabulary: Vocabulary) -> None:
    """Refuse a model whose tokens are not those of the data."""
    what = f"The model {name}"
    try:
        own = load_subwords(name).vocabulary
    except NbmlmError:  # the folder has weights but no tokenizer, so only the sizes can be compared
        vocabulary.check(what, None, embeddings)
    else:
        vocabulary.check(what, own.hash, len(own))
    if embeddings < len(vocabulary):
        raise NbmlmError(
            f"{what} has {embeddings:,} embeddings for {len(vocabulary):,} tokens. Resize them, and save it again."
        )
