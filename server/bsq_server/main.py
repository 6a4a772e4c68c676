"""The `bsq-server` command."""

import logging
import os
import signal
import sys
import threading

from bsq_runtime.errors import Error, one_line


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's idle pool, in every worker
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    # Workers import this module too, and should not pay for gRPC.
    import asyncio

    from bsq_server.serve import serve
    from bsq_server.settings import read_settings

    try:
        settings = read_settings()
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        logging.getLogger("bsq").setLevel(settings.log_level.upper())
        asyncio.run(serve(settings, stop))
    except Error as error:
        sys.exit(f"bsq-server: {one_line(error)}")
