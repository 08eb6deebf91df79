"""The loss of ``nb_classify`` where a text may have several labels: a binary cross-entropy for each."""

from typing import Any

import torch
from fairseq.criterions import FairseqCriterion
from torch.nn.functional import binary_cross_entropy_with_logits

from nbmlm_fairseq.criterions.nb_classify import class_logits, log_loss_and_accuracy, to_log
from nbmlm_fairseq.evaluation.thresholds import tally_of

TALLY = "tally"  # its key in what a batch of validation logs


class MultiLabelCriterion(FairseqCriterion):
    def __init__(self, task: Any, head_name: str) -> None:
        super().__init__(task)
        self.head_name = head_name

    def forward(self, model: Any, sample: dict[str, Any]) -> tuple[torch.Tensor, int, dict[str, Any]]:
        """Return the summed loss, the number of documents, and what to log."""
        logits = class_logits(model, sample, self.head_name)
        marks = sample["target"]
        loss = binary_cross_entropy_with_logits(logits, marks.float(), reduction="sum")
        logged = to_log(loss, is_right=((logits > 0) == marks).all(dim=1), sample=sample)
        if not model.training:
            logged[TALLY] = torch.from_numpy(tally_of(logits.detach().sigmoid().cpu().numpy(), marks.cpu().numpy()))
        return loss, len(marks), logged

    @staticmethod
    def reduce_metrics(logging_outputs: list[dict[str, Any]]) -> None:
        """The accuracy is that of whole sets of labels, at thresholds of a half. The task logs macro-F1."""
        log_loss_and_accuracy(logging_outputs)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True
