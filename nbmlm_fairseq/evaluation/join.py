"""Joins two lists of documents, such as predictions and gold labels, by their ids."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nbmlm_fairseq.corpus.documents import quoted
from nbmlm_fairseq.errors import NbmlmError


def align(ids: Sequence[str], name: str, wanted: Sequence[str], wanted_name: str) -> np.ndarray:
    """Return the position in ``ids`` of each wanted id. This is the one join: nothing is matched by position.

    Both lists must hold the same ids, once each. The two names are what messages call the lists.
    """
    positions = _positions(ids, name)
    wanted_positions = _positions(wanted, wanted_name)
    _check_covers(positions, name, wanted_positions, wanted_name)
    _check_covers(wanted_positions, wanted_name, positions, name)
    return np.array([positions[id_] for id_ in wanted], np.int64)


def _positions(ids: Sequence[str], name: str) -> dict[str, int]:
    positions: dict[str, int] = {}
    for position, id_ in enumerate(ids):
        if id_ in positions:
            raise NbmlmError(f"{name}: the id {quoted(id_)} is repeated. Give each document one row.")
        positions[id_] = position
    return positions


def _check_covers(ids: dict[str, int], name: str, other_ids: dict[str, int], other_name: str) -> None:
    missing = [id_ for id_ in other_ids if id_ not in ids]
    if missing:
        raise NbmlmError(
            f"{name} lacks {len(missing):,} ids that {other_name} has, such as {quoted(missing[0])}. "
            "Both must cover the same documents, with the same --id-column."
        )
