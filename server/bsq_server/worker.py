"""A worker process: it does one thing at a time, and talks to the pool over a pipe.

The pool sends ("run", order, wide) or ("weigh", file, frame). The worker may ask ("progress", ...) or
("gpu", ...), each of which gets one reply. It ends with ("error", Error), or with ("done", pixels) and
then the response's bytes.
"""

import os
import signal
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from bsq_proto.v1 import messages
from bsq_runtime.engine import Engine
from bsq_runtime.errors import Error, ServiceError
from bsq_runtime.media.reading import file_pixels
from bsq_runtime.networks.sessions import Arrays
from bsq_runtime.packs.catalog import Catalog
from bsq_runtime.packs.pack import Pack


class _Line:
    """The way to ask the pool. As a `Runner`, it is the GPU."""

    def __init__(self, pipe: Connection) -> None:
        self.pipe, self.turn = pipe, threading.Lock()

    def ask(self, *question: Any) -> Any:
        with self.turn:
            self.pipe.send(question)
            if isinstance(reply := self.pipe.recv(), Error):
                raise reply
        return reply

    def run(self, pack: Pack, graph: str, inputs: Arrays) -> Arrays:
        return self.ask("gpu", pack.id, graph, inputs)

    def progress(self, done: int, total: int) -> None:
        if total > 1:
            self.ask("progress", done, total)


def work(pipe: Connection, catalog: Catalog, threads: int, gpu: bool, background: bool) -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(
            stop, signal.SIG_IGN
        )  # sent to the whole group, they would cut the drain short
    if background and hasattr(os, "nice"):
        os.nice(10)
    line = _Line(pipe)
    engines = [Engine(catalog, count, line if gpu else None) for count in (1, threads)]
    with suppress(EOFError, ConnectionError):  # the server has gone
        while True:
            _serve_one(engines, line)


def _serve_one(engines: list[Engine], line: _Line) -> None:
    errand, subject, detail = line.pipe.recv()
    try:
        if errand == "weigh":
            pixels, response = file_pixels(subject, detail), b""
        else:
            job, subject = subject.job(), None
            result = engines[detail].run(job, line.progress)
            pixels, response = result.pixels, messages.result_to_response(job.operation, result)
    except Error as error:
        line.pipe.send(("error", error))
    except (EOFError, ConnectionError):
        raise
    except Exception as error:
        traceback.print_tb(error.__traceback__)  # not its message, which may quote the input
        line.pipe.send(
            ("error", ServiceError(f"the server failed on this call ({type(error).__name__})"))
        )
    else:
        line.pipe.send(("done", pixels))
        line.pipe.send_bytes(response)
