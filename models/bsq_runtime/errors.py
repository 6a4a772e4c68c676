"""Every failure that a caller can cause. The same class is raised embedded and remote."""

from importlib import import_module
from typing import Any


class Error(Exception):
    """The base of all bsq errors. Its message is one line, meant for the user."""


class InvalidArgument(Error, ValueError):
    """An option, array or set of tokens that makes no sense."""


class BadImage(Error):
    """A file that is not a readable image or clip in a supported format."""


class DamagedFile(Error):
    """A .bsq file, token file or pack that is cut short, altered or not what it claims."""


class UnknownPack(Error):
    """The model pack that a file or call names is not available."""


class TooLarge(Error):
    """An input past one of the stated limits."""


class UnreachableTarget(Error):
    """No setting gives the requested size or PSNR."""


class FileError(Error):
    """A path could not be read or written."""


class DeviceError(Error):
    """The requested device, or the runtime for it, is missing."""


class Unauthenticated(Error):
    """The server wants a different token."""


class ServiceError(Error):
    """A failure of the service rather than of the input: the same call may work later."""


class Unavailable(ServiceError):
    """No server could be reached."""


class Busy(ServiceError):
    """The server's queue is full."""


class DeadlineExceeded(ServiceError):
    """The call ran out of time."""


class Cancelled(ServiceError):
    """The caller gave up on the call."""


class LossWarning(UserWarning):
    """Something in a file could not be kept: its depth, its HDR, a motion photo's video."""


def needed(module: str, purpose: str, extra: str = "[cpu] or [gpu]") -> Any:
    """A module that only some work needs, so that a plain client can do without it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise DeviceError(
            f"{purpose} needs {module}: install bsq-codec with the {extra} extra"
        ) from error


def one_line(text: object) -> str:
    """Text that is safe to print or log: control characters become visible escapes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))
