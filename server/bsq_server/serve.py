"""The server's life: bind, warm up, serve, drain."""

import asyncio
import logging
import os
import threading
from contextlib import closing

import grpc
import prometheus_client
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from bsq_proto.v1 import addresses, messages
from bsq_runtime import VERSION
from bsq_runtime.engine import describe
from bsq_runtime.errors import InvalidArgument
from bsq_runtime.files import read_file
from bsq_runtime.networks.cuda import open_gpu
from bsq_runtime.packs.catalog import Catalog
from bsq_server import metrics
from bsq_server.auth import RequireToken
from bsq_server.batcher import Batcher
from bsq_server.pool import Pool
from bsq_server.process import CHECK_SECONDS
from bsq_server.service import Service
from bsq_server.settings import Settings
from bsq_server.watchdog import Watchdog

log = logging.getLogger("bsq")
_OPTIONS = (
    ("grpc.so_reuseport", 0),  # or a second server would share a busy port in silence
    ("grpc.max_receive_message_length", messages.MAX_MESSAGE_BYTES),
    ("grpc.max_connection_age_ms", 300_000),  # so that clients find new replicas
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),
    ("grpc.keepalive_time_ms", 60_000),  # a caller that has vanished lets go of its calls
    ("grpc.server.max_pending_requests", 10_000),  # a burst of new streams is not refused
    ("grpc.server.max_pending_requests_hard_limit", 20_000),
)


async def serve(settings: Settings, stop: threading.Event) -> None:
    catalog = Catalog(filter(None, settings.packs.split(os.pathsep)))
    for error in catalog.unreadable.values():
        log.warning("not serving %s", error)
    gpu = open_gpu(settings.device, catalog.for_proof())
    device = "cuda" if gpu else "cpu"
    guards = [RequireToken(settings.token)] if settings.token else []
    server = grpc.aio.server(interceptors=guards, options=_OPTIONS)
    address = _bind(server, settings)
    if settings.metrics:
        _export_metrics(settings.metrics, device)

    batcher = Batcher(gpu, settings.batch_megapixels * 1e6) if gpu else None
    with closing(Pool(settings, catalog, batcher)) as pool:
        pool.warm_up()
        service = Service(pool, describe(catalog, device), settings.patience_seconds)
        server.add_generic_rpc_handlers([service.handler()])
        checks = health.aio.HealthServicer()
        await _report(checks, "")
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        reflection.enable_server_reflection(
            [messages.SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME], server
        )
        await server.start()
        packs = ", ".join(pack.name for pack in catalog.packs)
        log.info(
            "ready on %s, device %s, %d workers, packs: %s",
            address,
            device,
            settings.workers,
            packs,
        )
        if settings.token and not (settings.tls_cert or addresses.is_loopback(settings.listen)):
            log.warning(
                "without TLS here or in a proxy, callers' tokens cross the network in clear text"
            )
        try:
            await _watch(Watchdog(pool), checks, stop)
        finally:
            log.info("draining, for at most %g s", settings.drain_seconds)
            await checks.enter_graceful_shutdown()
            await server.stop(settings.drain_seconds)
            if cut_off := asyncio.all_tasks() - {asyncio.current_task()}:
                await asyncio.wait(cut_off, timeout=1)


async def _watch(
    watchdog: Watchdog, checks: health.aio.HealthServicer, stop: threading.Event
) -> None:
    known = ""
    while not await asyncio.to_thread(stop.wait, CHECK_SECONDS):
        if (trouble := await asyncio.to_thread(watchdog.check)) != known:
            log.warning("the server is %s", f"not well: {trouble}" if trouble else "well again")
            await _report(checks, known := trouble)


async def _report(checks: health.aio.HealthServicer, trouble: str) -> None:
    states = health_pb2.HealthCheckResponse
    for service in ("", messages.SERVICE.full_name):
        await checks.set(service, states.NOT_SERVING if trouble else states.SERVING)


def _bind(server: grpc.aio.Server, settings: Settings) -> str:
    # Of a name with two addresses, gRPC would be content to get either.
    host = settings.listen.rpartition(":")[0].lower().replace("localhost", "127.0.0.1")
    address = f"{host}:{addresses.split(settings.listen)[1]}"
    try:
        if not settings.tls_cert:
            return f"{host}:{server.add_insecure_port(address)}"
        credentials = grpc.ssl_server_credentials(
            [(read_file(settings.tls_key), read_file(settings.tls_cert))]
        )
        return f"{host}:{server.add_secure_port(address, credentials)}"
    except RuntimeError as error:
        causes = "the port is busy or the address is not this machine's"
        causes += ", or the TLS files are not a valid pair" * bool(settings.tls_cert)
        raise InvalidArgument(f"cannot listen on {settings.listen}: {causes}") from error


def _export_metrics(address: str, device: str) -> None:
    metrics.SERVER.info({"version": VERSION, "device": device})
    host, port = addresses.split(address)
    try:
        log.info(
            "metrics on %s:%d", host, prometheus_client.start_http_server(port, host)[0].server_port
        )
    except OSError as error:
        raise InvalidArgument(f"cannot serve metrics on {address}: {error.strerror}") from error
