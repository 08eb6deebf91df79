"""Naive Bayes guided adaptation of text models, as a fairseq user directory.

The names in ``__all__`` are the public Python API. Every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nbmlm_fairseq.errors import NbmlmError

if TYPE_CHECKING:
    from nbmlm_fairseq.api.classifier import TextClassifier
    from nbmlm_fairseq.api.collator import NBMaskingCollator
    from nbmlm_fairseq.api.vectorizer import DocumentVectorizer

__version__ = "0.1.0"
__all__ = ["DocumentVectorizer", "NBMaskingCollator", "NbmlmError", "TextClassifier"]
_MODULES = {"DocumentVectorizer": "vectorizer", "NBMaskingCollator": "collator", "TextClassifier": "classifier"}


def __getattr__(name: str) -> Any:
    """Imports on demand, as numba, scikit-learn and torch take seconds."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.api.{_MODULES[name]}"), name)
