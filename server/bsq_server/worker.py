"""A worker process: it runs one call at a time on the engine, and talks to the pool over a pipe.

The pool sends `wide`, then a call's bytes. The worker may ask ("progress", ...) or ("gpu", ...),
each of which gets one reply. It ends with ("error", Error), or ("answer",) and the answer's bytes.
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
from bsq_runtime.packs.catalog import Catalog
from bsq_runtime.engine import Engine
from bsq_runtime.errors import Error, ServiceError
from bsq_runtime.packs.pack import Pack
from bsq_runtime.networks.sessions import Arrays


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
            _serve_one(engines[pipe.recv()], line)


def _serve_one(engine: Engine, line: _Line) -> None:
    try:
        job = messages.call_to_job(messages.parse(pb.Call, line.pipe.recv_bytes()))
        answer = messages.result_to_answer(
            job.operation, engine.run(job, line.progress)
        ).SerializeToString()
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
        line.pipe.send(("answer",))
        line.pipe.send_bytes(answer)
