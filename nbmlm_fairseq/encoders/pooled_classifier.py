"""A classifier that reads a sentence encoder's pooled states, for ``nb_classify`` with ``--pooling own``."""

from __future__ import annotations

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from nbmlm_fairseq.encoders.devices import cpu_has_bf16
from nbmlm_fairseq.encoders.head_file import HEAD_FILE, StoredHead
from nbmlm_fairseq.encoders.packing import Places
from nbmlm_fairseq.encoders.sentence_model import SentenceModel, drop_pooler
from nbmlm_fairseq.encoders.sentences import SentenceEncoder
from nbmlm_fairseq.encoders.usage import Usage

log = logging.getLogger(__name__)

_KEY = "nbmlm_sentence"  # in Transformers' config, so that a checkpoint carries the usage and the prompt's ids


def is_pooled(config: Any) -> bool:
    """Return whether a Transformers config is that of a ``PooledClassifier``."""
    return hasattr(config, _KEY)


def mark_as_pooled(config: Any, usage: Usage, prompt_ids: list[int]) -> None:
    setattr(config, _KEY, {"usage": asdict(usage), "prompt_ids": prompt_ids})


class PooledClassifier(nn.Module):
    """It starts with random weights. The encoder's have the names that they have in Transformers' other models."""

    def __init__(self, config: Any) -> None:
        import transformers

        super().__init__()
        marks = getattr(config, _KEY)
        self.config = config
        self.usage = Usage(**{**marks["usage"], "pooling": tuple(marks["usage"]["pooling"])})
        self.prompt_ids: list[int] = marks["prompt_ids"]
        encoder = transformers.AutoModel.from_config(config).float()
        drop_pooler(encoder)
        # A small set has too few of the tokens to improve their vectors, which are up to 80% of the weights.
        encoder.get_input_embeddings().requires_grad_(False)
        self.base_model_prefix: str = encoder.base_model_prefix
        self.add_module(self.base_model_prefix, encoder)
        prompt_tokens = 1 + len(self.prompt_ids) if self.prompt_ids else 0  # with the <s> before them
        self._network = SentenceModel(encoder, self.usage, prompt_tokens)
        self.head = nn.Linear(self._network.feature_count, config.num_labels)
        self.train()

    @classmethod
    def pretrained(cls, name: str, config: Any) -> PooledClassifier:
        """Start from a sentence encoder, and from its head if it is a folder that has one for the same classes."""
        source = SentenceEncoder(name)
        mark_as_pooled(config, source.usage, source.prompt_ids)
        classifier = cls(config)
        classifier._network.model.load_state_dict(source.model.state_dict())
        if Path(name, HEAD_FILE).exists():
            head = StoredHead.load(Path(name))
            if head.classes == classifier.classes:
                weights = {"weight": torch.from_numpy(head.weights.T), "bias": torch.from_numpy(head.bias)}
                classifier.head.load_state_dict(weights)
            else:
                log.warning("The head in %s is for other classes, so a new one is trained", name)
        return classifier

    @property
    def classes(self) -> list[str]:
        return [self.config.id2label[index] for index in range(self.config.num_labels)]

    def classify(self, ids_BT: torch.Tensor, real_BT: torch.Tensor, places: Places | None) -> torch.Tensor:
        """Return the logits. The head computes in float32, as its features differ little from text to text."""
        with torch.autocast("cpu", torch.bfloat16, enabled=ids_BT.is_cpu and cpu_has_bf16()):
            features = self._network.features(ids_BT, real_BT, places)
        with torch.autocast(ids_BT.device.type, enabled=False):
            return nn.functional.linear(features, self.head.weight.float(), self.head.bias.float())

    def save_pretrained(self, folder: Path) -> None:
        """Write a sentence encoder's folder with its head, but without the tokenizer."""
        self._network.model.save_pretrained(folder)
        self.usage.save(folder, self.config.hidden_size)
        weights, bias = (parameter.detach().numpy().astype(np.float64) for parameter in self.head.parameters())
        StoredHead(self.classes, weights.T, bias).save(folder)
