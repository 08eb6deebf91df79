"""A hash table from 64-bit keys to ids, which is built and searched a whole array at a time."""

from __future__ import annotations

import numpy as np

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # of Fibonacci hashing
_SLOTS_A_KEY = 3  # at least; in so empty a table, most searches end at their first slot


class KeyTable:
    """Numbers ``keys`` from ``first_id``, which is above zero. It uses linear probing, and a free slot has the id 0."""

    def __init__(self, keys: np.ndarray, first_id: int) -> None:
        self._key_of_id = np.concatenate([np.zeros(first_id, np.int64), keys])
        self._bits = max(_SLOTS_A_KEY * len(keys), 1).bit_length()
        homes = self._homes(keys)
        order = np.argsort(homes)
        # In that order, a key takes its home or else the slot after the key before it, whichever comes later.
        ranks = np.arange(len(keys))
        slots = np.maximum.accumulate(homes[order] - ranks) + ranks
        last_reached = slots.max(initial=1 << self._bits)
        self._id_of_slot = np.zeros(last_reached + 2, np.int32)  # it ends with a free slot, so no search wraps around
        self._id_of_slot[slots] = first_id + order

    def ids_of(self, keys: np.ndarray) -> np.ndarray:
        """Return the id of each key, or 0 for one that is not in the table."""
        slots = self._homes(keys)
        ids = self._id_of_slot[slots]
        searching = np.flatnonzero(self._is_another_key(ids, keys))
        distance = 0
        while len(searching):
            distance += 1
            ids[searching] = met = self._id_of_slot[slots[searching] + distance]
            searching = searching[self._is_another_key(met, keys[searching])]
        return ids

    def _is_another_key(self, ids: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return (ids != 0) & (self._key_of_id.take(ids) != keys)

    def _homes(self, keys: np.ndarray) -> np.ndarray:
        """Return the slot at which the search for each key begins."""
        mixed = keys.view(np.uint64) * _MULTIPLIER
        mixed ^= mixed >> np.uint64(32)
        mixed *= _MULTIPLIER
        mixed >>= np.uint64(64 - self._bits)
        return mixed.view(np.int64)
