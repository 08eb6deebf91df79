"""The loss of ``nb_classify``: that of stock ``sentence_prediction``, with class weights and macro-F1 added."""

import math
from typing import Any

import numpy as np
import torch
from fairseq.criterions import FairseqCriterion
from fairseq.logging import metrics
from torch.nn.functional import cross_entropy

from nbmlm_fairseq.evaluation.metrics import Scores

_CONFUSION_METER = "_confusion"  # fairseq does not print a meter whose name begins with an underscore


class ClassifyCriterion(FairseqCriterion):
    def __init__(self, task: Any, head_name: str, class_weights: np.ndarray) -> None:
        super().__init__(task)
        self.head_name = head_name
        self.class_weights = torch.tensor(class_weights, dtype=torch.float32)

    def forward(self, model: Any, sample: dict[str, Any]) -> tuple[torch.Tensor, int, dict[str, Any]]:
        """Return the summed loss, the number of documents, and what to log."""
        logits, _ = model(
            **sample["net_input"],
            features_only=True,
            classification_head_name=self.head_name,
            places=sample.get("places"),
        )
        targets = sample["target"]
        predicted = logits.argmax(dim=1)
        self.class_weights = self.class_weights.to(targets.device)  # they stay there, as a copy makes the host wait
        loss = cross_entropy(logits.float(), targets, self.class_weights, reduction="sum")
        logged = {
            "loss": loss.data,
            "ncorrect": (predicted == targets).sum(),
            "ntokens": sample["ntokens"],
            "nsentences": len(targets),
            "sample_size": len(targets),
        }
        if not model.training:
            # The confusion matrix, flattened: a row for each true class, and a column for each predicted one.
            class_count = len(self.class_weights)
            logged["confusion"] = torch.bincount(targets * class_count + predicted, minlength=class_count**2)
        return loss, len(targets), logged

    @staticmethod
    def reduce_metrics(logging_outputs: list[dict[str, Any]]) -> None:
        """Log the loss in bits, the accuracy in per cent and, in validation, macro-F1."""

        def total(name: str) -> Any:
            return sum(output[name] for output in logging_outputs)

        size = int(total("sample_size"))
        metrics.log_scalar("loss", float(total("loss")) / size / math.log(2), size, round=3)
        metrics.log_scalar("accuracy", 100 * float(total("ncorrect")) / size, size, round=2)
        if "confusion" in logging_outputs[0]:
            # Macro-F1 cannot be averaged over batches, so it is derived from the matrix of the whole split.
            metrics.log_scalar_sum(_CONFUSION_METER, total("confusion").cpu())
            metrics.log_derived("macro_f1", _macro_f1)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


def _macro_f1(meters: Any) -> float:
    cells = np.asarray(meters[_CONFUSION_METER].sum)
    if not cells.any():
        return 0.0
    class_count = math.isqrt(cells.size)
    return round(100 * Scores(cells.reshape(class_count, class_count)).macro_f1, 2)
