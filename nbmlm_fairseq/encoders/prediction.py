"""Predicting with a transformer: the one way to batch its texts, and the fine-tuned classifier."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from nbmlm_fairseq.encoders import pretrained
from nbmlm_fairseq.encoders.devices import best_device, mixed_precision
from nbmlm_fairseq.encoders.families import Encoder
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.progress import progress
from nbmlm_fairseq.tokens.passages import Cutter
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.subwords import load_subwords
from nbmlm_fairseq.tokens.windows import END_TOKENS, MOST_CHARACTERS_A_TOKEN, WINDOW, first_window

# On a CPU, a batch is so small that malloc keeps its tensors' memory for the next one.
_TOKENS_AT_ONCE = {"cpu": 1024, "cuda": 32_768}


@torch.no_grad()  # under inference_mode, autocast would convert the weights again for every batch
def run_in_batches(
    network: Callable[[torch.Tensor], torch.Tensor],
    samples: Sequence[np.ndarray],
    width: int,
    device: torch.device,
    activity: str,
) -> np.ndarray:
    """Return the network's row for each sample of token ids, in float32. An empty sample gets zeros."""
    lengths = np.array([len(sample) for sample in samples], np.int64)
    result = np.zeros((len(samples), width), np.float32)
    with progress(activity, "texts", len(samples)) as bar:
        for rows in _batches_of_equal_length(lengths, _TOKENS_AT_ONCE[device.type]):
            ids = torch.from_numpy(np.stack([samples[row] for row in rows], dtype=np.int64)).to(device)
            output = network(ids)
            if not output.isfinite().all():  # some models' activations come near the limit of fp16
                with torch.autocast(device.type, enabled=False):
                    output = network(ids)
            result[rows] = output.float().cpu().numpy()
            bar.update(len(rows))
    return result


def _batches_of_equal_length(lengths: np.ndarray, most_tokens: int) -> Iterator[np.ndarray]:
    """Yield the rows of each batch. Nothing is padded, so a text's answer does not depend on the texts beside it."""
    for length in np.unique(lengths[lengths > 0]):
        rows = np.flatnonzero(lengths == length)
        count = max(1, most_tokens // length)
        yield from np.array_split(rows, math.ceil(len(rows) / count))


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
    blank: np.ndarray  # true for a document that has special tokens alone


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
        self._model = made_ready_to_serve(model)
        self._model.to(best_device())
        *_, self._last_linear = (module for module in self._model.modules() if isinstance(module, torch.nn.Linear))
        self._caught = threading.local()  # each thread gets the features of its own call
        self._last_linear.register_forward_pre_hook(self._catch_features)
        self._subwords = load_subwords(str(folder))
        self._encoder = Encoder(self._model, self._subwords.vocabulary.specials.pad)
        tokenizer = self._subwords.for_transformers()
        self._window = min(tokenizer.model_max_length, pretrained.max_positions(config))
        self.cutter = Cutter(tokenizer.backend_tokenizer, self._window - END_TOKENS)

    def __call__(self, texts: Sequence[str]) -> Output:
        """Classify texts."""
        most_characters = self._window * MOST_CHARACTERS_A_TOKEN
        return self.run(self._subwords.encode([text[:most_characters] for text in texts]))

    @torch.no_grad()
    def run(self, items: Ragged) -> Output:
        """Classify documents that are already tokenized. A long one is cut to its first window."""
        vocabulary = self._subwords.vocabulary
        samples = [first_window(item, vocabulary.specials, self._window) for item in items]
        device = self._model.device
        width = self._last_linear.in_features
        with mixed_precision():
            features = run_in_batches(self._hidden_layer, samples, width, device, "Running the transformer")
        logits = self._last_linear(torch.from_numpy(features).to(device))  # in float32, as bf16 has only three digits
        is_special = vocabulary.is_special
        blank = np.array([is_special[item].all() for item in items], bool)
        return Output(logits.cpu().numpy(), features, blank)

    def save(self, folder: Path) -> None:
        self._model.save_pretrained(folder)
        self._subwords.save(folder)

    def save_with_head(self, folder: Path, scale: float, bias: np.ndarray) -> None:
        """Save a model whose logits are this one's times ``scale``, plus ``bias``."""
        names = {module: name for name, module in self._model.named_modules()}
        name = names[self._last_linear]
        weights = dict(self._model.state_dict())
        weights[f"{name}.weight"] = scale * weights[f"{name}.weight"]
        weights[f"{name}.bias"] = scale * weights[f"{name}.bias"] + weights[f"{name}.bias"].new_tensor(bias)
        self._model.save_pretrained(folder, state_dict=weights)
        self._subwords.save(folder)

    @property
    def config(self) -> Any:
        return self._model.config

    def _hidden_layer(self, tokens: torch.Tensor) -> torch.Tensor:
        """Return the input of the last linear layer. No model returns it, so a hook catches it."""
        self._encoder.classify(tokens)
        return self._caught.features

    def _catch_features(self, module: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
        (self._caught.features,) = inputs


def cutter_for_training(encoder: str) -> Cutter:
    """Return what the ``cutter`` of a classifier will be, once it has been fine-tuned from that encoder."""
    window = min(WINDOW, pretrained.max_positions(pretrained.load_config(encoder)))
    return Cutter(load_subwords(encoder).for_transformers().backend_tokenizer, window - END_TOKENS)
