"""``--criterion masked_lm`` for models that compute the loss themselves, without holding the logits."""

from typing import Any

import torch
from fairseq.criterions import masked_lm


class MaskedLmLoss(masked_lm.MaskedLmLoss):
    """A checkpoint names its criterion's class, so the name stays."""

    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> tuple[Any, Any, dict[str, Any]]:
        loss: torch.Tensor = model(**sample["net_input"], targets=sample["target"])[0]
        size = sample["target"].ne(self.padding_idx).sum()
        counts = {"ntokens": sample["ntokens"], "nsentences": sample["nsentences"], "sample_size": size}
        return loss, size, {"loss": loss.data, **counts}
