"""How an estimator pickles: as its arguments, and the files of its saved form.

The pickle thus depends on no internal class, which leaves us free to move those. Any release that can open the saved
form can open the pickle.
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator

from nbmlm_fairseq.classifier import bag, saved, vectors
from nbmlm_fairseq.errors import check_format_version

FORMAT_VERSION = 3
_VERSION_KEY = "format_version"

# A pickle of version 1 records no version, and holds the fitted objects. These are their modules, then and now.
# It names its estimator first, so this has run by the time that it asks for them.
_MOVED = {"classifiers.saved": saved, "classifiers.bag": bag, "classifiers.vectors": vectors}
sys.modules.update({f"nbmlm_fairseq.{path}": module for path, module in _MOVED.items()})


class SavedFormEstimator(BaseEstimator):
    """A base for estimators whose fitted state can be written to a folder and read from one."""

    _fitted_attributes: tuple[str, ...]  # those that ``_read_saved_form`` sets; the first is there once it is fitted

    def _write_saved_form(self, folder: Path) -> None:
        raise NotImplementedError

    def _read_saved_form(self, folder: Path) -> None:
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, self._fitted_attributes[0])

    def __sklearn_tags__(self) -> Any:
        """Tell scikit-learn that ``X`` is a list of texts."""
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        return tags

    def __getstate__(self) -> dict[str, Any]:
        attributes = {name: value for name, value in vars(self).items() if name not in self._fitted_attributes}
        files = {}
        if self.__sklearn_is_fitted__():
            with tempfile.TemporaryDirectory() as scratch:
                folder = Path(scratch, "saved")
                self._write_saved_form(folder)
                paths = sorted(path for path in folder.rglob("*") if path.is_file())
                files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        return {_VERSION_KEY: FORMAT_VERSION, "attributes": attributes, "files": files}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if _VERSION_KEY not in state:
            self.__dict__.update(state)
            return
        check_format_version(state[_VERSION_KEY], FORMAT_VERSION, f"This pickled {type(self).__name__}")
        self.__dict__.update(state["attributes"])
        if not state["files"]:
            return
        # Large arrays are mapped, not read. Windows cannot delete a file while it is mapped.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            for name, content in state["files"].items():
                path = Path(scratch, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            self._read_saved_form(Path(scratch))
