"""Whether training saw the test texts. Every summary, report and model card takes its words from here."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Exposure:
    adapted_on: bool = False  # the test split was trained on, without its labels
    copies: int = 0  # test texts with a copy or a near-copy among the other texts that were trained on

    @classmethod
    def recorded_in(cls, record: Mapping[str, Any]) -> Exposure | None:
        """Read what ``as_record`` wrote. Before version 3 copies were not counted, so only "seen" can be believed."""
        if record.get("test_texts"):
            return cls(**record["test_texts"])
        return cls(adapted_on=True) if record.get("test_texts_seen") else None

    @property
    def is_seen(self) -> bool:
        return self.adapted_on or self.copies > 0

    def as_record(self) -> dict[str, Any]:
        return {"test_texts_seen": self.is_seen, "test_texts": asdict(self)}

    def after(self, earlier: Exposure | None) -> Exposure:
        """Add what was seen by the model that this training started from."""
        if earlier is None:
            return self
        return Exposure(self.adapted_on or earlier.adapted_on, max(self.copies, earlier.copies))

    def __str__(self) -> str:
        """Return the end of a sentence that begins "The test texts were"."""
        if self.adapted_on:
            also = f", and {self.copies:,} of them are also among the other training texts" if self.copies else ""
            return f"trained on, without labels{also}"
        if self.copies:
            return f"partly seen: training had a copy or a near-copy of {self.copies:,} of them"
        return "never seen"
