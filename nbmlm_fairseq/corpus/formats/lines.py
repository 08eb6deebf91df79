"""Reads files with one document a line.

Those are plain ones, those with a file of labels beside them, fastText's, and those with ``--separator`` between a
label and a text, such as ``text@label``.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice, zip_longest
from pathlib import Path

from nbmlm_fairseq.corpus.documents import ColumnNames, Document, Opened, ReadOptions, ReadRequest, quoted
from nbmlm_fairseq.corpus.formats.encoding import TextFile
from nbmlm_fairseq.corpus.formats.headers import is_category, names_a_column
from nbmlm_fairseq.corpus.labels import SEVERAL_LABELS_ADVICE
from nbmlm_fairseq.errors import NbmlmError

_FASTTEXT_PREFIX = "__label__"
_FASTTEXT_LABEL = re.compile(rf"(?<!\S){_FASTTEXT_PREFIX}(\S+)\s?")
_MOST_WORDS_OF_A_LABEL = 3
_NAME_OF_TEXTS = re.compile(r"(?P<start>(.*[._-])?)(texts?|sentences)(?P<end>([._-].*)?\.txt(\.(gz|bz2|xz))?)")

# The two sides of a line, as --label-column names them.
_FIRST = "1"
_LAST = "2"
_OTHER_SIDE = {_FIRST: _LAST, _LAST: _FIRST}
_SENTENCE_ENDS = ".?!\"'`)"
_LINES_COUNTED = 100_000  # many, as a file may be sorted by label


def read_lines(file: TextFile, label: str | None = None, id_prefix: str = "") -> Iterator[Document]:
    """Yield a document for each line. A blank line is an empty document, so that ids stay line numbers."""
    for number, line in enumerate(file.lines(), 1):
        yield Document(f"{id_prefix}{number}", line.removesuffix("\n"), label, f"{file.name}, line {number}")


def read_pair(texts: TextFile, options: ReadOptions) -> Opened:
    """Open ``NAME.texts`` together with ``NAME.labels``. Both may have a compressor's suffix after that."""
    stem_and_compressor = texts.path.name.rsplit(".texts", 1)
    path = texts.path.with_name(".labels".join(stem_and_compressor))
    if not path.is_file():
        raise NbmlmError(f"{path}: no such file. It should hold one label for each line of {texts.name}.")
    return read_parallel(texts, path, options)


def names_of_labels(name: str) -> list[str]:
    """Return what the labels of a file of texts may be called, such as ``train_labels.txt`` for ``train_text.txt``."""
    match = _NAME_OF_TEXTS.fullmatch(name)
    return [f"{match['start']}{word}{match['end']}" for word in ("labels", "label")] if match else []


def labels_beside(texts: Path) -> Path | None:
    """Return the file of labels that runs parallel to a file of texts, if there is one."""
    return next(filter(Path.is_file, map(texts.with_name, names_of_labels(texts.name))), None)


def read_parallel(texts: TextFile, path: Path, options: ReadOptions) -> Opened:
    """Open a file of texts together with the file at ``path``, which has a label for each of its lines."""
    labels = TextFile.open(path, texts.name.removesuffix(texts.path.name) + path.name, options.encoding)
    return Opened(f"one document a line, labels from {path.name}", _paired(texts, labels, options))


def _paired(texts: TextFile, labels: TextFile, options: ReadOptions) -> Iterator[Document]:
    """Yield each text with the label on the same line. Pass over a line that is blank in both files."""
    for number, (text_line, label_line) in enumerate(zip_longest(read_lines(texts), read_lines(labels)), 1):
        has_text = text_line is not None and bool(text_line.text.strip())
        has_label = label_line is not None and bool(label_line.text.strip())
        may_lack_a_label = options.skip_unlabeled or (options.multi_label and has_text)
        if text_line and label_line and (has_label or may_lack_a_label):
            yield text_line._replace(label=label_line.text, place=label_line.place)
        elif has_text or has_label:
            fault = "no text for this label" if text_line is None else "no label for the text on this line"
            raise NbmlmError(
                f"{labels.name}, line {number}: {fault} in {texts.name}. Both files need one line a document; look "
                "for a line break inside a text."
            )


def is_fasttext(head: list[str]) -> bool:
    """Tell whether most of these lines, none of which is blank, begin or end with a label of fastText's."""
    return sum(map(_has_fasttext_label, head)) > len(head) / 2


def _has_fasttext_label(line: str) -> bool:
    last_word = line.rsplit(maxsplit=1)[-1]
    return line.lstrip().startswith(_FASTTEXT_PREFIX) or last_word.startswith(_FASTTEXT_PREFIX)


def has_more_columns(head: list[str]) -> bool:
    """Tell whether lines with fastText's labels are a table's rows: a delimiter touches the label, or tabs abound."""
    labels = [label for line in head for label in _FASTTEXT_LABEL.findall(line)]
    return any(re.search("[,;|]", label) for label in labels) or all(line.count("\t") > 1 for line in head)


def _tabs_end_the_labels(head: list[str]) -> bool:
    """Tell whether each line has its label before a tab. Such a label may hold spaces."""
    if not all(line.startswith(_FASTTEXT_PREFIX) and "\t" in line for line in head):
        return False
    fronts = [line.partition("\t")[0].strip() for line in head]
    return is_category(fronts) or all(len(front.split()) <= _MOST_WORDS_OF_A_LABEL for front in fronts)


def read_fasttext(file: TextFile, head: list[str], request: ReadRequest) -> Iterator[Document]:
    """Yield a document for each line that is not blank. Its id is its line number."""
    tabs_end_the_labels = _tabs_end_the_labels(head)
    for line in read_lines(file):
        if not line.text.strip():
            continue
        text = line.text
        labels = list(dict.fromkeys(_FASTTEXT_LABEL.findall(text)))
        if request.labelled and len(labels) > 1 and not request.options.multi_label:
            raise NbmlmError(f"{line.place}: {len(labels)} labels. {SEVERAL_LABELS_ADVICE}.")
        front, tab, rest = text.partition("\t")
        if tabs_end_the_labels and tab and front.startswith(_FASTTEXT_PREFIX):
            text = rest
            labels = [*front.split(_FASTTEXT_PREFIX)[1:], *_FASTTEXT_LABEL.findall(rest)]
        document = line._replace(text=_FASTTEXT_LABEL.sub("", text).strip())
        if request.options.multi_label:
            yield document._replace(labels=tuple(filter(str.strip, labels)) or None)
        else:
            yield document._replace(label=labels[0] if labels else None)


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
