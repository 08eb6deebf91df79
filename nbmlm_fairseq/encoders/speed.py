"""How fast this machine trains a model, and how many tokens one pass of it should take."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import nn

from nbmlm_fairseq.encoders import pretrained
from nbmlm_fairseq.encoders.body import first_positions
from nbmlm_fairseq.encoders.devices import best_device, cpu_has_bf16, describe_device, mixed_precision, with_threads
from nbmlm_fairseq.encoders.families import Encoder, body_of
from nbmlm_fairseq.encoders.own_pass import FIRST_PLAIN_ID, check_trainable
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.windows import WINDOW

_LOOP_OVERHEAD = 1.05  # training takes this much longer in fairseq's loop, which also loads data and keeps its logs
_MASKED_SHARE = 0.15

_GPU_BATCH = 32  # a whole update of fine-tuning; the training step splits or merges batches to fit the card
_GPU_PASS_TOKENS = 16_384  # enough to keep a large card busy
_SMALL_MODEL_WIDTH = 256
_CPU_BATCH_OF_SMALL_MODEL = 16
_CPU_BATCH_OF_LARGE_MODEL = 4
_TOKENS_TO_TIME = 600  # about an update of short texts

_STATES_ON_A_CPU = 1 << 20  # tokens times the model's width; so few stay in the cache
_BYTES_A_PARAMETER = 24  # the weights and the gradients in both precisions, Adam's two moments, and DDP's buffer
_BYTES_FOR_THE_LOSS = 3 << 29  # one chunk of logits, with its probabilities and its gradient
_MARGIN = 1.5  # for the estimate's error, the backward pass's own tensors, and fragmentation
_LEAST_TOKENS = 512

_Work = Literal["adapt", "finetune", "predict"]


@dataclass(frozen=True)
class Speed:
    device: str  # in words, with the precision
    batch: int  # in documents
    width: int  # of the model's hidden states
    window: int  # in tokens
    # The seconds that each kind of work takes for one document.
    adapt: float
    finetune: float
    predict: float
    has_masked_head: bool = True  # false for a model, such as a sentence encoder, that was saved without it


def measure_speed(name: str, sizes: np.ndarray) -> Speed:
    """Time a model from the hub or a folder, on made-up documents. ``sizes`` are the real ones' lengths in tokens."""
    config = pretrained.load_config(name)
    window = min(WINDOW, pretrained.max_positions(config))
    lengths = _typical_lengths(sizes, window)
    model, missing = pretrained.load_what_there_is(name, config)
    check_trainable(model)
    has_masked_head = not any(pretrained.is_head(model, weight) for weight in missing)
    try:
        timer = _GpuTimer(model) if torch.cuda.is_available() else _CpuTimer(model)
        adapt = _LOOP_OVERHEAD * timer.mean_seconds("adapt", lengths)
        finetune = _LOOP_OVERHEAD * timer.mean_seconds("finetune", lengths)
        predict = timer.mean_seconds("predict", lengths)
    except torch.OutOfMemoryError:
        raise NbmlmError(
            f"{name} does not fit in this GPU's memory, even with one document at a time. Choose a smaller --encoder."
        ) from None
    return Speed(describe_device(), timer.batch, config.hidden_size, window, adapt, finetune, predict, has_masked_head)


class AdaptationSpeed(NamedTuple):
    seconds_a_text: float
    width: int  # of the model's hidden states
    takes_bf16_on_a_cpu: bool


