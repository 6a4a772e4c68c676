"""HOST:PORT addresses, as the server and the client both read them."""

import ipaddress
import re

from bsq_runtime.errors import InvalidArgument


def split(address: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):([0-9]{1,5})", address)
    if not match or int(match[3]) > 65535:
        raise InvalidArgument(
            f"{address!r} is not an address: write HOST:PORT, such as localhost:50051"
        )
    return match[1] or match[2], int(match[3])


def is_loopback(address: str) -> bool:
    host, _ = split(address)
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
