"""An adapter for each labelling tool. It knows the tool's exports by the fields that only that tool writes."""

from __future__ import annotations

from nbmlm_fairseq.corpus.records import Record
from nbmlm_fairseq.corpus.tools.argilla import Argilla, EarlyArgilla
from nbmlm_fairseq.corpus.tools.base import Export
from nbmlm_fairseq.corpus.tools.doccano import Doccano
from nbmlm_fairseq.corpus.tools.label_studio import LabelStudio, ShortLabelStudio
from nbmlm_fairseq.corpus.tools.prodigy import Prodigy
from nbmlm_fairseq.corpus.tools.spacy import Spacy

TOOLS = (LabelStudio, ShortLabelStudio, Prodigy, Doccano, Spacy, Argilla, EarlyArgilla)


def find_export(records: list[Record]) -> Export | None:
    """Return the adapter of the tool that wrote these records, if one did."""
    return next((tool(records) for tool in TOOLS if tool.recognises(records)), None)
