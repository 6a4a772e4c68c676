"""Image tokens and compression with Binary Spherical Quantization. Start with `Client`."""

from typing import TYPE_CHECKING, Any

from bsq.client import Client
from bsq_runtime import VERSION as __version__
from bsq_runtime.errors import (
    BadImage,
    Busy,
    Cancelled,
    DamagedFile,
    DeadlineExceeded,
    DeviceError,
    Error,
    FileError,
    InvalidArgument,
    LossWarning,
    ServiceError,
    TooLarge,
    Unauthenticated,
    Unavailable,
    UnknownPack,
    UnreachableTarget,
)
from bsq_runtime.tokens import Tokens

if TYPE_CHECKING:
    from bsq.async_client import AsyncClient

__all__ = [
    "AsyncClient",
    "BadImage",
    "Busy",
    "Cancelled",
    "Client",
    "DamagedFile",
    "DeadlineExceeded",
    "DeviceError",
    "Error",
    "FileError",
    "InvalidArgument",
    "LossWarning",
    "ServiceError",
    "Tokens",
    "TooLarge",
    "Unauthenticated",
    "Unavailable",
    "UnknownPack",
    "UnreachableTarget",
    "__version__",
]


def __getattr__(name: str) -> Any:
    if name == "AsyncClient":  # asyncio would add a fifth to the command line's start-up
        from bsq.async_client import AsyncClient

        return AsyncClient
    raise AttributeError(f"module 'bsq' has no attribute {name!r}")
