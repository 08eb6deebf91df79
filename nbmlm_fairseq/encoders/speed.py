"""How fast this machine trains a model, and how large a batch it holds, measured on a few batches."""

from __future__ import annotations

import time
from dataclasses import dataclass

import numpy as np
import torch

from nbmlm_fairseq.encoders import pretrained
from nbmlm_fairseq.encoders.body import first_positions
from nbmlm_fairseq.encoders.families import Encoder
from nbmlm_fairseq.encoders.loss import token_loss
from nbmlm_fairseq.errors import NbmlmError

_LOOP = 1.05  # fairseq's bookkeeping, and the data


@dataclass(frozen=True)
class Speed:
    device: str
    batch: int
    width: int
    window: int
    adapt: float  # seconds a document
    finetune: float
    predict: float


def measure_speed(name: str, sizes: np.ndarray) -> Speed:
    """``sizes`` are the documents' lengths in tokens."""
    config = pretrained.load_config(name)
    window, cuda = min(512, pretrained.max_positions(config)), torch.cuda.is_available()
    model = pretrained.load_model(name, config).to("cuda" if cuda else "cpu")
    encoder, optimizer = Encoder(model, pad=-1), torch.optim.AdamW(model.parameters(), 0.0, fused=True)

    def step(batch: int, length: int, kind: str) -> float:
        tokens = torch.randint(10, config.vocab_size, (batch, length), device=model.device)
        start = time.perf_counter()
        model.train(kind != "predict")
        with torch.autocast("cuda", torch.float16, enabled=cuda), torch.set_grad_enabled(kind != "predict"):
            loss = _loss(encoder, tokens, masked=kind == "adapt")
        if kind != "predict":
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        loss.item()  # waits for the GPU
        return (time.perf_counter() - start) / batch

    batch = 32 if cuda else 16 if config.hidden_size <= 256 else 4
    while cuda:
        try:
            step(batch + batch // 4, window, "adapt")  # with room to spare for fairseq's fp32 copies
            break
        except torch.OutOfMemoryError:
            if (batch := batch // 2) == 0:
                raise NbmlmError(f"{name} does not fit in this GPU's memory. Choose a smaller --encoder.") from None
            optimizer.zero_grad()
    # Attention grows faster than the length, so time three lengths, each the mean of a third of the documents.
    thirds = np.array_split(np.sort(np.minimum(sizes + 1, window)), min(3, len(sizes)))
    lengths = [round(third.mean()) for third in thirds]
    step(batch, lengths[0], "adapt")
    seconds = [float(np.mean([step(batch, n, kind) for n in lengths])) for kind in ("adapt", "finetune", "predict")]
    device = f"{torch.cuda.get_device_name()}, in fp16" if cuda else "the CPU, in fp32"
    model.cpu()
    optimizer.state.clear()
    torch.cuda.empty_cache()
    return Speed(device, batch, config.hidden_size, window, _LOOP * seconds[0], _LOOP * seconds[1], seconds[2])


def _loss(encoder: Encoder, tokens: torch.Tensor, masked: bool) -> torch.Tensor:
    if not masked:
        return encoder.projection(encoder.masked_states(tokens, first_positions(tokens))).float().square().mean()
    wanted = (torch.arange(tokens.shape[1], device=tokens.device) < 0.15 * tokens.shape[1]).expand_as(tokens)
    projection = encoder.projection
    return token_loss(encoder.masked_states(tokens, wanted), projection.weight, projection.bias, tokens[wanted])
