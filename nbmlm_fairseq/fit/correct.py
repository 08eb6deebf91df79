"""Gives documents the new labels of ``--corrections``, before a fit learns from them.

A correction's id names the split first, as in ``train:12`` or ``unlabeled:7``. A document that a correction moves to
the train split keeps its old id behind the new split's name, as in ``train:unlabeled:7``, so either id finds it later.
"""

from __future__ import annotations

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nbmlm_fairseq.corpus.class_names import name_key
from nbmlm_fairseq.corpus.cleaning import Cleaning
from nbmlm_fairseq.corpus.corrections import GUARDED_FORMULA, Correction
from nbmlm_fairseq.corpus.documents import Document, quoted
from nbmlm_fairseq.corpus.label_sets import distinct_labels, split_cell
from nbmlm_fairseq.corpus.labels import label_key, show_counts
from nbmlm_fairseq.corpus.splits import Split, SplitInput, full_id
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.progress import progress

log = logging.getLogger(__name__)

_CORRECTABLE = (Split.TRAIN, Split.VALID, Split.UNLABELED)  # a test label must not follow from what a model says
_CHARACTERS_COMPARED = 10_000  # a spreadsheet cuts a long cell
_FIRST_SOURCE = re.compile(r"^(train:)train1:|^(unlabeled:)1:")  # a source is numbered only if there are several
_ESCAPE_IN_WORKBOOKS = re.compile("_x00[01][0-9a-f]_", re.IGNORECASE)  # of a control character
_ACCENTED = re.compile("[\u00c0-\u024f]")  # where a file has few of these, its code page may be guessed wrongly
_BEYOND_16_BITS = re.compile("[\U00010000-\U0010ffff]")  # to Windows, each of these is two characters


def corrected(
    inputs: Iterable[SplitInput],
    corrections: Sequence[Correction],
    cleaning: Cleaning,
    multi_label: bool,
    class_names: Iterable[str] | None = None,
) -> Iterable[SplitInput]:
    """Return the inputs with their new labels. Of two corrections of one document, the later wins.

    An unlabelled document that gets a label moves to the end of the train split, which must be the first input. So
    does a dev document whose new class the train split lacks, as that class could otherwise not be learned.
    """
    if not corrections:
        return inputs
    loaded = [one._replace(documents=list(_under_a_bar(one))) for one in inputs]
    documents = {
        full_id(one.split, document.id): document
        for one in loaded
        for document in one.documents
        if one.split in _CORRECTABLE
    }
    finder = _Finder(documents, cleaning)
    relabelled = {}
    for correction in corrections:
        id_ = finder.id_of(correction)
        relabelled[id_] = _relabelled(documents[id_], correction, multi_label)
    train, *others = loaded
    _tell_of_changes(relabelled, documents, class_names or ())
    _warn_of_copies(relabelled, documents)

    train_documents = [relabelled.get(full_id(Split.TRAIN, document.id), document) for document in train.documents]
    train_classes = _classes_of(train_documents)
    remaining = []
    for one in others:
        staying = []
        for document in one.documents:
            id_ = full_id(one.split, document.id)
            if id_ not in relabelled:
                staying.append(document)
            elif one.split == Split.VALID and _classes_of([relabelled[id_]]) <= train_classes:
                staying.append(relabelled[id_])
            else:
                train_documents.append(relabelled[id_]._replace(id=id_))
        remaining.append(one._replace(documents=staying))
    return [train._replace(documents=train_documents), *remaining]


def _under_a_bar(one: SplitInput) -> Iterator[Document]:
    with progress(f"Reading {one.split}", "documents") as bar:
        for document in one.documents:
            yield document
            bar.update()


