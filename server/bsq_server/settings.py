"""The server's settings. Each has a flag, and an environment variable named BSQ_ and the flag."""

import argparse
import os
from dataclasses import dataclass, field, fields
from typing import Any

from bsq_proto.v1 import addresses
from bsq_runtime import VERSION
from bsq_runtime.engine import usable_cores
from bsq_runtime.errors import InvalidArgument


def _setting(default: Any, metavar: str, help: str) -> Any:
    return field(default=default, metadata={"metavar": metavar, "help": help})


@dataclass(frozen=True, repr=False)
class Settings:
    listen: str = _setting(
        "127.0.0.1:50051", "HOST:PORT", "where to listen; port 0 picks a free one"
    )
    device: str = _setting(
        "auto", "auto|cpu|cuda", "where the image networks run; cuda never falls back"
    )
    workers: int = _setting(usable_cores(), "N", "CPU cores to use")
    packs: str = _setting(
        "", "FOLDER", "a pack, or a folder of packs, to serve beside the shipped ones"
    )
    token: str = _setting("", "TOKEN", "the bearer token that every call must carry")
    allow_anyone: bool = _setting(False, "", "with no token, listen beyond loopback all the same")
    tls_cert: str = _setting("", "FILE", "a PEM certificate chain: serve with TLS")
    tls_key: str = _setting("", "FILE", "the certificate's PEM private key")
    queue_megapixels: float = _setting(
        16.0, "MP", "work admitted per core; eight times that for large images"
    )
    batch_megapixels: float = _setting(
        4.0, "MP", "the most in one GPU batch, which bounds GPU memory"
    )
    drain_seconds: float = _setting(25.0, "S", "how long running calls may take after SIGTERM")
    patience_seconds: float = _setting(20.0, "S", "how long a caller may pause in mid-transfer")
    metrics: str = _setting("", "HOST:PORT", "serve Prometheus metrics there")
    log_level: str = _setting("info", "debug|info|warning", "debug logs every call")

    def __post_init__(self) -> None:
        if not (addresses.is_loopback(self.listen) or self.token or self.allow_anyone):
            raise InvalidArgument(
                f"{self.listen} is reachable beyond this machine: set a token (BSQ_TOKEN), or pass --allow-anyone"
            )
        if self.token and not (
            self.token.isascii() and self.token.isprintable() and self.token.strip()
        ):
            raise InvalidArgument("the token must be printable ASCII")
        if bool(self.tls_cert) != bool(self.tls_key):
            raise InvalidArgument("TLS needs both --tls-cert and --tls-key")
        for name in ("workers", "queue_megapixels", "batch_megapixels", "patience_seconds"):
            if not getattr(self, name) > 0:
                raise InvalidArgument(f"--{name.replace('_', '-')} must be above 0")
        if self.log_level not in ("debug", "info", "warning"):
            raise InvalidArgument("--log-level must be debug, info or warning")


def variable(name: str) -> str | None:
    """An empty variable counts as unset, as Compose passes them."""
    return os.environ.get(f"BSQ_{name.upper()}", "").strip() or None


def read_settings(arguments: list[str] | None = None) -> Settings:
    parser = argparse.ArgumentParser(
        "bsq-server",
        description="Serve bsq over gRPC.",
        epilog="Each flag has an environment variable: BSQ_LISTEN for --listen, and so on.",
    )
    parser.add_argument("--version", action="version", version=VERSION)
    for setting in fields(Settings):
        flag, given, help = (
            "--" + setting.name.replace("_", "-"),
            variable(setting.name),
            setting.metadata["help"],
        )
        if setting.type is bool:
            parser.add_argument(
                flag,
                action="store_true",
                default=(given or "").lower() in ("1", "true", "yes"),
                help=help,
            )
        else:
            help += f" (default: {setting.default})" if setting.default else ""
            kind, default = type(setting.default), given or setting.default
            parser.add_argument(
                flag, type=kind, default=default, metavar=setting.metadata["metavar"], help=help
            )
    return Settings(**vars(parser.parse_args(arguments)))
