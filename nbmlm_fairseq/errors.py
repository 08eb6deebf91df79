"""The one exception that bad input raises, and the checks that several modules share."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral

_called_from_python = ContextVar("called_from_python", default=False)


class NbmlmError(ValueError):
    """A fault that the user can mend. The message gives the place, the cause and the next step."""


@contextmanager
def advising_python() -> Iterator[None]:
    """Have messages name arguments instead of flags. The estimators' methods run under this."""
    token = _called_from_python.set(True)
    try:
        with needing_packages("This method"):
            yield
    finally:
        _called_from_python.reset(token)


def worded(for_a_command: str, for_python: str) -> str:
    """Return the one of two wordings that the caller can follow, such as "--overwrite" or "overwrite=True"."""
    return for_python if _called_from_python.get() else for_a_command


@contextmanager
def needing_packages(subject: str) -> Iterator[None]:
    """Turn a missing package into one message, which begins with ``subject``."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        raise NbmlmError(
            f"{subject} needs the package {package}, which is not installed. `pip install .` in a checkout of "
            "nbmlm-fairseq installs everything."
        ) from None


def first_line(error: BaseException) -> str:
    """Return the gist of another library's exception, to quote in a message of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__


def check_whole_number(name: str, value: object, least: int) -> None:
    """Refuse a setting that is not a whole number of ``least`` or more, or that does not fit in 64 bits."""
    if not isinstance(value, Integral) or int(value) < least:
        raise NbmlmError(f"{name} must be a whole number of {least} or more, not {value!r}.")
    if int(value) >= 2**63:
        raise NbmlmError(f"{name} is too large. Give a number below 2**63.")


def check_format_version(found: object, known: int, path: object) -> None:
    """Refuse a stored file unless its version, a number or a string, is one of those from 1 to ``known``."""
    readable = [str(version) for version in range(1, known + 1)]
    if str(found) not in readable:
        raise NbmlmError(f"{path} has format version {found}, and this release reads up to {known}. Upgrade nbmlm.")
