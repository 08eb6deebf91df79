"""The loss of ``nb_classify``: stock ``sentence_prediction``'s, with class weights and macro-F1."""

import math
from typing import Any

import numpy as np
import torch
from fairseq.criterions import FairseqCriterion
from fairseq.logging import metrics

from nbmlm_fairseq.evaluation.metrics import Scores


class ClassifyCriterion(FairseqCriterion):
    def __init__(self, task: Any, head: str, weights: np.ndarray) -> None:
        super().__init__(task)
        self.head, self.weights = head, torch.tensor(weights, dtype=torch.float32)

    def forward(self, model: Any, sample: dict[str, Any]) -> tuple[torch.Tensor, int, dict[str, Any]]:
        logits, _ = model(**sample["net_input"], features_only=True, classification_head_name=self.head)
        targets, predicted, classes = sample["target"], logits.argmax(dim=1), len(self.weights)
        loss = torch.nn.functional.cross_entropy(
            logits.float(), targets, self.weights.to(targets.device), reduction="sum"
        )
        output = {"loss": loss.data, "ncorrect": (predicted == targets).sum(), "ntokens": sample["ntokens"]}
        if not model.training:
            output["confusion"] = torch.bincount(targets * classes + predicted, minlength=classes**2)
        return loss, len(targets), {**output, "nsentences": len(targets), "sample_size": len(targets)}

    @staticmethod
    def reduce_metrics(logging_outputs: list[dict[str, Any]]) -> None:
        def total(name: str) -> Any:
            return sum(output[name] for output in logging_outputs)

        size = int(total("sample_size"))
        metrics.log_scalar("loss", float(total("loss")) / size / math.log(2), size, round=3)
        metrics.log_scalar("accuracy", 100 * float(total("ncorrect")) / size, size, round=2)
        if "confusion" in logging_outputs[0]:
            metrics.log_scalar_sum("_confusion", total("confusion").cpu())
            metrics.log_derived("macro_f1", _macro_f1)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


def _macro_f1(meters: Any) -> float:
    cells = np.asarray(meters["_confusion"].sum)
    return round(100 * Scores(cells.reshape(math.isqrt(cells.size), -1)).macro_f1, 2) if cells.any() else 0.0
