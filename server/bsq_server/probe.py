"""The `bsq-health` command: exits 0 if the local server is serving. It imports no model code."""

import os
import sys
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc


def main() -> None:
    """Takes the address as its argument, or else reads the server's own environment variables."""
    listen = sys.argv[1] if sys.argv[1:] else os.environ.get("BSQ_LISTEN") or "127.0.0.1:50051"
    address = listen.replace("0.0.0.0:", "127.0.0.1:").replace("[::]:", "[::1]:")
    options: list[tuple[str, str | int]] = [("grpc.enable_http_proxy", 0)]
    if certificate := os.environ.get("BSQ_TLS_CERT"):
        options.append(
            ("grpc.ssl_target_name_override", os.environ.get("BSQ_TLS_NAME") or "localhost")
        )
        trusted = Path(os.environ.get("BSQ_TLS_CA") or certificate).read_bytes()
        channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(trusted), options)
    else:
        channel = grpc.insecure_channel(address, options)
    try:
        reply = health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(), timeout=3
        )
    except grpc.RpcError as error:
        sys.exit(f"bsq-health: {address} is not serving: {error.code().name}")
    if reply.status != health_pb2.HealthCheckResponse.SERVING:
        sys.exit(f"bsq-health: {address} is draining, or not well")
