"""The one exception that bad input raises, and the checks that several parts share."""

from numbers import Integral


class NbmlmError(ValueError):
    """A fault that the user can mend. The message gives the place, the cause and the next step."""


def first_line(error: BaseException) -> str:
    """The gist of another library's exception, to quote in a message of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__


def check_whole_number(name: str, value: object, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise NbmlmError(f"{name} must be a whole number of {least} or more, not {value!r}.")
    if int(value) >= 2**63:
        raise NbmlmError(f"{name} is too large. Give a number below 2**63.")


def check_format_version(found: object, known: int, path: object) -> None:
    if str(found) not in map(str, range(1, known + 1)):
        raise NbmlmError(f"{path} has format version {found}, and this release reads up to {known}. Upgrade nbmlm.")
