"""Records what a run's files hold, and refuses to resume it once they have changed. Its config has only their names."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tasks.run.starting import OTHER_RUN_ADVICE, Start
from nbmlm_fairseq.tokens.ragged import Ragged

_SCORE_TOLERANCE = 1e-4  # a run may be resumed on a CPU that rounds differently


@dataclass(frozen=True)
class Inputs:
    """What a run learns from."""

    data: Path
    data_digest: str
    masking_file: Path | None = None
    masking_digest: str | None = None
    masking_scores: dict[str, float] = field(default_factory=dict)  # from ``summed_scores``

    def record(self) -> dict[str, Any]:
        """Return what a checkpoint's notes keep. That has no paths, as the files may move."""
        return {"data": self.data_digest, "masking": self.masking_digest, "masking_scores": self.masking_scores}

    def check_unchanged(self, start: Start | None) -> None:
        """Refuse to resume from other inputs. A checkpoint from before format version 3 has no record, and passes."""
        notes = start.checkpoint.notes if start and start.resumes else None
        if not (start and notes and notes.inputs):
            return
        if change := self._change_since(notes.inputs):
            raise NbmlmError(f"{change} since {start.checkpoint.path} was saved. {OTHER_RUN_ADVICE}")

    def _change_since(self, record: dict[str, Any]) -> str | None:
        if record["data"] != self.data_digest:
            return f"The training data in {self.data} has changed"
        if record["masking"] != self.masking_digest:
            return f"The masking scheme's file {self.masking_file} has changed"
        for sample, before in record["masking_scores"].items():
            now = self.masking_scores.get(sample, before)  # another window cuts other samples
            if not math.isclose(before, now, rel_tol=_SCORE_TOLERANCE, abs_tol=_SCORE_TOLERANCE):
                return "The masking scheme gives other scores, so something that it reads or imports has changed"
        return None


def digest_of_data(texts: Iterable[Ragged], labels: np.ndarray | None = None) -> str:
    digest = hashlib.blake2b(digest_size=16)
    for items in texts:
        for _, chunk in items.chunks():
            digest.update(chunk.ids.tobytes())  # each item ends with </s>, so the ids say where
    if labels is not None:
        digest.update(labels.tobytes())
    return digest.hexdigest()


def digest_of(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=16).hexdigest()


def summed_scores(scores: Callable[[np.ndarray], np.ndarray], samples: Iterable[np.ndarray]) -> dict[str, float]:
    """Return a sum of each sample's scores, under the sample's digest. The sum also depends on their order.

    This shows a change that a function's own file does not, such as one to a list of words that it reads. A sample
    that scores differently the second time is left out, as the function then draws random numbers.
    """
    sums = {}
    for ids in samples:
        first = scores(ids)
        if np.array_equal(first, scores(ids)):
            sums[digest_of(ids.tobytes())] = float(first @ np.linspace(1, 2, len(ids)))
    return sums
