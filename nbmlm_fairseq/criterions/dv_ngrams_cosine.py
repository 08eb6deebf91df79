"""``--criterion dv_ngrams_cosine``. The kernel computes the loss as it trains, so this only logs it."""

from typing import Any

from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics


@register_criterion("dv_ngrams_cosine", dataclass=FairseqDataclass)
class DvNgramsCriterion(FairseqCriterion):
    @staticmethod
    def reduce_metrics(logging_outputs: list[dict[str, Any]]) -> None:
        """In training, ``loss`` is equation 2 for each positive. In validation it is the probe's log loss. In nats."""
        size = sum(output["sample_size"] for output in logging_outputs)
        for name in ("loss", "accuracy"):
            if name in logging_outputs[0]:
                mean = sum(output[name] for output in logging_outputs) / max(size, 1)
                metrics.log_scalar(name, mean, size, round=4)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True
