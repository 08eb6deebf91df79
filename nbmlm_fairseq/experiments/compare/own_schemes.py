"""What ``compare`` needs of a user's own table or function: a name that works in a run's folder, and its contents."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.masking.schemes import find_scheme
from nbmlm_fairseq.masking.schemes.files import own_file
from nbmlm_fairseq.masking.schemes.own import FunctionName, short_name


def from_any_folder(scheme: str) -> str:
    """Return a value of --masking that means the same in another working directory."""
    source = find_scheme(scheme).own_source
    if isinstance(source, Path):
        return str(source.resolve())
    if isinstance(source, FunctionName) and source.folder_to_search:
        return f"{source.folder_to_search}/{source}"
    return scheme


def own_files(schemes: Iterable[str]) -> list[Path]:
    """Return the files of those schemes that are a user's own. One that cannot be loaded is refused."""
    files = []
    for scheme in schemes:
        if source := find_scheme(scheme).own_source:
            file = own_file(source)
            if not file.is_file():
                raise NbmlmError(f"{scheme}: no such file. Check the path in --masking.")
            files.append(file)
    return files


def folder_name(scheme: str) -> str:
    """Return a scheme's part in the names of its runs. An own scheme's has a digest, so an edited file is run anew."""
    if not find_scheme(scheme).own_source:
        return scheme
    (file,) = own_files([scheme])
    digest = hashlib.blake2b(file.read_bytes(), digest_size=4).hexdigest()
    return re.sub(r"[^\w-]", "-", short_name(scheme)) + f"-{digest}"
