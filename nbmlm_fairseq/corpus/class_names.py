"""``--classes``: the names of the classes, each with a description that may be empty."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from nbmlm_fairseq.corpus.documents import MOST_CLASSES, ReadOptions, quoted
from nbmlm_fairseq.corpus.formats.detection import JSON_SUFFIXES, format_suffix
from nbmlm_fairseq.corpus.formats.encoding import TextFile
from nbmlm_fairseq.corpus.formats.parquet import is_parquet
from nbmlm_fairseq.corpus.formats.workbooks import is_workbook
from nbmlm_fairseq.corpus.labels import clean_label, label_key, show_counts
from nbmlm_fairseq.corpus.reader import locate, read
from nbmlm_fairseq.errors import NbmlmError, worded

log = logging.getLogger(__name__)

ClassNames = Mapping[str, str]  # from a name, as predictions spell it, to its description
Entry = tuple[str, str, str]  # a name, its description, and its place for messages

_SHAPES = "Give one name a line, or a table with the columns name and description"
_MOST_SHOWN = 12
_LONGEST_NAME = 200  # characters
_LINES_TO_HEADER = 5  # a table may have a title above it
_OTHER_HEADERS = ("class", "classes", "label", "labels", "category", "categories", "intent", "intents", "names")
_HEADER = re.compile(r"""(^|[,;\t|]) *["']?name["']? *([,;\t|]|$)""", re.IGNORECASE)
_DESCRIPTION_HEADER = re.compile(r"""[,;\t|] *["']?description["']? *([,;\t|]|$)""", re.IGNORECASE)
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"')
_INNER_CAPITAL = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z])")


def read_class_names(source: str | Path) -> ClassNames:
    """Read a file. The flags for reading do not apply, as they describe the user's other files."""
    path = locate(source)
    if not path.is_file():
        raise NbmlmError(f"{source} is not a file. {_SHAPES}.")
    if is_parquet(path) or is_workbook(path) or format_suffix(path) in JSON_SUFFIXES:
        return class_names(_rows(source), str(source))
    lines = [(number, line.strip()) for number, line in enumerate(TextFile.without_flag(path).lines(), 1)]
    lines = [(number, line) for number, line in lines if line]
    head = [line for _, line in lines[:_LINES_TO_HEADER]]
    if any(map(_HEADER.search, head[:1])) or any(map(_DESCRIPTION_HEADER.search, head)):
        return class_names(_rows(source), str(source))
    if head and label_key(head[0]) in _OTHER_HEADERS:
        raise NbmlmError(f"{source} begins with {quoted(head[0])}, which looks like a header. Write name there.")
    is_csv = format_suffix(path) == ".csv"
    return class_names((_line(line, f"{source}, line {number}", is_csv) for number, line in lines), str(source))


def _rows(source: str | Path) -> Iterator[Entry]:
    options = ReadOptions(header=True, text_columns=("name",))
    for row in read(source, options, labels_only=True, lenient=True, keep_cells=True):
        cells = row.cells or {}
        is_bare = list(cells) == ["text"]  # as in a JSON array of strings
        yield (cells["text"], "", row.place) if is_bare else entry_of(cells, row.place)


def entry_of(row: Mapping[str, str], place: str) -> Entry:
    cells = {column.strip().lower(): cell for column, cell in row.items()}
    if "name" not in cells:
        raise NbmlmError(f"{place}: there is no column name. {_SHAPES}.")
    return cells["name"], cells.get("description", ""), place


def _line(line: str, place: str, is_csv: bool) -> Entry:
    if cell := _QUOTED_CELL.fullmatch(line):
        return cell[1].replace('""', '"'), "", place
    if "\t" in line or (is_csv and re.search("[,;]", line)):
        raise NbmlmError(
            f"{place}: {quoted(line)} has several columns. If those are a name and a description, add the first line "
            "name,description. If it is one name, put it in double quotes."
        )
    return line, "", place


def class_names(entries: Iterable[Entry], source: str) -> ClassNames:
    """Check the names, and return them in sorted order, as classes always are."""
    names: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for given, description, place in entries:
        name = clean_label(given)
        if not name and not description.strip():
            continue
        if not name:
            raise NbmlmError(f"{place}: a class has no name. Give it one.")
        if len(name) > _LONGEST_NAME or len(names) == MOST_CLASSES:
            raise NbmlmError(f"{place}: these look like texts, not like names of classes. {_SHAPES}.")
        if name_key(name) in spellings:
            raise NbmlmError(f"{place}: {quoted(name)} repeats {quoted(spellings[name_key(name)])}. Keep one of them.")
        spellings[name_key(name)] = name
        names[name] = " ".join(description.split())
    if len(names) < 2:
        found = f"only the class {quoted(next(iter(names)))}" if names else "no class"
        raise NbmlmError(f"{source} names {found}, and two or more are needed. {_SHAPES}.")
    return dict(sorted(names.items()))


def name_key(name: str) -> str:
    return label_key(name.replace("_", " "))


def with_new_classes(names: ClassNames, corrected_labels: Iterable[str]) -> ClassNames:
    """Add the classes that only corrections name."""
    known = set(map(name_key, names))
    new = {name_key(label): label for label in corrected_labels if name_key(label) not in known}
    return dict(sorted({**names, **dict.fromkeys(new.values(), "")}.items()))


def phrasings(name: str, description: str) -> tuple[str, str]:
    """Return two texts that say what a class is about."""
    words = " ".join(_INNER_CAPITAL.sub(" ", name).replace("_", " ").split())
    if description:
        return f"{words}: {description}", description
    return words, f"This text is {words}."


def check_can_be_named(multi_label: bool, has_teacher: bool) -> None:
    flag = worded("--classes", "classes=")
    if multi_label:
        raise NbmlmError(f"From names, a text gets one label, and these texts may have several. Leave out {flag}.")
    if has_teacher:
        teacher = worded("--teacher", "teacher=")
        raise NbmlmError(f"{flag} and {teacher} both give labels to the unlabelled texts. Leave one out.")


class NamedClasses:
    """Takes the place of ``labels.Classes`` where the classes are known beforehand, and may have no example."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = list(names)
        self._index_of_key = {name_key(name): index for index, name in enumerate(self._names)}
        self._unknown: Counter[str] = Counter()

    def add(self, label: str) -> int:
        if name_key(label) not in self._index_of_key:
            self._unknown[label] += 1
        return self._index_of_key.get(name_key(label), 0)

    def find(self, label: str, place: str) -> int:
        if name_key(label) not in self._index_of_key:
            raise self._refusal(f"{place}: the label {quoted(label)} is")
        return self._index_of_key[name_key(label)]

    def finish(self, source: str) -> tuple[list[str], np.ndarray]:
        if self._unknown:
            raise self._refusal(f"{source} has labels ({show_counts(self._unknown)}) that are")
        return self._names, np.arange(len(self._names), dtype=np.int32)

    def _refusal(self, subject: str) -> NbmlmError:
        known = ", ".join(map(quoted, self._names[:_MOST_SHOWN])) + (", ..." if self._names[_MOST_SHOWN:] else "")
        return NbmlmError(
            f"{subject} not among {worded('--classes', 'classes')} ({known}). Name each class just as the labels "
            "spell it. What it means can go in its description."
        )
