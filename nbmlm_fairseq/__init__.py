"""Naive Bayes guided adaptation of text models, as a fairseq user directory.

The names in ``__all__`` are the public Python API. Every submodule is internal.
"""

from nbmlm_fairseq.errors import NbmlmError

__version__ = "0.1.0"
__all__ = ["NbmlmError"]
