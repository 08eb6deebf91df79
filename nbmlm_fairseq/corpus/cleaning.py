"""The changes to a text that a flag can ask for."""

from __future__ import annotations

import html
import re
import unicodedata
from dataclasses import dataclass

RUN_OF_TAGS = re.compile(
    r"""(?:
        </?[a-zA-Z][a-zA-Z0-9]*
        (?:\s+[\w:-]+=(?:"[^"<]*"|'[^'<]*'|[^\s<>"']+))*  # an attribute needs "=", so "a <b and c> d" stays text
        \s*/?>
        |
        <!--[^<>]*-->
    )+""",
    re.VERBOSE,
)
ESCAPES = {r"\n": "\n", r"\r": "", r"\t": "\t", r"\"": '"'}


@dataclass(frozen=True)
class Cleaning:
    """The flags ``--strip-html``, ``--unescape`` and ``--compose-accents``. Calling it applies them to a text.

    ``checkpoints/tokenizer_cleaning.py`` does the same inside an exported tokenizer.
    """

    strip_html: bool = False
    unescape: bool = False
    compose_accents: bool = False

    def __call__(self, text: str) -> str:
        if self.unescape:
            text = re.sub(r'\\[nrt"]', lambda match: ESCAPES[match.group()], text)
        if self.strip_html:
            text = RUN_OF_TAGS.sub(" ", text)
            text = re.sub(" {2,}", " ", text).strip()
            text = html.unescape(text)
        if self.compose_accents:
            text = unicodedata.normalize("NFC", text)
        return text


def whole_characters(text: str) -> str:
    """Replace each lone surrogate, which is what a tweet that is cut in the middle of an emoji ends with.

    This needs no flag, because such a text can be neither written as UTF-8 nor tokenized.
    """
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)