class _Finder:
    """Finds the document that a correction means, among some by their full ids."""

    def __init__(self, documents: Mapping[str, Document], cleaning: Cleaning) -> None:
        self._documents = documents
        self._cleaning = cleaning
        self._of_first_source = {_unnumbered(id_): id_ for id_ in documents if _FIRST_SOURCE.match(id_)}

    def id_of(self, correction: Correction) -> str:
        candidates = self._candidates(correction.id)
        if not candidates:
            raise NbmlmError(
                f"{correction.place}: no document to learn from has the id {quoted(correction.id)}. Give the same "
                "sources as to the fit whose report this comes from, with the same ids, or delete the row."
            )
        matching = [id_ for id_ in candidates if self._has_text(id_, correction.text)]
        if not matching:
            now = self._documents[candidates[0]]
            raise NbmlmError(
                f"{correction.place}: the text {quoted(correction.text)} is not that of the id "
                f"{quoted(correction.id)}, which is {quoted(now.text)} ({now.place}). If rows have moved since the "
                "report was written, put them back, and add new ones at the end. Or delete this correction."
            )
        if len(matching) > 1:
            raise NbmlmError(
                f"{correction.place}: the id {quoted(correction.id)} could be "
                f"{' or '.join(map(quoted, matching))}. Write one of those."
            )
        return matching[0]

    def _candidates(self, given: str) -> list[str]:
        """An id that someone typed may lack its split, and a spreadsheet may have taken it for a number."""
        if id_ := self._known(given) or self._known(given.removeprefix(f"{Split.TRAIN}:")):
            return [id_]
        for bare in (given, GUARDED_FORMULA.sub("", given), label_key(given)):
            if ids := [id_ for split in _CORRECTABLE if (id_ := self._known(full_id(split, bare)))]:
                return ids
        return []

    def _known(self, id_: str) -> str | None:
        """The first source of a split keeps its ids when a second is added, or taken away."""
        if id_ in self._documents:
            return id_
        if _unnumbered(id_) in self._documents:
            return _unnumbered(id_)
        return self._of_first_source.get(id_)

    def _has_text(self, id_: str, cell: str) -> bool:
        if not cell.strip():
            return True
        text = self._documents[id_].text
        return any(_gist(saved) == _gist(cell) for own in (self._cleaning(text), text) for saved in _as_saved(own))


def _unnumbered(id_: str) -> str:
    return _FIRST_SOURCE.sub(r"\1\2", id_)


def _as_saved(text: str) -> Iterator[str]:
    """Yield a text, and what Excel makes of it: by opening UTF-8 as Windows-1252, and by saving as the latter."""
    yield text
    yield text.encode().decode("cp1252", "ignore")
    for wide in (text, _BEYOND_16_BITS.sub("??", text)):
        yield wide.encode("cp1252", "replace").decode("cp1252")


def _gist(text: str) -> str:
    """Return what a trip through a spreadsheet leaves of a text: not its spaces, line ends or first apostrophes."""
    text = _ESCAPE_IN_WORKBOOKS.sub("", unicodedata.normalize("NFC", text[: 3 * _CHARACTERS_COMPARED]))
    visible = "".join(character for character in text if character.isprintable() and character != " ")
    return _ACCENTED.sub("?", visible).lstrip("'").casefold()[:_CHARACTERS_COMPARED]


def _relabelled(document: Document, correction: Correction, multi_label: bool) -> Document:
    if multi_label:
        labels = distinct_labels(split_cell(correction.label, correction.place), correction.place)
        return document._replace(labels=labels, place=correction.place)
    return document._replace(label=correction.label, place=correction.place)


def _classes_of(documents: Iterable[Document]) -> set[str]:
    return set(map(label_key, {label for document in documents for label in document.all_labels}))


def _is_labelled(document: Document) -> bool:
    return document.label is not None or document.labels is not None


def _tell_of_changes(
    relabelled: Mapping[str, Document], documents: Mapping[str, Document], class_names: Iterable[str]
) -> None:
    added = changed = 0
    for id_, document in relabelled.items():
        if not _is_labelled(documents[id_]):
            added += 1
        elif _classes_of([document]) != _classes_of([documents[id_]]):
            changed += 1
    counts = (f"{count:,}" for count in (changed, len(relabelled) - changed - added, added))
    log.info("The corrections change %s labels, confirm %s, and label %s unlabelled texts", *counts)

    if known := set(map(name_key, [*_classes_of(documents.values()), *class_names])):
        labels = (label for document in relabelled.values() for label in document.all_labels)
        if new := Counter(label for label in labels if name_key(label) not in known):
            log.warning("The corrections name classes that no document had: %s. Is one a slip?", show_counts(new))


def _warn_of_copies(relabelled: Mapping[str, Document], documents: Mapping[str, Document]) -> None:
    """A correction is of one document. A copy of it that keeps the old label would teach the opposite."""
    classes_of_text = {document.text: _classes_of([document]) for document in relabelled.values()}
    contrary = [
        id_
        for id_, document in documents.items()
        if id_ not in relabelled
        and _is_labelled(document)
        and document.text in classes_of_text
        and _classes_of([document]) != classes_of_text[document.text]
    ]
    if contrary:
        log.warning(
            "%s documents, such as %s, have the text of a corrected one and another label. Correct those too",
            f"{len(contrary):,}",
            quoted(contrary[0]),
        )
