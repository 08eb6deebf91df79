"""``--arch hf_encoder``: a masked language model or a classifier from Transformers."""

import logging
from dataclasses import dataclass, field
from typing import Any, Optional

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.models import BaseFairseqModel, register_model

from nbmlm_fairseq.encoders import pretrained
from nbmlm_fairseq.encoders.families import Encoder
from nbmlm_fairseq.encoders.loss import token_loss
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.subwords import load_subwords
from nbmlm_fairseq.tokens.vocabulary import Vocabulary

log = logging.getLogger(__name__)


@dataclass
class HfEncoderConfig(FairseqDataclass):
    hf_model: Optional[str] = field(default=None, metadata={"help": "a hub name or a Transformers folder"})
    dropout: Optional[float] = field(default=None, metadata={"help": "default: the model's own"})
    attention_dropout: Optional[float] = field(default=None, metadata={"help": "default: the model's own"})
    max_positions: Optional[int] = field(default=None, metadata={"help": "default: the model's own"})


@register_model("hf_encoder", dataclass=HfEncoderConfig)
class HfEncoder(BaseFairseqModel):
    def __init__(self, model: Any, pad: int, max_positions: Optional[int]) -> None:
        super().__init__()
        self.model, self.pad, self._encoder = model, pad, Encoder(model, pad)
        self._max_positions = min(filter(None, (max_positions, pretrained.max_positions(model.config))))

    @classmethod
    def build_model(cls, cfg: HfEncoderConfig, task: Any) -> "HfEncoder":
        if not hasattr(task, "inherited"):
            raise SystemExit("nbmlm: error: --arch hf_encoder needs --task nb_masked_lm or nb_classify.")
        saved = task.inherited and task.inherited.encoder_config
        if saved:  # a checkpoint is about to be loaded, so nothing need be downloaded
            config = pretrained.config_from_dict(saved)
        elif cfg.hf_model:
            config = pretrained.load_config(cfg.hf_model)
            _check_dictionary(cfg.hf_model, config.vocab_size, task.vocabulary)
        else:
            raise NbmlmError("--arch hf_encoder needs --hf-model, a hub name or a Transformers folder.")
        pretrained.set_dropout(config, cfg.dropout, cfg.attention_dropout)
        if classifier := bool(task.head_classes):
            pretrained.set_classes(config, task.head_classes)
        if saved:
            model = pretrained.new_model(config, classifier)
        else:
            model = pretrained.load_model(str(cfg.hf_model), config, classifier)
        return cls(model, task.vocabulary.specials.pad, cfg.max_positions)

    def forward(
        self,
        src_tokens: torch.Tensor,
        masked_tokens: Optional[torch.Tensor] = None,
        classification_head_name: Optional[str] = None,
        targets: Optional[torch.Tensor] = None,
        **_: Any,
    ) -> tuple[torch.Tensor, dict[str, Any]]:
        """Logits, or with ``targets`` the summed loss."""
        if classification_head_name:
            return self._encoder.classify(src_tokens), {}
        projection = self._encoder.projection
        if targets is not None:
            wanted = targets.ne(self.pad)
            states = self._encoder.masked_states(src_tokens, wanted)
            return token_loss(states, projection.weight, projection.bias, targets[wanted]), {}
        if masked_tokens is not None:
            return projection(self._encoder.masked_states(src_tokens, masked_tokens.expand_as(src_tokens))), {}
        return self.model(input_ids=src_tokens, attention_mask=src_tokens.ne(self.pad).long()).logits, {}

    def upgrade_state_dict_named(self, state_dict: dict[str, torch.Tensor], name: str) -> None:
        """Lets a classifier start from a masked model: another task's head is dropped, and ours starts fresh."""
        own = self.state_dict()
        for key in [key for key in {*own, *state_dict} if pretrained.is_head(self.model, key.removeprefix("model."))]:
            if key not in own:
                del state_dict[key]
            elif key not in state_dict or state_dict[key].shape != own[key].shape:
                state_dict[key] = own[key]

    def max_positions(self) -> int:
        return self._max_positions


def _check_dictionary(name: str, rows: int, vocabulary: Vocabulary) -> None:
    what = f"The model {name}"
    try:
        own = load_subwords(name).vocabulary
    except NbmlmError:  # a folder with weights alone
        vocabulary.check(what, None, rows)
    else:
        vocabulary.check(what, own.hash, len(own))
    if rows < len(vocabulary):
        raise NbmlmError(f"{what} has {rows:,} embeddings for {len(vocabulary):,} tokens. Resize them, and save it.")
