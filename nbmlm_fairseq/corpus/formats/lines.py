"""One document a line: alone, with a file of labels, or one file a class."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import zip_longest

from nbmlm_fairseq.corpus.documents import Document
from nbmlm_fairseq.corpus.formats.encoding import TextFile
from nbmlm_fairseq.errors import NbmlmError

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s?")


def read_lines(file: TextFile, label: str | None = None, id_prefix: str = "") -> Iterator[Document]:
    """A blank line is an empty document, so that ids stay line numbers."""
    for number, line in enumerate(file.lines(), 1):
        yield Document(f"{id_prefix}{number}", line.removesuffix("\n"), label, f"{file.name}, line {number}")


def read_pair(texts: TextFile, labels: TextFile, skip_unlabeled: bool) -> Iterator[Document]:
    for number, (text, label) in enumerate(zip_longest(read_lines(texts), read_lines(labels)), 1):
        if text and label and (label.text.strip() or skip_unlabeled):
            yield text._replace(label=label.text, place=label.place)
        elif any(line and line.text.strip() for line in (text, label)):
            raise NbmlmError(
                f"{labels.name}, line {number}: {'no text for this label' if text is None else 'no label'} in step "
                f"with {texts.name}. Both need one line a document; look for a line break inside a text."
            )


def is_fasttext(head: list[str]) -> bool:
    edges = ((line.split(None, 1)[0], line.rsplit(None, 1)[-1]) for line in head)
    return 2 * sum(any(word.startswith("__label__") for word in words) for words in edges) > len(head)


def read_fasttext(file: TextFile, labelled: bool) -> Iterator[Document]:
    """Ids are line numbers. Blank lines are no documents."""
    for line in read_lines(file):
        labels = set(_FASTTEXT_LABEL.findall(line.text))
        if len(labels) > 1 and labelled:
            raise NbmlmError(f"{line.place}: {len(labels)} labels. Give each document one.")
        if line.text.strip():
            yield line._replace(text=_FASTTEXT_LABEL.sub("", line.text).strip(), label=min(labels, default=None))
