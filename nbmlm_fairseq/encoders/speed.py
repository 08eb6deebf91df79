"""Measures, on a few batches, how fast this machine trains a model and how large a batch it holds."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from nbmlm_fairseq.encoders import pretrained
from nbmlm_fairseq.encoders.families import Encoder
from nbmlm_fairseq.encoders.loss import token_loss
from nbmlm_fairseq.encoders.packing import first_positions
from nbmlm_fairseq.errors import NbmlmError

_LONGEST_WINDOW = 512
_LOOP_OVERHEAD = 1.05  # training takes this much longer in fairseq's loop, which also loads data and keeps its logs
_MASKED_SHARE = 0.15
_FIRST_PLAIN_ID = 10  # random tokens start here, past the special ones

_GPU_BATCH = 32  # halved until it fits
_SMALL_MODEL_WIDTH = 256
_CPU_BATCH_OF_SMALL_MODEL = 16
_CPU_BATCH_OF_LARGE_MODEL = 4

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


def measure_speed(name: str, sizes: np.ndarray) -> Speed:
    """Time a model from the hub or a folder, on made-up documents. ``sizes`` are the real ones' lengths in tokens."""
    config = pretrained.load_config(name)
    window = min(_LONGEST_WINDOW, pretrained.max_positions(config))
    timer = _BatchTimer(pretrained.load_model(name, config))
    if timer.on_gpu:
        device = f"{torch.cuda.get_device_name()}, in fp16"
        batch = _batch_that_fits_gpu(timer, window, name)
    else:
        device = "the CPU, in fp32"
        is_small = config.hidden_size <= _SMALL_MODEL_WIDTH
        batch = _CPU_BATCH_OF_SMALL_MODEL if is_small else _CPU_BATCH_OF_LARGE_MODEL

    lengths = _typical_lengths(sizes, window)

    def seconds(work: _Work) -> float:
        return float(np.mean([timer.seconds_per_document(work, batch, length) for length in lengths]))

    timer.seconds_per_document("adapt", batch, lengths[0])  # the first batch is slow, so it is not counted
    adapt = _LOOP_OVERHEAD * seconds("adapt")
    finetune = _LOOP_OVERHEAD * seconds("finetune")
    predict = seconds("predict")
    timer.release_gpu()
    return Speed(device, batch, config.hidden_size, window, adapt=adapt, finetune=finetune, predict=predict)


def _typical_lengths(sizes: np.ndarray, window: int) -> list[int]:
    """Return the mean length of the shortest, the middle and the longest third of the documents.

    One mean would not do, because the cost of attention grows faster than the length.
    """
    lengths = np.sort(np.minimum(sizes + 1, window))  # a sample also has <s>
    thirds = np.array_split(lengths, min(3, len(sizes)))
    return [round(third.mean()) for third in thirds]


def _batch_that_fits_gpu(timer: _BatchTimer, window: int, name: str) -> int:
    batch = _GPU_BATCH
    while batch > 0:
        try:
            # A quarter more than the batch leaves room for fairseq's float32 copies of the weights.
            timer.seconds_per_document("adapt", batch + batch // 4, window)
            return batch
        except torch.OutOfMemoryError:
            timer.optimizer.zero_grad()
            batch //= 2
    raise NbmlmError(f"{name} does not fit in this GPU's memory. Choose a smaller --encoder.")


class _BatchTimer:
    """Runs a masked language model on batches of random tokens, as training and prediction would."""

    def __init__(self, model: Any) -> None:
        self.on_gpu = torch.cuda.is_available()
        self.model = model.to("cuda" if self.on_gpu else "cpu")
        self.encoder = Encoder(self.model, pad=-1)  # no token is padding
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.0, fused=True)

    def seconds_per_document(self, work: _Work, batch: int, length: int) -> float:
        shape = (batch, length)
        tokens = torch.randint(_FIRST_PLAIN_ID, self.model.config.vocab_size, shape, device=self.model.device)
        training = work != "predict"
        start = time.perf_counter()
        self.model.train(training)
        with torch.autocast("cuda", torch.float16, enabled=self.on_gpu), torch.set_grad_enabled(training):
            loss = self._masked_loss(tokens) if work == "adapt" else self._classifier_loss(tokens)
        if training:
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
        loss.item()  # this waits for the GPU
        return (time.perf_counter() - start) / batch

    def release_gpu(self) -> None:
        self.model.cpu()
        self.optimizer.state.clear()
        torch.cuda.empty_cache()

    def _masked_loss(self, tokens: torch.Tensor) -> torch.Tensor:
        length = tokens.shape[1]
        wanted = (torch.arange(length, device=tokens.device) < _MASKED_SHARE * length).expand_as(tokens)
        projection = self.encoder.projection
        states = self.encoder.masked_states(tokens, wanted)
        return token_loss(states, projection.weight, projection.bias, tokens[wanted])

    def _classifier_loss(self, tokens: torch.Tensor) -> torch.Tensor:
        """Return a number that costs about what a classifier's loss does: it needs the first position alone."""
        states = self.encoder.masked_states(tokens, first_positions(tokens))
        return self.encoder.projection(states).float().square().mean()
