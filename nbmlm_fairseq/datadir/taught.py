"""Shows a teacher its material while a data directory is built, or takes a teacher's labels from a file."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np

from nbmlm_fairseq.corpus.documents import quoted
from nbmlm_fairseq.corpus.labels import clean_label, label_key
from nbmlm_fairseq.corpus.lessons import Lessons, Material, rows_to_label
from nbmlm_fairseq.corpus.splits import Split
from nbmlm_fairseq.datadir.tokenization import Tokenized
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)


def material_of(tokenized: Tokenized) -> Material:
    """Return what a teacher may see. The texts must have been kept, and the dev split drawn."""
    catalog = tokenized.catalog
    is_unlabeled = catalog.splits == Split.UNLABELED
    unlabeled = list(compress(tokenized.texts, is_unlabeled))
    return Material(
        train_texts=list(compress(tokenized.texts, catalog.splits == Split.TRAIN)),
        train_labels=catalog.labels_of(Split.TRAIN),
        train_groups=catalog.groups[catalog.splits == Split.TRAIN],
        classes=catalog.classes,
        unlabeled_ids=list(compress(tokenized.document_ids(), is_unlabeled)),
        unlabeled_texts=unlabeled,
        rows=rows_to_label(unlabeled, catalog.digests[~is_unlabeled].tolist()),
    )


def given_lessons(
    name: str, ids: Sequence[str], labels: Sequence[str], uses: tuple[str, ...], material: Material
) -> Lessons:
    """Join the predictions of the file ``name`` to the unlabelled texts by id. An empty label leaves its text out."""
    row_of_id = {id_: row for row, id_ in enumerate(material.unlabeled_ids)}
    class_of_key = {label_key(spelling): index for index, spelling in enumerate(material.classes)}
    label_of_row: dict[int, int | None] = {}
    for id_, label in zip(ids, labels, strict=True):
        if id_ not in row_of_id:
            raise NbmlmError(f"{name} has the id {quoted(id_)}, which --unlabeled lacks. Predict on that same source.")
        if row_of_id[id_] in label_of_row:
            raise NbmlmError(f"{name} has the id {quoted(id_)} twice. Keep one row for it.")
        label_of_row[row_of_id[id_]] = _class_index(label, class_of_key, f"{name}, id {quoted(id_)}")

    rows = [row for row in material.rows.tolist() if label_of_row.get(row) is not None]
    if not rows:
        raise NbmlmError(f"{name} labels none of the unlabelled texts. Give a CSV from `nbmlm predict` on them.")
    log.info("%s labels %s of the %s unlabelled texts", name, f"{len(rows):,}", f"{len(row_of_id):,}")
    return Lessons(name, uses, np.array(rows), np.array([label_of_row[row] for row in rows]))


def _class_index(label: str, class_of_key: Mapping[str, int], place: str) -> int | None:
    if not label:
        return None
    key = label_key(clean_label(label))
    if key not in class_of_key:
        raise NbmlmError(f"{place}: --train has no class {quoted(label)}. Use a teacher with the same classes.")
    return class_of_key[key]
