"""The one join. Whatever two lists say of the same documents is matched here, by id and never by position."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nbmlm_fairseq.corpus.documents import quoted
from nbmlm_fairseq.errors import NbmlmError


def align(ids: Sequence[str], name: str, wanted: Sequence[str], wanted_name: str) -> np.ndarray:
    """The place in ``ids`` of each wanted id. Both must hold the same ids, once each."""
    places, wanted_places = _places(ids, name), _places(wanted, wanted_name)
    for has, lacks, some, others in (
        (wanted_name, name, wanted_places, places),
        (name, wanted_name, places, wanted_places),
    ):
        if missing := [id_ for id_ in some if id_ not in others]:
            raise NbmlmError(
                f"{lacks} lacks {len(missing):,} ids that {has} has, such as {quoted(missing[0])}. "
                "Both must cover the same documents, with the same --id-column."
            )
    return np.array([places[id_] for id_ in wanted], np.int64)


def _places(ids: Sequence[str], name: str) -> dict[str, int]:
    places: dict[str, int] = {}
    for place, id_ in enumerate(ids):
        if places.setdefault(id_, place) != place:
            raise NbmlmError(f"{name}: the id {quoted(id_)} is repeated. Give each document one row.")
    return places
