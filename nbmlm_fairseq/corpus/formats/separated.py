"""Reads lines that hold a label and a text with ``--separator`` between them, such as ``text@label``."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from nbmlm_fairseq.corpus.documents import ColumnNames, Document, Opened, ReadRequest, quoted
from nbmlm_fairseq.corpus.formats.encoding import TextFile
from nbmlm_fairseq.corpus.formats.headers import names_a_column
from nbmlm_fairseq.corpus.formats.lines import read_lines
from nbmlm_fairseq.errors import NbmlmError

# The two sides of a line, as --label-column names them.
_FIRST = "1"
_LAST = "2"
_OTHER_SIDE = {_FIRST: _LAST, _LAST: _FIRST}
_SENTENCE_ENDS = ".?!\"'`)"
_LINES_COUNTED = 100_000  # many, as a file may be sorted by label


def is_separated(head: list[str], request: ReadRequest) -> bool:
    """Tell whether ``--separator`` applies. An unlabelled source may hold bare texts, and those have spaces too."""
    separator = request.options.separator
    if not separator:
        return False
    return not request.lenient or (separator != " " and all(separator in line for line in head))


def read_separated(file: TextFile, separator: str, request: ReadRequest) -> Opened:
    """Open a file whose lines are split once, on the label's side. A document's id is its line number."""
    if request.options.id_column:
        raise NbmlmError(f"{file.name}: --separator gives only a label and a text. Leave out --id-column.")
    first = next(_filled_lines(file, skip=0), None)
    if first is None:
        return Opened("no lines", iter(()))
    has_header = request.options.header
    if has_header is None:
        cells = first.text.split(separator)
        has_header = len(cells) == 2 and all(names_a_column([cell], request) for cell in cells)
    skip = 1 if has_header else 0

    named_side = _named_side(file.name, request)
    side = named_side or _side_with_few_values(file, separator, skip)

    def documents() -> Iterator[Document]:
        for line in _filled_lines(file, skip):
            if separator not in line.text and not request.options.skip_unlabeled:
                raise _no_separator(line, separator)
            label, text = _split(line.text, separator, side)
            cells = {"text": text, "label": label} if request.keep_cells else None
            yield line._replace(text=text, label=label, cells=cells)

    where = "before the first" if side == _FIRST else "after the last"
    description = f"labels {where} {quoted(separator)} of each line"
    if not named_side:
        description += " (a guess; see --label-column)"
    if has_header:
        description += ", a header"
    return Opened(description, documents(), ColumnNames(label=side))


def _filled_lines(file: TextFile, skip: int) -> Iterator[Document]:
    return islice((line for line in read_lines(file) if line.text.strip()), skip, None)


def _split(line: str, separator: str, side: str) -> tuple[str, str]:
    """Return the label and the text. A line without the separator is all text."""
    if separator == " ":
        line = line.strip()
    if side == _FIRST:
        label, found, text = line.partition(separator)
    else:
        text, found, label = line.rpartition(separator)
    return (label.strip(), text.strip()) if found else ("", line.strip())


def _named_side(name: str, request: ReadRequest) -> str | None:
    """Return the label's side, if a flag names it or the train split had one."""
    options = request.options
    sides = {_OTHER_SIDE.get(column) for column in options.text_columns}
    if options.label_column:
        sides.add(options.label_column)
    if len(sides) > 1 or not sides <= _OTHER_SIDE.keys():
        raise NbmlmError(f"{name}: --separator gives two columns. Pass only --label-column 1 or --label-column 2.")
    if sides:
        return sides.pop()
    return request.train_columns.label if request.train_columns.label in _OTHER_SIDE else None


def _side_with_few_values(file: TextFile, separator: str, skip: int) -> str:
    values: dict[str, set[int]] = {_FIRST: set(), _LAST: set()}  # hashes, as one side holds whole texts
    lines = 0
    sentence_ends = 0
    for line in islice(_filled_lines(file, skip), _LINES_COUNTED):
        if separator not in line.text:
            continue
        lines += 1
        first, _ = _split(line.text, separator, _FIRST)
        last, _ = _split(line.text, separator, _LAST)
        values[_FIRST].add(hash(first))
        values[_LAST].add(hash(last))
        if not last.strip(_SENTENCE_ENDS):
            sentence_ends += 1
    if lines == 0:
        raise _no_separator(next(_filled_lines(file, skip=0)), separator)
    if sentence_ends > lines / 2:  # the "?" that ends each of TREC's questions is no label
        del values[_LAST]

    counts = {side: len(distinct) for side, distinct in values.items() if 1 < len(distinct) < lines}
    sides = [side for side, count in counts.items() if count == min(counts.values())]
    if len(sides) != 1:
        raise NbmlmError(
            f"{file.name}: cannot tell on which side of {quoted(separator)} the label is. Pass --label-column 1 if it "
            "comes first, or 2 if it comes last."
        )
    return sides[0]


def _no_separator(line: Document, separator: str) -> NbmlmError:
    return NbmlmError(f"{line.place}: no {quoted(separator)} in {quoted(line.text)}. Mend it, or check --separator.")
