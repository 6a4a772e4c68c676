"""A worker process: it runs one call at a time on the engine, and talks to the pool over a pipe.

The pool sends (call, wide). The worker may then ask ("progress", ...) or ("gpu", ...), each of
which gets one reply, and ends with ("answer", bytes) or ("error", Error).
"""

import os
import signal
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from bsq_proto.v1 import bsq_pb2 as pb
from bsq_proto.v1 import messages
from bsq_runtime.catalog import Catalog
from bsq_runtime.engine import Engine
from bsq_runtime.errors import Error, ServiceError
from bsq_runtime.pack import Pack
from bsq_runtime.sessions import Arrays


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
    for stop in (
        signal.SIGINT,
        signal.SIGTERM,
    ):  # sent to the whole group, they would cut the drain short
        signal.signal(stop, signal.SIG_IGN)
    if background and hasattr(os, "nice"):
        os.nice(10)
    line = _Line(pipe)
    engines = [Engine(catalog, count, line if gpu else None) for count in (1, threads)]
    with suppress(EOFError, ConnectionError):  # the server has gone
        while True:
            pipe.send(_answer(engines, line, *pipe.recv()))


def _answer(
    engines: list[Engine], line: _Line, call: bytes, wide: bool
) -> tuple[str, bytes | Error]:
    try:
        job = messages.call_to_job(messages.parse(pb.Call, call))
        result = engines[wide].run(job, line.progress)
        return "answer", messages.result_to_answer(job.operation, result).SerializeToString()
    except Error as error:
        return "error", error
    except (EOFError, ConnectionError):
        raise
    except Exception as error:
        traceback.print_tb(error.__traceback__)  # not its message, which may quote the input
        return "error", ServiceError(f"the server failed on this call ({type(error).__name__})")
