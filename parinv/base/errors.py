"""The failures that parinv explains to its user, each with its exit status."""

import traceback
from typing import NamedTuple


class ParinvError(Exception):
    """A failure whose message says all there is to say, so no traceback is shown."""

    exit_status = 1


class InputError(ParinvError, ValueError):
    """Bad input. The message names the file, the place and the cause."""

    exit_status = 2


class SolveError(ParinvError):
    """The model or the score has no value at these parameters. A line search backs off from it."""


class Stopped(Exception):
    """A signal or the wall-time limit ended the run early, and its checkpoint is written."""


class Failure(NamedTuple):
    """What to print of an exception, and the status to exit with."""

    message: str
    status: int

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        if isinstance(error, ParinvError):
            return cls(f"parinv: {error}", error.exit_status)
        if isinstance(error, PermissionError):
            return cls(f"parinv: {error.filename}: {error.strerror}", InputError.exit_status)
        return cls("".join(traceback.format_exception(error)).rstrip(), 1)


def require_type(place: str, value: object, wanted: type) -> None:
    """For an argument in a user's program."""
    if not isinstance(value, wanted):
        raise InputError(f"{place} must be a {wanted.__name__}(...), not a {type(value).__name__}")
