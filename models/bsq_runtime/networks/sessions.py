"""ONNX Runtime sessions, each loaded when a call first needs its graph."""

import os
from functools import cache
from typing import Any, Protocol

from numpy.typing import NDArray

from bsq_runtime.errors import needed
from bsq_runtime.formats.contents import Cursor
from bsq_runtime.packs.manifest import lenders
from bsq_runtime.packs.pack import Pack

Arrays = dict[str, NDArray[Any]]


class Runner(Protocol):
    def run(self, pack: Pack, graph: str, inputs: Arrays) -> Arrays:
        """Run a graph on those of `inputs` that it names."""


@cache
def runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return needed("onnxruntime", "running a model here")


@cache
def _share_one_arena() -> None:
    """Otherwise each session would keep its own high-water mark of memory."""
    ort = runtime()
    memory = ort.OrtMemoryInfo(
        "Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT
    )
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg({}))


def whole_graph(pack: Pack, graph: str) -> bytes:
    """With the weights that it borrows. A lender's file starts with a field that holds only its
    weights, and protobuf merges messages that follow one another."""
    pieces = [pack.read(graph)]
    for name in lenders(graph, pack.manifest.files):
        (cursor := Cursor(memoryview(pack.read(name)), 1)).sized()
        pieces.append(bytes(cursor.data[: cursor.at]))
    return b"".join(pieces)


class Sessions:
    """Graphs on the CPU."""

    def __init__(self, threads: int = 1) -> None:
        self.threads = threads
        self._loaded: dict[tuple[str, str], tuple[Any, list[str], list[str]]] = {}

    def run(self, pack: Pack, graph: str, inputs: Arrays) -> Arrays:
        if (key := (pack.id, graph)) not in self._loaded:
            session = self._load(pack, graph)
            names = [
                [node.name for node in nodes]
                for nodes in (session.get_inputs(), session.get_outputs())
            ]
            self._loaded.setdefault(key, (session, names[0], names[1]))
        session, wanted, made = self._loaded[key]
        return dict(
            zip(made, session.run(made, {name: inputs[name] for name in wanted}), strict=True)
        )

    def _options(self) -> Any:
        _share_one_arena()
        options = runtime().SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self.threads, 3
        options.enable_mem_pattern = False  # it plans anew, and keeps the plan, for every shape
        options.add_session_config_entry("session.use_env_allocators", "1")
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return options

    def _load(self, pack: Pack, graph: str) -> Any:
        return runtime().InferenceSession(
            whole_graph(pack, graph), self._options(), ["CPUExecutionProvider"]
        )
