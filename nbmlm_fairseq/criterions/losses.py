"""The loss of each task, and what it logs. fairseq resumes only with a criterion of the class name that it saved."""

import math
from typing import Any

import numpy as np
import torch
from fairseq.criterions import FairseqCriterion, masked_lm, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from nbmlm_fairseq.evaluation.metrics import Scores
from nbmlm_fairseq.evaluation.thresholds import tally_of

_CONFUSION_METER = "_confusion"  # fairseq does not print a meter whose name begins with an underscore

TALLY = "tally"  # its key in what a batch of validation logs


class MaskedLmLoss(masked_lm.MaskedLmLoss):
    """``--criterion masked_lm`` for models that compute the loss themselves, and so never hold all the logits."""

    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> tuple[Any, Any, dict[str, Any]]:
        """Return the summed loss, the number of targets, and what to log."""
        loss, _ = model(**sample["net_input"], targets=sample["target"], places=sample.get("places"))
        target_count = sample["target"].ne(self.padding_idx).sum()
        logged = {
            "loss": loss.data,
            "ntokens": sample["ntokens"],
            "nsentences": sample["nsentences"],
            "sample_size": target_count,
        }
        return loss, target_count, logged


class _SummedCriterion(FairseqCriterion):
    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


@register_criterion("dv_ngrams_cosine", dataclass=FairseqDataclass)
class DvNgramsCriterion(_SummedCriterion):
    """The trainer of vectors computes the loss as it steps, so this only logs it."""

    @staticmethod
    def reduce_metrics(logging_outputs: list[dict[str, Any]]) -> None:
        """Log the mean loss in nats, and the accuracy if there is one.

        In training, the loss is the paper's equation 2, averaged over positive pairs. In validation, it is the log
        loss of the probe.
        """
        size = _total(logging_outputs, "sample_size")
        for name in ("loss", "accuracy"):
            if name in logging_outputs[0]:
                mean = _total(logging_outputs, name) / max(size, 1)
                metrics.log_scalar(name, mean, size, round=4)


class ClassifyCriterion(_SummedCriterion):
    """The loss of stock ``sentence_prediction``, with class weights and macro-F1 added."""

    def __init__(self, task: Any, head_name: str, class_weights: np.ndarray) -> None:
        super().__init__(task)
        self.head_name = head_name
        self.class_weights = torch.tensor(class_weights, dtype=torch.float32)

    def forward(self, model: Any, sample: dict[str, Any]) -> tuple[torch.Tensor, int, dict[str, Any]]:
        """Return the summed loss, the number of documents, and what to log."""
        logits = _class_logits(model, sample, self.head_name)
        targets = sample["target"]
        predicted = logits.argmax(dim=1)
        self.class_weights = self.class_weights.to(targets.device)  # they stay there, as a copy makes the host wait
        loss = cross_entropy(logits, targets, self.class_weights, reduction="sum")
        logged = _to_log(loss, is_right=predicted == targets, sample=sample)
        if not model.training:
            # The confusion matrix, flattened: a row for each true class, and a column for each predicted one.
            class_count = len(self.class_weights)
            logged["confusion"] = torch.bincount(targets * class_count + predicted, minlength=class_count**2)
        return loss, len(targets), logged

    @staticmethod
    def reduce_metrics(logging_outputs: list[dict[str, Any]]) -> None:
        """Log the loss in bits, the accuracy in per cent and, in validation, macro-F1."""
        _log_loss_and_accuracy(logging_outputs)
        if "confusion" in logging_outputs[0]:
            # Macro-F1 cannot be averaged over batches, so it is derived from the matrix of the whole split.
            metrics.log_scalar_sum(_CONFUSION_METER, _total(logging_outputs, "confusion").cpu())
            metrics.log_derived("macro_f1", _macro_f1)


class MultiLabelCriterion(_SummedCriterion):
    """A binary cross-entropy for each label, where a text may have several."""

    def __init__(self, task: Any, head_name: str) -> None:
        super().__init__(task)
        self.head_name = head_name

    def forward(self, model: Any, sample: dict[str, Any]) -> tuple[torch.Tensor, int, dict[str, Any]]:
        """Return the summed loss, the number of documents, and what to log."""
        logits = _class_logits(model, sample, self.head_name)
        marks = sample["target"]
        loss = binary_cross_entropy_with_logits(logits, marks.float(), reduction="sum")
        logged = _to_log(loss, is_right=((logits > 0) == marks).all(dim=1), sample=sample)
        if not model.training:
            logged[TALLY] = torch.from_numpy(tally_of(logits.detach().sigmoid().cpu().numpy(), marks.cpu().numpy()))
        return loss, len(marks), logged

    @staticmethod
    def reduce_metrics(logging_outputs: list[dict[str, Any]]) -> None:
        """The accuracy is that of whole sets of labels, at thresholds of a half. The task logs macro-F1."""
        _log_loss_and_accuracy(logging_outputs)


def _class_logits(model: Any, sample: dict[str, Any], head_name: str) -> torch.Tensor:
    places = sample.get("places")
    logits, _ = model(**sample["net_input"], features_only=True, classification_head_name=head_name, places=places)
    return logits.float()


def _to_log(loss: torch.Tensor, is_right: torch.Tensor, sample: dict[str, Any]) -> dict[str, Any]:
    return {
        "loss": loss.data,
        "ncorrect": is_right.sum(),
        "ntokens": sample["ntokens"],
        "nsentences": len(is_right),
        "sample_size": len(is_right),
    }


def _log_loss_and_accuracy(logging_outputs: list[dict[str, Any]]) -> None:
    size = int(_total(logging_outputs, "sample_size"))
    metrics.log_scalar("loss", float(_total(logging_outputs, "loss")) / size / math.log(2), size, round=3)
    metrics.log_scalar("accuracy", 100 * float(_total(logging_outputs, "ncorrect")) / size, size, round=2)


def _total(logging_outputs: list[dict[str, Any]], name: str) -> Any:
    return sum(output[name] for output in logging_outputs)


def _macro_f1(meters: Any) -> float:
    cells = np.asarray(meters[_CONFUSION_METER].sum)
    if not cells.any():
        return 0.0
    class_count = math.isqrt(cells.size)
    return round(100 * Scores(cells.reshape(class_count, class_count)).macro_f1, 2)
