"""Reads files with one document a line: plain ones, those with labels beside them, fastText's, and ``text@label``."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice, zip_longest
from pathlib import Path
from statistics import fmean

from nbmlm_fairseq.corpus.cells import is_category, names_a_column
from nbmlm_fairseq.corpus.documents import ColumnNames, Document, Opened, ReadOptions, ReadRequest, quoted
from nbmlm_fairseq.corpus.formats.encoding import TextFile
from nbmlm_fairseq.errors import NbmlmError

_PREFIX = "__label__"
_FASTTEXT_LABEL = re.compile(rf"(?<![^\s,;|]){_PREFIX}(\S+?)(?:[,;|](?={_PREFIX})|[,;|]?(?:\s|$))")
_LABEL_THEN_COMMA = re.compile(rf"(?<![^\s,;|]){_PREFIX}([^\s,;|]+)[,;|]?\s?")
_COMMA_AT_A_LABEL = re.compile(rf"(?<!\S){_PREFIX}\S*[,;|]")
_QUOTED_LINE = re.compile(rf'"({_PREFIX}[^"\s]* ([^"]|"")*)"')  # doccano quotes a line that has a comma
_MOST_LABELS_WITH_A_COMMA = 0.75  # if more seem to hold one, it stands between the label and the text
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


def _filled_lines(file: TextFile) -> Iterator[Document]:
    return (line for line in read_lines(file) if line.text.strip())


def names_of_labels(name: str) -> list[str]:
    """Return what the labels of a file of texts may be called, such as ``train_labels.txt`` for ``train_text.txt``."""
    if ".texts" in name:
        return [".labels".join(name.rsplit(".texts", 1))]
    if match := _NAME_OF_TEXTS.fullmatch(name):
        return [f"{match['start']}{word}{match['end']}" for word in ("labels", "label")]
    stem, suffix, compressor = name.partition(".txt")
    ends = [f"{joint}{word}{suffix}{compressor}" for joint in "_-." for word in ("labels", "label")]
    return [stem + end for end in (*ends, ".labels", ".label")] if suffix else []


def labels_beside(texts: Path) -> Path | None:
    """Return the file of labels that runs parallel to a file of texts, if there is one."""
    return next(filter(Path.is_file, map(texts.with_name, names_of_labels(texts.name))), None)


def has_a_label_for_each_line(texts: TextFile, labels: Path) -> bool:
    """Tell labels from a list of the classes, which may lie beside a table under the same name."""
    return sum(1 for _ in _filled_lines(texts)) == sum(1 for line in labels.read_bytes().splitlines() if line.strip())


def read_parallel(texts: TextFile, options: ReadOptions) -> Opened:
    """Open a file of texts together with the one beside it, which has a label for each of its lines."""
    path = labels_beside(texts.path)
    if path is None:
        missing = texts.path.with_name(names_of_labels(texts.path.name.lower())[0])
        raise NbmlmError(f"{missing}: no such file. It should hold one label for each line of {texts.name}.")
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
    outer_words = [(line.split(maxsplit=1)[0], line.rsplit(maxsplit=1)[-1]) for line in map(_unquoted, head)]
    return sum(first.startswith(_PREFIX) or last.startswith(_PREFIX) for first, last in outer_words) > len(head) / 2


def has_more_columns(head: list[str]) -> bool:
    """Tell whether lines with fastText's labels are a table's rows: a delimiter touches the label, or tabs abound."""
    return any(map(_COMMA_AT_A_LABEL.search, head)) or all(line.count("\t") > 1 for line in head)


def _unquoted(line: str) -> str:
    return match[1].replace('""', '"') if (match := _QUOTED_LINE.fullmatch(line)) else line


def _tabs_end_the_labels(head: list[str]) -> bool:
    """Tell whether each line has its label before a tab. Such a label may hold spaces."""
    if not all(line.startswith(_PREFIX) and "\t" in line for line in head):
        return False
    fronts = [line.partition("\t")[0].strip() for line in head]
    return is_category(fronts) or all(len(front.split()) <= _MOST_WORDS_OF_A_LABEL for front in fronts)


def read_fasttext(file: TextFile, head: list[str]) -> Iterator[Document]:
    """Yield a document for each line that is not blank. Its id is its line number."""
    tabs_end_the_labels = _tabs_end_the_labels(head)
    share_with_a_comma = fmean(bool(_COMMA_AT_A_LABEL.search(line)) for line in head if _PREFIX in line)
    pattern = _LABEL_THEN_COMMA if share_with_a_comma > _MOST_LABELS_WITH_A_COMMA else _FASTTEXT_LABEL
    for line in _filled_lines(file):
        front, tab, text = line.text.partition("\t")
        if not (tabs_end_the_labels and tab and front.startswith(_PREFIX)):
            front, text = "", _unquoted(line.text)
        labels = [label.strip() for label in (*front.split(_PREFIX), *pattern.findall(text)) if label.strip()]
        yield line._replace(text=pattern.sub("", text).strip(), labels=tuple(labels) or None)


def is_separated(head: list[str], separator: str, request: ReadRequest) -> bool:
    """Tell whether ``--separator`` applies. An unlabelled source may hold bare texts, and those have spaces too."""
    return not request.lenient or (separator != " " and all(separator in line for line in head))


def read_separated(file: TextFile, separator: str, request: ReadRequest) -> Opened:
    """Open a file whose lines are split once, on the label's side. A document's id is its line number."""
    if request.options.id_column:
        raise NbmlmError(f"{file.name}: --separator gives only a label and a text. Leave out --id-column.")
    first_cells = next(_filled_lines(file)).text.split(separator)
    are_names = len(first_cells) == 2 and all(names_a_column([cell], request) for cell in first_cells)
    skip = int(are_names if request.options.header is None else request.options.header)
    named_side = _named_side(file.name, request)
    side = named_side or _side_with_few_values(file, separator, skip)

    def documents() -> Iterator[Document]:
        for line in islice(_filled_lines(file), skip, None):
            if separator not in line.text and not request.options.skip_unlabeled:
                raise _no_separator(line, separator)
            label, text = _split(line.text, separator, side)
            cells = {"text": text, "label": label} if request.keep_cells else None
            yield line._replace(text=text, label=label, cells=cells)

    where = "before the first" if side == _FIRST else "after the last"
    notes = ("" if named_side else " (a guess; see --label-column)") + (", a header" if skip else "")
    return Opened(f"labels {where} {quoted(separator)} of each line{notes}", documents(), ColumnNames(label=side))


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
    sides = {_OTHER_SIDE.get(column) for column in request.options.text_columns}
    if request.options.label_column:
        sides.add(request.options.label_column)
    if len(sides) > 1 or not sides <= _OTHER_SIDE.keys():
        raise NbmlmError(f"{name}: --separator gives two columns. Pass only --label-column 1 or --label-column 2.")
    side = sides.pop() if sides else request.train_columns.label
    return side if side in _OTHER_SIDE else None


def _side_with_few_values(file: TextFile, separator: str, skip: int) -> str:
    lines = [line.text for line in islice(_filled_lines(file), skip, _LINES_COUNTED) if separator in line.text]
    if not lines:
        raise _no_separator(next(_filled_lines(file)), separator)
    values = {side: [_split(line, separator, side)[0] for line in lines] for side in _OTHER_SIDE}
    if sum(not value.strip(_SENTENCE_ENDS) for value in values[_LAST]) > len(lines) / 2:
        del values[_LAST]  # the "?" that ends each of TREC's questions is no label
    counts = {side: len(set(labels)) for side, labels in values.items() if 1 < len(set(labels)) < len(lines)}
    sides = [side for side, count in counts.items() if count == min(counts.values())]
    if len(sides) != 1:
        raise NbmlmError(
            f"{file.name}: cannot tell on which side of {quoted(separator)} the label is. Pass --label-column 1 if it "
            "comes first, or 2 if it comes last."
        )
    return sides[0]


def _no_separator(line: Document, separator: str) -> NbmlmError:
    return NbmlmError(f"{line.place}: no {quoted(separator)} in {quoted(line.text)}. Mend it, or check --separator.")
