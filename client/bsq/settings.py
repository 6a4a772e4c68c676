"""A client's settings: all that is kept of it when it is pickled."""

import os
from dataclasses import dataclass, field

from bsq_runtime.errors import InvalidArgument
from bsq_runtime.networks.cuda import check_device


@dataclass(frozen=True)
class ClientSettings:
    servers: tuple[str, ...]
    model: str | None
    threads: int | None
    device: str
    timeout: float | None
    retries: int
    token: str | None = field(repr=False)
    tls: bool | str
    insecure: bool

    def __post_init__(self) -> None:
        check_device(self.device)
        if self.threads is not None and (
            type(self.threads) is not int or not 1 <= self.threads <= 1024
        ):
            raise InvalidArgument(
                f"threads must be a whole number from 1 to 1024, not {self.threads!r}"
            )
        if self.timeout is not None and not 0 < self.timeout < 1e9:
            raise InvalidArgument(
                f"the timeout must be a positive number of seconds, not {self.timeout!r}"
            )
        if self.servers:
            from bsq_proto.v1 import addresses

            for server in self.servers:
                addresses.split(server)

    def bearer(self) -> str:
        return (self.token or os.environ.get("BSQ_TOKEN", "")).strip()
