"""Bearer-token checks. Only the health service is open to all."""

import hmac
from collections.abc import Callable
from typing import Any

import grpc

from bsq_server import metrics


class RequireToken(grpc.aio.ServerInterceptor):
    def __init__(self, token: str) -> None:
        self._expected = f"Bearer {token.strip()}".encode()

    async def intercept_service(
        self, continuation: Callable[..., Any], details: grpc.HandlerCallDetails
    ) -> Any:
        given = str(dict(details.invocation_metadata).get("authorization", ""))
        if details.method.startswith("/grpc.health.v1.Health/") or hmac.compare_digest(
            given.encode(), self._expected
        ):
            return await continuation(details)
        return grpc.stream_stream_rpc_method_handler(_refuse)  # as a stream, it reads no message


async def _refuse(requests: Any, context: grpc.aio.ServicerContext) -> Any:
    metrics.CALLS.labels("none", "UNAUTHENTICATED").inc()
    await context.abort(grpc.StatusCode.UNAUTHENTICATED, "the server needs a valid bearer token")
