"""Equation 2 of DV-ngrams-cosine, plainly. Nothing trains with this: the kernels are tested against its gradient."""

from __future__ import annotations

import torch
from torch.nn.functional import logsigmoid, normalize


def loss(
    documents: torch.Tensor,
    ngrams: torch.Tensor,
    positives: torch.Tensor,
    negatives: torch.Tensor,
    alpha: float = 6.0,
    cosine: bool = True,
) -> torch.Tensor:
    """Return the loss, summed over all pairs of a document and an n-gram.

    ``documents`` and ``ngrams`` hold one vector a row. ``positives[d, u]`` and ``negatives[d, u]`` say how often the
    n-gram u stands in each role for the document d.
    """
    scores = alpha * normalize(documents) @ normalize(ngrams).T if cosine else documents @ ngrams.T
    return -(positives * logsigmoid(scores) + negatives * logsigmoid(-scores)).sum()
