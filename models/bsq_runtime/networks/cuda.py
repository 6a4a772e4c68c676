"""The image networks on an NVIDIA GPU."""

import logging
import os
import sys
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from bsq_runtime.errors import DamagedFile, DeviceError, InvalidArgument
from bsq_runtime.networks.sessions import Runner, Sessions, runtime, whole_graph
from bsq_runtime.packs.pack import Pack

DEVICES = ("auto", "cpu", "cuda")
PROVIDER = "CUDAExecutionProvider"
_OPTIONS = {
    "cudnn_conv_algo_search": "HEURISTIC",
    "arena_extend_strategy": "kSameAsRequested",
}
_started_in: set[int] = set()  # CUDA does not survive a fork: a child cannot even start it anew


class CudaSessions(Sessions):
    """Encoders run in fp32, to give the CPU's tokens, and our decoders in fp16. It never falls back."""

    def _load(self, pack: Pack, graph: str) -> Any:
        half, data = graph.startswith("decoder") and pack.manifest.half, whole_graph(pack, graph)
        data = in_half_precision(data) if half else data
        # TF32's 10-bit products would flip signs that the CPU does not. But to forbid it is to
        # forbid convolutions all tensor cores, those for fp16 too.
        options = _OPTIONS | {"use_tf32": "1" if half else "0"}
        session = runtime().InferenceSession(
            data, self._options(), [(PROVIDER, options)], enable_fallback=0
        )
        session.disable_fallback()
        if PROVIDER not in session.get_providers():
            raise DeviceError("check the NVIDIA driver and that a GPU is visible")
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


def prove(gpu: Runner, pack: Pack) -> None:
    """Run a graph: a session can be made on a device that cannot run one."""
    pixels = np.zeros((1, 2 * pack.stride, 2 * pack.stride, 3), np.uint8)
    if not np.isfinite(gpu.run(pack, "encoder.onnx", {"pixels": pixels})["latent"]).all():
        raise DeviceError("the GPU gave numbers that are not finite")


def open_gpu(device: str, pack: Pack) -> CudaSessions | None:
    """The GPU, proven on `pack`. None for "cpu", or for "auto" without one that works."""
    check_device(device)
    if device == "cpu":
        return None
    try:
        return _start(pack)
    except DeviceError as error:
        if device == "cuda":
            raise
        if is_installed():
            logging.getLogger("bsq").info("using the CPU: %s", error)
        return None


def is_installed() -> bool:
    return PROVIDER in runtime().get_available_providers()


def _start(pack: Pack) -> CudaSessions:
    if not is_installed():
        raise DeviceError("CUDA needs onnxruntime-gpu: install bsq-codec with [gpu], not [cpu]")
    if _started_in - {os.getpid()}:
        raise DeviceError("CUDA was started before this process forked: spawn it instead")
    _started_in.add(os.getpid())
    try:
        with redirect_stdout(sys.stderr):  # ONNX Runtime prints its failures, where a file may go
            runtime().preload_dlls()
            prove(gpu := CudaSessions(), pack)
    except DamagedFile:
        raise
    except Exception as error:  # ONNX Runtime's own classes have no narrower base
        raise DeviceError(f"CUDA did not start: {' '.join(str(error).split())}") from error
    return gpu
