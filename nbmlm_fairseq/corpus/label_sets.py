"""Under ``--multi-label``, turns the cell of each document into the labels that it lists."""

from __future__ import annotations

import ast
import json
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from nbmlm_fairseq.corpus.documents import MOST_CLASSES, Document, quoted
from nbmlm_fairseq.corpus.labels import JOINER, clean_label, label_key
from nbmlm_fairseq.corpus.records import as_cell, head_of
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

_BRACKETS = ("[]", "()", "{}")
_SEPARATOR = re.compile("[,;|]")
_GAP_IN_AN_ARRAY = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[\w.}\]]+)(\s+(?=['"\w{\[]))?""")  # NumPy's
_CODE = re.compile(r"""[\[({]['"]""")  # is left in c("a", "b"), or in a list that is cut short
_BITS = {"1": True, "true": True, "0": False, "false": False}
_LONGEST_CELL = 100 * MOST_CLASSES  # characters


def parsed_cell(cell: Any) -> Any:
    """Return the list or object that a CSV's cell spells, as JSON, Python or NumPy do. Leave anything else as it is."""
    if isinstance(cell, str) and cell[:1] + cell[-1:] in _BRACKETS and len(cell) <= _LONGEST_CELL:
        with suppress(ValueError, RecursionError):
            return json.loads(cell, parse_float=str)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            with_commas = _GAP_IN_AN_ARRAY.sub(lambda item: f"{item[1]}," if item[2] else item[1], cell)
            return ast.literal_eval(f"[{with_commas[1:-1]}]" if cell[0] == "(" or ":" not in cell else with_commas)
    return cell


def split_cell(cell: str, place: str) -> list[str]:
    """Return the items of a cell such as ``4,27``, ``a;b``, ``a|b`` or ``['a', 'b']``. Quoted ones stay whole."""
    items = parsed_cell("[]" if cell.strip() == "set()" else cell.strip())
    if isinstance(items, dict) and items.keys() <= {"choices"}:  # as Label Studio writes several
        items = items.get("choices", [])
    if isinstance(items, str) and not _CODE.search(items):
        items = _SEPARATOR.split(items[1:-1] if items[:1] + items[-1:] in _BRACKETS else items)
    if not isinstance(items, list | set) or any(isinstance(item, list | tuple | dict | set) for item in items):
        raise NbmlmError(f"{place}: {quoted(cell)} is not a list of labels. Write it as a;b or as ['a', 'b'].")
    return [label for item in items if (label := clean_label(as_cell(item)))]


def distinct_labels(labels: Sequence[str], place: str) -> tuple[str, ...]:
    """Return each label once, and refuse one that could not be told apart in a file of predictions."""
    by_key: dict[str, str] = {}
    for label in map(clean_label, labels):
        if JOINER in label:
            raise NbmlmError(f"{place}: the label {quoted(label)} holds {JOINER}, which joins labels. Rename it.")
        by_key.setdefault(label_key(label), label)
    return tuple(by_key.values())


def with_label_sets(documents: Iterator[Document], source: str) -> Iterator[Document]:
    """Yield the documents with ``labels`` in place of ``label``. It is None where the cell is empty."""
    head = head_of(documents)
    width = _width_of_vectors([items for items in map(_items_of, head) if items])
    if width:
        log.info(
            "%s: each cell has a 0 or a 1 for each of %d labels, which are named 0 to %d", source, width, width - 1
        )
    for document in chain(head, documents):
        labels = document.labels  # some formats list them themselves
        if items := _items_of(document):
            labels = _places_of_ones(items, width, document.place) if width else tuple(items)
        if labels is not None:
            labels = distinct_labels(labels, document.place)
        yield document._replace(label=None, labels=labels)


def _items_of(document: Document) -> list[str]:
    return split_cell(document.label or "", document.place)


def _width_of_vectors(cells: Sequence[list[str]]) -> int:
    """Return the length of cells such as ``(1, 0, 1)``, or zero if they are lists of labels.

    ``[0, 1]`` could be either. So some cell must repeat a value or be out of order, as no list of labels would.
    """
    vectors = [_bits(cell) for cell in cells]
    widths = {len(vector) for vector in vectors}
    may_be_lists = all(vector in ([False], [True], [False, True]) for vector in vectors)
    return widths.pop() if len(widths) == 1 and not may_be_lists else 0


def _bits(items: list[str]) -> list[bool]:
    """Return the items as truth values, or nothing if they are not all such."""
    keys = [label_key(item) for item in items]
    return [_BITS[key] for key in keys] if all(key in _BITS for key in keys) else []


def _places_of_ones(items: list[str], width: int, place: str) -> tuple[str, ...]:
    bits = _bits(items)
    if len(bits) != width:
        raise NbmlmError(f"{place}: the cells above have {width} zeros and ones each, and this one has not. Mend it.")
    return tuple(str(number) for number, bit in enumerate(bits) if bit)
