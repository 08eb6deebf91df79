"""One document a line: alone, with a file of labels, or one file a class."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest

from nbmlm_fairseq.corpus.documents import Document
from nbmlm_fairseq.corpus.encoding import TextFile
from nbmlm_fairseq.errors import NbmlmError


def read_lines(file: TextFile, label: str | None = None, id_prefix: str = "") -> Iterator[Document]:
    """A blank line is an empty document, so that ids stay line numbers."""
    for number, line in enumerate(file.lines(), 1):
        yield Document(f"{id_prefix}{number}", line.removesuffix("\n"), label, f"{file.name}, line {number}")


def read_pair(texts: TextFile, labels: TextFile) -> Iterator[Document]:
    for number, (text, label) in enumerate(zip_longest(read_lines(texts), read_lines(labels)), 1):
        if text and label and label.text.strip():
            yield text._replace(label=label.text, place=label.place)
        elif any(line and line.text.strip() for line in (text, label)):
            raise NbmlmError(
                f"{labels.name}, line {number}: {'no text for this label' if text is None else 'no label'} in step "
                f"with {texts.name}. Both need one line a document; look for a line break inside a text."
            )
