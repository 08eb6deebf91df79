"""``--criterion masked_lm`` for models that compute the loss themselves, and so never hold all the logits."""

from typing import Any

from fairseq.criterions import masked_lm


class MaskedLmLoss(masked_lm.MaskedLmLoss):
    """It keeps the stock class's name, because fairseq resumes only with a criterion of the name that it saved."""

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
