"""Chooses the sentence encoder by the language of the texts, and opens it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from nbmlm_fairseq.errors import NbmlmError, worded
from nbmlm_fairseq.parts.sentence.reading import Reading
from nbmlm_fairseq.parts.settings import WITHOUT_ENCODER, FitSettings

ENGLISH_ENCODER = "intfloat/e5-small-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_TEXTS = 200
_CHARACTERS = 300  # of each text
_SHORTEST_VOTE = 200  # characters; a shorter text is joined with the next, as its language could not be told
_ENGLISH_SHARE = 0.85


def open_encoder(texts: Sequence[str], settings: FitSettings) -> tuple[Reading, str]:
    """Return the encoder, and the reason for which it is this one."""
    if settings.sentence_encoder:
        name, reason = str(settings.sentence_encoder), "as you asked"
    elif is_english(texts):
        name, reason = ENGLISH_ENCODER, "as the texts are in English"
    else:
        name, reason = MULTILINGUAL_ENCODER, "as the texts are not all in English"
    without = worded(f"--method {WITHOUT_ENCODER}", f"method={WITHOUT_ENCODER!r}")
    alternative = f"To do without an encoder, which is less accurate on most sets, pass {without}."
    try:
        return Reading.open(name, settings), reason
    except ImportError as error:
        raise NbmlmError(f"A sentence encoder needs the package {error.name}. Install it. {alternative}") from None
    except NbmlmError as error:
        raise NbmlmError(f"{error} {alternative}") from None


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
