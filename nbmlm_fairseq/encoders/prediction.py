"""Predicting with a transformer under torch, and the fine-tuned classifier."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from nbmlm_fairseq.encoders import pretrained
from nbmlm_fairseq.encoders.batches import Batch, run_under_torch
from nbmlm_fairseq.encoders.devices import mixed_precision, with_threads
from nbmlm_fairseq.encoders.families import Encoder
from nbmlm_fairseq.encoders.folder import StoredHead
from nbmlm_fairseq.encoders.own_pass import last_linear_call
from nbmlm_fairseq.encoders.running import FEATURES
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.framing import Framing
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.subwords import Subwords, load_subwords
from nbmlm_fairseq.tokens.windows import WINDOW, first_window


def made_ready_to_serve(model: Any) -> Any:
    """Cut a freshly loaded model loose from its files, let it survive a fork, and return it.

    Transformers maps the weights from their file, so copying a new file over it would change them or end the process.
    """
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data = tensor.data.clone()
    _use_one_thread_after_a_fork()
    return model.eval()


@cache
def _use_one_thread_after_a_fork() -> None:
    """A forked process has none of its parent's OpenMP threads, and torch would wait for them for ever."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


class Output(NamedTuple):
    """What the classifier gives, in float32, with one row for each document."""

    logits: np.ndarray
    features: np.ndarray  # the hidden layer of the classification head, from which the logits are computed


class EncoderClassifier:
    def __init__(self, folder: Path) -> None:
        config = pretrained.load_config(str(folder))
        architectures = config.architectures or ()
        if not any(name.endswith("ForSequenceClassification") for name in architectures):
            raise NbmlmError(f"{folder} is not a classifier. Fine-tune it first, with `nbmlm fit` or nb_classify.")
        self.classes = [config.id2label[index] for index in range(config.num_labels)]
        model, missing = pretrained.load_what_there_is(str(folder), config, classifier=True)
        if missing:
            raise NbmlmError(f"{folder} has no weights for {missing[0]}. Copy the whole model again.")
        self.model = self.modules = made_ready_to_serve(model)
        self._subwords = load_subwords(str(folder))
        self._encoder = Encoder(self.model, self._subwords.vocabulary.specials.pad)
        self._last_linear = _layer_of_logits(self.model, folder)
        self._caught = threading.local()  # each thread gets the features of its own call
        self._last_linear.register_forward_pre_hook(self._catch_features)

    @property
    def config(self) -> Any:
        return self.model.config

    @property
    def notes(self) -> dict[str, Any]:
        return self.config.to_dict()

    @cached_property
    def framing(self) -> Framing:
        longest = self._subwords.for_transformers().model_max_length
        return framing_of(self._subwords, min(longest, pretrained.max_positions(self.config)))

    @property
    def head(self) -> StoredHead:
        """Its last linear layer. That is computed in numpy, as bf16 has only three digits."""
        weights, bias = (parameter.detach().cpu().numpy() for parameter in self._last_linear.parameters())
        neutral = getattr(self.config, "nbmlm_neutral_logits", None)
        return StoredHead(self.classes, weights.T, bias, None if neutral is None else np.array(neutral))

    def __call__(self, texts: Sequence[str]) -> Output:
        """Classify the first window of each text."""
        return self._output(self.framing.windows(texts).items)

    def classify(self, items: Ragged) -> Output:
        """Classify the first window of documents that are already tokenized."""
        specials = self._subwords.vocabulary.specials
        return self._output([first_window(item, specials, self.framing.window) for item in items])

    def run(self, samples: Sequence[np.ndarray], output: str = FEATURES, threads: int = 0) -> np.ndarray:
        width = self._last_linear.in_features
        with with_threads(threads), mixed_precision():
            return run_under_torch(self.model, self._hidden_layer, samples, width, self._encoder.harmless_pad)

    def outputs(self, ids_BT: torch.Tensor) -> dict[str, torch.Tensor]:
        self.model(input_ids=ids_BT)
        return {FEATURES: self._caught.features}

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        self._subwords.save(folder)

    def save_with_head(self, folder: Path, head: StoredHead) -> None:
        """Save the model with ``head`` as its last linear layer."""
        names = {module: name for name, module in self.model.named_modules()}
        name = names[self._last_linear]
        weights = dict(self.model.state_dict())
        weights[f"{name}.weight"] = torch.tensor(head.weights.T, dtype=torch.float32).contiguous()
        weights[f"{name}.bias"] = torch.tensor(head.bias, dtype=torch.float32)
        if head.neutral is not None:
            self.config.nbmlm_neutral_logits = head.neutral.tolist()
        self.model.save_pretrained(folder, state_dict=weights)
        self._subwords.save(folder)

    def _output(self, samples: Sequence[np.ndarray]) -> Output:
        features, head = self.run(samples), self.head
        return Output(features @ head.weights + head.bias, features)

    def _hidden_layer(self, batch: Batch) -> torch.Tensor:
        """Return the input of the last linear layer. No model returns it, so a hook catches it."""
        self._encoder.classify(batch.ids_BT, batch.places)
        return self._caught.features

    def _catch_features(self, module: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
        self._caught.features = _one_row_a_document(inputs[0])


def _one_row_a_document(states: torch.Tensor) -> torch.Tensor:
    """Some heads give each token logits and take their mean, which is the logits of the mean state."""
    return states.mean(dim=1) if states.dim() == 3 else states


@torch.no_grad()
def _layer_of_logits(model: Any, folder: Path) -> torch.nn.Linear:
    """Return the classifier's last linear layer, after checking that its logits can be had from that."""
    call = last_linear_call(model)
    logits = call.layer(_one_row_a_document(call.input))
    is_alike = logits.shape == call.logits.shape and torch.allclose(logits, call.logits, atol=1e-4, equal_nan=True)
    if call.layer.bias is None or not is_alike:
        raise NbmlmError(
            f"The head of {folder} does not end in a linear layer with a bias. Predict with Transformers, or "
            "fine-tune the model with --pooling own."
        )
    return call.layer


def framing_for_training(encoder: str) -> Framing:
    """Return what the ``framing`` of a classifier will be, once it has been fine-tuned from that encoder."""
    return framing_of(load_subwords(encoder), min(WINDOW, pretrained.max_positions(pretrained.load_config(encoder))))


def framing_of(subwords: Subwords, window: int) -> Framing:
    specials = subwords.vocabulary.specials
    tokenizer = subwords.for_transformers().backend_tokenizer.to_str()
    return Framing(tokenizer, [specials.bos], [specials.eos], window, spells_specials=True, unknown=specials.unk)
