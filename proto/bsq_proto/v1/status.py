"""Errors to gRPC statuses and back, so that a remote caller catches the same class."""

from grpc import StatusCode

from bsq_runtime import errors

TRAILER = "bsq-error"
_CODES: dict[type[errors.Error], StatusCode] = {
    errors.InvalidArgument: StatusCode.INVALID_ARGUMENT,
    errors.BadImage: StatusCode.INVALID_ARGUMENT,
    errors.DamagedFile: StatusCode.INVALID_ARGUMENT,
    errors.UnknownPack: StatusCode.NOT_FOUND,
    errors.TooLarge: StatusCode.OUT_OF_RANGE,
    errors.UnreachableTarget: StatusCode.OUT_OF_RANGE,
    errors.Unauthenticated: StatusCode.UNAUTHENTICATED,
    errors.Unavailable: StatusCode.UNAVAILABLE,
    errors.Busy: StatusCode.RESOURCE_EXHAUSTED,
    errors.DeadlineExceeded: StatusCode.DEADLINE_EXCEEDED,
    errors.Cancelled: StatusCode.CANCELLED,
    errors.ServiceError: StatusCode.INTERNAL,
}
_BY_NAME = {kind.__name__: kind for kind in _CODES}
# For statuses from gRPC itself or a proxy. A server that is stopping cancels its calls.
_BY_CODE = {code: kind for kind, code in reversed(_CODES.items())} | {
    StatusCode.CANCELLED: errors.Unavailable
}


def to_status(error: BaseException) -> tuple[StatusCode, str, str]:
    """The code, the name for the trailer, and the message."""
    kind = _BY_NAME.get(type(error).__name__, errors.ServiceError)
    return _CODES[kind], kind.__name__, errors.one_line(error)[:1000]


def from_status(code: StatusCode, name: str | None) -> type[errors.Error]:
    return _BY_NAME.get(name or "") or _BY_CODE.get(code, errors.ServiceError)