def measure_adaptation(name: str, length: int, threads: int) -> AdaptationSpeed:
    """Time the adaptation of a masked model on documents of that many tokens, in the fastest precision there is."""
    config = pretrained.load_config(name)
    model = pretrained.load_model(name, config)
    check_trainable(model)
    if torch.cuda.is_available():
        return AdaptationSpeed(
            _LOOP_OVERHEAD * _GpuTimer(model).mean_seconds("adapt", [length]), config.hidden_size, False
        )
    takes_bf16 = cpu_has_bf16() and body_of(model) is not None
    timer = _CpuTimer(model.bfloat16() if takes_bf16 else model)
    timer.batch = max(1, _TOKENS_TO_TIME // length)
    with with_threads(threads):
        return AdaptationSpeed(_LOOP_OVERHEAD * timer.mean_seconds("adapt", [length]), config.hidden_size, takes_bf16)


def _typical_lengths(sizes: np.ndarray, window: int) -> list[int]:
    """Return the mean length of the shortest, the middle and the longest third of the documents.

    One mean would not do, because the cost of attention grows faster than the length.
    """
    lengths = np.sort(np.minimum(sizes + 1, window))  # a sample also has <s>
    thirds = np.array_split(lengths, min(3, len(sizes)))
    return [round(third.mean()) for third in thirds]


class _Timer(ABC):
    """Runs a masked language model on batches of random tokens, as training and prediction would."""

    batch: int  # the documents in a batch, for the training commands

    def __init__(self, model: Any) -> None:
        self.model = model.to(best_device())
        self.encoder = Encoder(self.model, pad=-1)  # no token is padding
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.0, fused=True)

    def mean_seconds(self, work: _Work, lengths: list[int]) -> float:
        """Return the seconds for one document, as a mean over documents of those lengths."""
        return float(np.mean([self._seconds_per_document(work, length) for length in lengths]))

    @abstractmethod
    def _seconds_per_document(self, work: _Work, length: int) -> float:
        """Choose the size of a pass, warm up, and time it."""

    def _time_pass(self, work: _Work, batch: int, length: int) -> float:
        """Run one pass, and return its seconds for each document."""
        shape = (batch, length)
        tokens = torch.randint(FIRST_PLAIN_ID, self.model.config.vocab_size, shape, device=self.model.device)
        training = work != "predict"
        start = time.perf_counter()
        self.model.train(training)
        with mixed_precision(), torch.set_grad_enabled(training):
            loss = self._masked_loss(tokens) if work == "adapt" else self._classifier_loss(tokens)
        if training:
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
        loss.item()  # this waits for the GPU
        return (time.perf_counter() - start) / batch

    def _masked_loss(self, tokens: torch.Tensor) -> torch.Tensor:
        length = tokens.shape[1]
        wanted = (torch.arange(length, device=tokens.device) < _MASKED_SHARE * length).expand_as(tokens)
        return self.encoder.masked_loss(tokens, wanted, tokens)

    def _classifier_loss(self, tokens: torch.Tensor) -> torch.Tensor:
        """Return a number that costs about what a classifier's loss does: it needs the first position alone."""
        return self.encoder.masked_logits(tokens, first_positions(tokens)).float().square().mean()


class _CpuTimer(_Timer):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        is_small = model.config.hidden_size <= _SMALL_MODEL_WIDTH
        self.batch = _CPU_BATCH_OF_SMALL_MODEL if is_small else _CPU_BATCH_OF_LARGE_MODEL
        self._is_warm = False

    def _seconds_per_document(self, work: _Work, length: int) -> float:
        if not self._is_warm:  # on a CPU, only the very first pass is slow
            self._time_pass(work, self.batch, length)
            self._is_warm = True
        return self._time_pass(work, self.batch, length)


class _GpuTimer(_Timer):
    batch = _GPU_BATCH
    _pass_tokens = _GPU_PASS_TOKENS  # lowered on a card that cannot hold so many

    def _seconds_per_document(self, work: _Work, length: int) -> float:
        while True:
            documents = max(1, self._pass_tokens // length)
            if work == "finetune":  # a pass holds one update at most, however short the documents are
                documents = min(documents, self.batch)
            try:
                self._time_pass(work, documents, length)  # the first pass of each shape chooses its kernels
                return self._time_pass(work, documents, length)
            except torch.OutOfMemoryError:
                if documents == 1:
                    raise
                self.optimizer.zero_grad()
                self._pass_tokens = documents * length // 2


def tokens_that_fit(model: Any) -> int:
    """Return the number of tokens for one pass. On a GPU it is an estimate, from the memory that this process can have.

    There it is rounded down to a power of two, so that runs on the same card group their samples in the same way.
    """
    if next(model.parameters()).is_cpu:
        width, _ = _width_and_vocabulary(model)
        return _STATES_ON_A_CPU // width
    free, _ = torch.cuda.mem_get_info()
    parameters = sum(parameter.numel() for parameter in model.parameters())
    room = free + torch.cuda.memory_reserved() - _BYTES_A_PARAMETER * parameters - _BYTES_FOR_THE_LOSS
    tokens = max(_LEAST_TOKENS, int(room / (_MARGIN * bytes_a_token(model))))
    return 2 ** (tokens.bit_length() - 1)


def bytes_a_token(model: Any) -> int:
    """Estimate what the backward pass keeps of each token: about the input and the output of every linear layer."""
    _, vocabulary_size = _width_and_vocabulary(model)
    layers = [module for module in model.modules() if isinstance(module, nn.Linear)]
    inner_layers = [layer for layer in layers if layer.out_features != vocabulary_size]
    numbers = sum(layer.in_features + layer.out_features for layer in inner_layers)
    return next(model.parameters()).element_size() * numbers


def _width_and_vocabulary(model: Any) -> tuple[int, int]:
    """Ask Transformers' config if there is one, as ALBERT's and ELECTRA's embeddings are narrower than their layers."""
    for module in model.modules():
        if config := getattr(module, "config", None):
            return config.hidden_size, config.vocab_size
    embedding = next(module for module in model.modules() if isinstance(module, nn.Embedding))
    return embedding.embedding_dim, embedding.num_embeddings
