"""The changes to a text that a flag can ask for."""

from __future__ import annotations

import html
import re
import unicodedata
from dataclasses import dataclass

# Attributes need an "=", so that "a <b and c> d" stays text.
_TAG = re.compile(
    r"""(?:</?[a-zA-Z][a-zA-Z0-9]*(?:\s+[\w:-]+=(?:"[^"<]*"|'[^'<]*'|[^\s<>"']+))*\s*/?>|<!--[^<>]*-->)+"""
)
_ESCAPES = {r"\n": "\n", r"\r": "", r"\t": "\t", r"\"": '"'}


@dataclass(frozen=True)
class Cleaning:
    strip_html: bool = False
    unescape: bool = False
    compose_accents: bool = False

    def __call__(self, text: str) -> str:
        if self.unescape:
            text = re.sub(r'\\[nrt"]', lambda match: _ESCAPES[match[0]], text)
        if self.strip_html:
            text = html.unescape(re.sub(" {2,}", " ", _TAG.sub(" ", text)).strip())
        return unicodedata.normalize("NFC", text) if self.compose_accents else text


def whole_characters(text: str) -> str:
    """Replaces half an emoji, as in a tweet cut short, which no encoder takes. This needs no flag."""
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)
