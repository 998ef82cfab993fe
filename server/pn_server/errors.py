"""The one mapping from errors to gRPC status codes. Services just raise."""

import logging

from grpc import StatusCode

from pn_common.errors import (
    BrokenBundleError,
    InvalidInputError,
    NotFoundError,
    PreferenceNetError,
)
from pn_core.labels.store import IdTakenError, StoreUnavailableError

_log = logging.getLogger(__name__)
_MAX_MESSAGE_BYTES = 2000
"""The message travels percent-encoded in a header, and clients refuse headers over 8 KB."""


class OverloadedError(PreferenceNetError):
    """A queue is full."""


class ExpiredError(PreferenceNetError):
    """A call's deadline passed while it waited."""

    def __init__(self) -> None:
        super().__init__("the deadline passed before the answer was ready")


class UnavailableError(PreferenceNetError):
    """The same call may succeed on another replica, or in a moment."""


class UnauthenticatedError(PreferenceNetError):
    """A call without a known token."""


class ForbiddenError(PreferenceNetError):
    """A call whose token lacks the right."""


class InternalError(PreferenceNetError):
    """What the caller is told of a bug. The details go to the log, not over the wire."""


_CODES: dict[type[Exception], StatusCode] = {
    InvalidInputError: StatusCode.INVALID_ARGUMENT,
    IdTakenError: StatusCode.ALREADY_EXISTS,
    NotFoundError: StatusCode.NOT_FOUND,
    BrokenBundleError: StatusCode.FAILED_PRECONDITION,
    StoreUnavailableError: StatusCode.UNAVAILABLE,
    UnavailableError: StatusCode.UNAVAILABLE,
    OverloadedError: StatusCode.RESOURCE_EXHAUSTED,
    ExpiredError: StatusCode.DEADLINE_EXCEEDED,
    UnauthenticatedError: StatusCode.UNAUTHENTICATED,
    ForbiddenError: StatusCode.PERMISSION_DENIED,
    InternalError: StatusCode.INTERNAL,
    PreferenceNetError: StatusCode.FAILED_PRECONDITION,
}
ERROR_CODES = sorted({code.name for code in _CODES.values()})


def for_caller(error: Exception) -> PreferenceNetError:
    """The error itself if it is meant for users. Any other is logged and replaced."""
    if isinstance(error, PreferenceNetError):
        return error
    _log.error("internal error", exc_info=error)
    return InternalError("internal error; the server's log has the details")


def status_of(error: PreferenceNetError) -> tuple[StatusCode, str]:
    code = next(_CODES[kind] for kind in type(error).__mro__ if kind in _CODES)
    return code, str(error).encode(errors="replace")[:_MAX_MESSAGE_BYTES].decode(errors="ignore")
