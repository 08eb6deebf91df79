"""manifest.json: what a data directory holds and how it was made."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from nbmlm_fairseq.corpus.exposure import Exposure
from nbmlm_fairseq.errors import NbmlmError, check_format_version

FORMAT_VERSION = 3
NAME = "manifest.json"

# The kinds of features that a directory can hold.
SUBWORDS = "subwords"
NGRAMS = "ngrams"


@dataclass(frozen=True)
class Manifest:
    """The fields of manifest.json. All but the last have the names that they have there."""

    features: str  # SUBWORDS or NGRAMS
    dictionary_hash: str
    dictionary_size: int
    first_symbols: list[str]  # ids 0 to 3, for which dict.txt has no lines
    special_ids: dict[str, Any]  # the fields of tokens.vocabulary.Specials
    classes: list[str]  # the labels, in the order of their indices
    counts: dict[str, Any]  # what preprocessing counted, such as the documents of each split
    settings: dict[str, Any]  # the options that preprocessing ran with
    shards: list[str]  # the folders of the texts to adapt on, relative to this one
    exposure: Exposure | None  # of the test texts, where that is known

    @property
    def test_texts_seen(self) -> bool:
        return bool(self.exposure and self.exposure.is_seen)

    @property
    def multi_label(self) -> bool:
        return self.settings["options"].get("multi_label", False)

    @property
    def teacher_uses(self) -> list[str]:
        """What the labels of the split ``taught`` serve. The list is empty where there was no teacher."""
        return self.settings["teacher"]["for"] if "teacher" in self.settings else []

    def write(self, folder: Path) -> None:
        fields = {"format_version": FORMAT_VERSION, **asdict(self), "test_texts_seen": self.test_texts_seen}
        del fields["exposure"]
        text = json.dumps(fields | (self.exposure.as_record() if self.exposure else {}), indent=2)
        (folder / NAME).write_text(text + "\n", encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> Manifest:
        """Read the folder's manifest. Fields that this release does not know are ignored."""
        path = folder / NAME
        try:
            fields = json.loads(path.read_bytes())
            check_format_version(fields["format_version"], FORMAT_VERSION, path)
            fields["exposure"] = Exposure.recorded_in(fields)
            return cls(**{name: fields[name] for name in cls.__dataclass_fields__})
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
            raise NbmlmError(f"{path} is damaged. Copy the directory again, or run `nbmlm preprocess`.") from None
