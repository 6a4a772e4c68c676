"""ONNX Runtime sessions, each loaded when a call first needs its graph."""

import os
from functools import cache
from typing import Any, Protocol

from numpy.typing import NDArray

from bsq_runtime.errors import DeviceError, InvalidArgument
from bsq_runtime.pack import Pack

Arrays = dict[str, NDArray[Any]]
DEVICES = ("auto", "cpu", "cuda")
_CUDA = "CUDAExecutionProvider"
_CUDA_OPTIONS = {"cudnn_conv_algo_search": "HEURISTIC", "arena_extend_strategy": "kSameAsRequested"}


class Runner(Protocol):
    def run(self, pack: Pack, graph: str, inputs: Arrays) -> Arrays:
        """Run a graph on those of `inputs` that it names."""


@cache
def _runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime as ort
    except ImportError as error:
        raise DeviceError(
            "running a model here needs ONNX Runtime: install bsq-codec with the [cpu] or [gpu] extra"
        ) from error
    return ort


@cache
def _share_one_arena() -> None:
    """Otherwise each session would keep its own high-water mark of memory."""
    ort = _runtime()
    memory = ort.OrtMemoryInfo(
        "Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT
    )
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg({}))


class Sessions:
    """Graphs on the CPU."""

    def __init__(self, threads: int = 1) -> None:
        self.threads = threads
        self._loaded: dict[tuple[str, str], tuple[Any, list[str], list[str]]] = {}

    def run(self, pack: Pack, graph: str, inputs: Arrays) -> Arrays:
        if (key := (pack.id, graph)) not in self._loaded:
            session = self._load(pack.read(graph))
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
        options = _runtime().SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self.threads, 3
        options.enable_mem_pattern = False  # it plans anew, and keeps the plan, for every shape
        options.add_session_config_entry("session.use_env_allocators", "1")
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return options

    def _load(self, graph: bytes) -> Any:
        return _runtime().InferenceSession(graph, self._options(), ["CPUExecutionProvider"])


class CudaSessions(Sessions):
    """Graphs on the GPU, in fp16. It never falls back to the CPU."""

    def _load(self, graph: bytes) -> Any:
        session = _runtime().InferenceSession(
            in_half_precision(graph), self._options(), [(_CUDA, _CUDA_OPTIONS)]
        )
        session.disable_fallback()
        if _CUDA not in session.get_providers():
            raise DeviceError(
                "CUDA did not start: check the NVIDIA driver and that a GPU is visible"
            )
        return session


def in_half_precision(graph: bytes) -> bytes:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    return convert_float_to_float16(
        onnx.load_from_string(graph), keep_io_types=True
    ).SerializeToString()


def check_device(device: str) -> None:
    if device not in DEVICES:
        raise InvalidArgument(f"the device must be one of {', '.join(DEVICES)}, not {device!r}")


def open_gpu(device: str, pack: Pack) -> CudaSessions | None:
    """The GPU, proven on one of `pack`'s graphs. None for "cpu", or for "auto" without one."""
    check_device(device)
    if device == "cpu":
        return None
    try:
        if _CUDA not in _runtime().get_available_providers():
            raise DeviceError(
                "CUDA needs onnxruntime-gpu: install bsq-codec with [gpu] instead of [cpu]"
            )
        _runtime().preload_dlls()
        gpu = CudaSessions()
        gpu._load(pack.read("encoder.onnx"))
        return gpu
    except DeviceError:
        if device == "cuda":
            raise
        return None
