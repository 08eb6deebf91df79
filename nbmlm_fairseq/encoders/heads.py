"""A classifier's linear head in fine-tuning. It may come from a folder's ``head.npz``, and it goes back to one."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from nbmlm_fairseq.encoders.folder import HEAD_FILE, StoredHead

log = logging.getLogger(__name__)


def start_from_any_head(layer: nn.Linear, folder: Path, config: Any) -> None:
    """Give the layer the weights of a head that was fitted on the frozen model, if the folder has one."""
    if not (folder / HEAD_FILE).exists():
        return
    head = StoredHead.load(folder)
    if head.classes == _classes(config) and len(head.weights) == layer.in_features:
        layer.load_state_dict({"weight": torch.from_numpy(head.weights.T), "bias": torch.from_numpy(head.bias)})
    else:
        log.warning("The head in %s is for other classes or features, so a new one is trained", folder)


def logits_in_float32(layer: nn.Linear, features: torch.Tensor) -> torch.Tensor:
    """The features differ so little from text to text that 16 bits would blur them."""
    with torch.autocast(features.device.type, enabled=False):
        return nn.functional.linear(features, layer.weight.float(), layer.bias.float())


def save_head(layer: nn.Linear, folder: Path, config: Any) -> None:
    weights, bias = (parameter.detach().numpy().astype(np.float64) for parameter in layer.parameters())
    StoredHead(_classes(config), weights.T, bias).save(folder)


def _classes(config: Any) -> list[str]:
    return [config.id2label[index] for index in range(config.num_labels)]
