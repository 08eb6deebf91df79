"""``--criterion dv_ngrams_cosine``. The trainer of vectors computes the loss as it steps, so this only logs it."""

from typing import Any

from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics


@register_criterion("dv_ngrams_cosine", dataclass=FairseqDataclass)
class DvNgramsCriterion(FairseqCriterion):
    @staticmethod
    def reduce_metrics(logging_outputs: list[dict[str, Any]]) -> None:
        """Log the mean loss in nats, and the accuracy if there is one.

        In training, the loss is the paper's equation 2, averaged over positive pairs. In validation, it is the log
        loss of the probe.
        """
        size = sum(output["sample_size"] for output in logging_outputs)
        for name in ("loss", "accuracy"):
            if name in logging_outputs[0]:
                mean = sum(output[name] for output in logging_outputs) / max(size, 1)
                metrics.log_scalar(name, mean, size, round=4)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True
