"""Tells whether the texts are in English, by which an encoder is chosen."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

_TEXTS = 200
_CHARACTERS = 300  # of each text
_SHORTEST_VOTE = 200  # characters; a shorter text is joined with the next, as its language could not be told
_ENGLISH_SHARE = 0.85


def is_english(texts: Sequence[str]) -> bool:
    """Return whether nearly all of a sample, spread evenly over the texts, is in English."""
    import py3langid  # takes most of a second

    votes: Counter[str] = Counter()
    passage = ""
    for row in np.unique(np.linspace(0, len(texts) - 1, _TEXTS, dtype=int)):
        passage += " " + texts[row][:_CHARACTERS]
        if len(passage) >= _SHORTEST_VOTE:
            votes[py3langid.classify(passage)[0]] += 1
            passage = ""
    if not votes:
        votes[py3langid.classify(passage)[0]] += 1
    return votes["en"] >= _ENGLISH_SHARE * votes.total()
