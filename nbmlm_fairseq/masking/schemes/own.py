"""The names of a user's own schemes: the path of a table, or ``module:function``. Nothing here opens or runs one."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

_TABLE_SUFFIXES = (".tsv", ".csv", ".txt")
_FUNCTION = re.compile(r"(?P<folder>.*[/\\])?(?P<module>[\w.-]+?)(\.py)?:(?P<function>\w+)")


@dataclass(frozen=True)
class FunctionName:
    """``module:function``. The module may be given by its file, as in ``ideas/rare.py:score``."""

    folder: str | None
    module: str
    function: str

    def __str__(self) -> str:
        return f"{self.module}:{self.function}"

    @property
    def folder_to_search(self) -> Path | None:
        """The folder that was named, or else the working directory if the module is there. None leaves it to Python."""
        path = Path(*self.module.split("."))
        is_here = Path(f"{path}.py").is_file() or (path / "__init__.py").is_file()
        return Path(self.folder or ".").resolve() if self.folder or is_here else None


def own_source(name: str) -> Path | FunctionName | None:
    """Return what a value of --masking points to, or None if it is neither a table nor a function."""
    if match := _FUNCTION.fullmatch(name):
        return FunctionName(match["folder"], match["module"], match["function"])
    if Path(name).suffix.lower() in _TABLE_SUFFIXES or Path(name).is_file():
        return Path(name)
    return None


def short_name(name: str) -> str:
    """Return a scheme's name without any folders."""
    source = own_source(name)
    return source.name if isinstance(source, Path) else str(source or name)
