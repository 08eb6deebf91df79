"""Naive Bayes guided adaptation of text models, as a fairseq user directory.

The names in ``__all__`` are the public Python API. Every submodule is internal.
"""

from typing import TYPE_CHECKING, Any

from nbmlm_fairseq.errors import NbmlmError

if TYPE_CHECKING:
    from nbmlm_fairseq.api.vectorizer import DocumentVectorizer

__version__ = "0.1.0"
__all__ = ["DocumentVectorizer", "NbmlmError"]


def __getattr__(name: str) -> Any:
    if name == "DocumentVectorizer":  # on demand, as numba and scikit-learn take seconds to import
        from nbmlm_fairseq.api.vectorizer import DocumentVectorizer

        return DocumentVectorizer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
