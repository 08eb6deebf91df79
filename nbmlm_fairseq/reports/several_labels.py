"""The report's page for a classifier that may give a text several labels."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from nbmlm_fairseq.reports.held_out import ROWS_SHOWN, HeldOutReport


class SeveralLabelsReport(HeldOutReport):
    template = "fit_several_labels.html"

    def page_values(self) -> dict[str, Any]:
        return {
            **super().page_values(),
            "thresholds": self._kind.thresholds,
            "commonest": self._examples.classes[self._examples.class_sizes.argmax()],
            "confusions": self._commonest_confusions(),
            "added": self._surest(self._predicted & ~self._labels, self._probabilities),
            "missed": self._surest(self._labels & ~self._predicted, 1 - self._probabilities),
        }

    def _commonest_confusions(self) -> list[tuple[str, str, int]]:
        """Count the documents in which one label was missed while another was wrongly given."""
        missed = sparse.csr_matrix(self._labels & ~self._predicted, dtype=int)
        added = sparse.csr_matrix(self._predicted & ~self._labels, dtype=int)
        pairs = (missed.T @ added).tocoo()
        classes = self._examples.classes
        commonest = np.argsort(-pairs.data, kind="stable")[:ROWS_SHOWN]
        return [(classes[pairs.row[pair]], classes[pairs.col[pair]], int(pairs.data[pair])) for pair in commonest]

    def _surest(self, is_mistake: np.ndarray, sureness: np.ndarray) -> list[dict[str, Any]]:
        """Return the surest of some mistakes. Both matrices are documents x labels."""
        places, labels = np.nonzero(is_mistake)
        surest = np.argsort(-sureness[places, labels], kind="stable")[:ROWS_SHOWN]
        return [
            {
                **self._document(place),
                "text": self._text(place),
                "mistaken": self._examples.classes[label],
                "probability": float(self._probabilities[place, label]),
            }
            for place, label in zip(places[surest], labels[surest], strict=True)
        ]
