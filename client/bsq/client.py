"""`Client`: the same methods, results and errors, in this process or through a server."""

import io
import os
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Self

import numpy as np
from PIL import Image

from bsq.call import SCOPE, Call, Scope
from bsq.options import Options
from bsq_runtime.catalog import CODEC, TOKENS
from bsq_runtime.errors import Error, InvalidArgument, ServiceError
from bsq_runtime.files import PathLike, read_file, read_stream
from bsq_runtime.jobs import Info, Job, Operation, Result
from bsq_runtime.pack import MANIFEST, Pack
from bsq_runtime.pipeline import Progress
from bsq_runtime.tiling import map_ahead
from bsq_runtime.tokens import Tokens

if TYPE_CHECKING:
    from bsq.embedded import Embedded
    from bsq.remote import Remote

ImageLike = PathLike | bytes | BinaryIO | Image.Image | np.ndarray
# An image stays a path, so that its file need not be in memory beside its pixels.
_LOADERS: dict[str, Callable[[PathLike], Any]] = {
    "detokenize": Tokens.load,
    "compress_tokens": Tokens.load,
    "decompress": read_file,
    "decompress_tokens": read_file,
}
_inherited: list[object] = []  # a forked child must neither use nor destroy its parent's threads


class Client:
    """Thread-safe and picklable. It connects, or loads its models, anew in each process.

    `server` is "HOST:PORT", or several replicas as a list or joined by commas. Without it the
    models run here, on `threads` cores and `device` ("auto", "cpu" or "cuda").
    `model` is a pack's name, id or folder. `timeout` is each call's deadline in seconds:
    by default 600 with a server, and none without.
    `tls` is True, or the file of a CA to trust. `token` defaults to BSQ_TOKEN, and is sent in
    clear text beyond this machine only if `insecure`.
    """

    options: Options
    _opened: "Embedded | Remote | None"
    _pid: int

    def __init__(
        self,
        server: str | Sequence[str] | None = None,
        *,
        model: PathLike | None = None,
        threads: int | None = None,
        device: str = "auto",
        timeout: float | None = None,
        retries: int = 6,
        token: str | None = None,
        tls: bool | PathLike = False,
        insecure: bool = False,
    ) -> None:
        servers = tuple(
            s.strip() for s in (server.split(",") if isinstance(server, str) else server or ())
        )
        timeout = 600 if timeout is None and servers else timeout
        trust = tls if isinstance(tls, bool) else os.path.abspath(tls)
        self.__setstate__(
            Options(
                servers, locate(model), threads, device, timeout, retries, token, trust, insecure
            )
        )
        if device == "cuda":
            self._backend()  # fail now, not at the first call

    def tokenize(
        self,
        image: ImageLike,
        bits_per_token: int | None = None,
        *,
        frame: int | None = None,
        model: PathLike | None = None,
    ) -> Tokens:
        """Tokens of the image as a viewer sees it: upright, sRGB, over white. 18 bits by default."""
        return self.run("tokenize", image, model, bits_per_token=bits_per_token, frame=frame).value

    def detokenize(
        self, tokens: Tokens | PathLike, *, model: PathLike | None = None
    ) -> Image.Image:
        return self.run("detokenize", tokens, model).value

    def compress(
        self,
        image: ImageLike,
        quality: int | None = None,
        *,
        size: int | str | None = None,
        bpp: float | None = None,
        psnr: float | None = None,
        bits_per_token: int | None = None,
        strip: bool = False,
        frame: int | None = None,
        model: PathLike | None = None,
    ) -> bytes:
        """A .bsq file. Give at most one of `quality` (1 to 100), `size`, `bpp`, `psnr` and `bits_per_token`.

        Alpha, the colour profile, EXIF and XMP are kept; `strip` drops the last two.
        """
        target: dict[str, Any] = {
            "quality": quality,
            "size": size,
            "bpp": bpp,
            "psnr": psnr,
            "bits_per_token": bits_per_token,
        }
        return self.run("compress", image, model, strip=bool(strip), frame=frame, **target).value

    def decompress(self, data: bytes | PathLike, *, model: PathLike | None = None) -> Image.Image:
        """The image, with its side parts in `.info`."""
        return self.run("decompress", data, model).value

    def compress_tokens(self, tokens: Tokens | PathLike, *, model: PathLike | None = None) -> bytes:
        """A .bsq file that holds exactly these tokens."""
        return self.run("compress_tokens", tokens, model).value

    def decompress_tokens(self, data: bytes | PathLike, *, model: PathLike | None = None) -> Tokens:
        return self.run("decompress_tokens", data, model).value

    def info(self) -> Info:
        """The version, device, packs and limits of whatever answers this client's calls."""
        return self._backend().info(Call(self.options.timeout))

    def map(
        self,
        method: Callable[..., Any],
        items: Iterable[Any],
        *,
        return_errors: bool = False,
        window: int | None = None,
        **options: Any,
    ) -> Generator[Any]:
        """`method(item, **options)` for each item: lazy, in order, `window` at a time.

        With `return_errors` a bad item yields its `Error` and the rest go on. A `ServiceError`,
        which is no fault of the item, is always raised.
        """

        def attempt(item: Any) -> Any:
            try:
                return method(item, **options)
            except Error as error:
                return returned_or_raised(error, return_errors)

        scope, window = Scope(crowded=True), self.window(window)
        with ThreadPoolExecutor(window, initializer=SCOPE.set, initargs=(scope,)) as pool:
            try:
                yield from map_ahead(pool, attempt, items, 2 * window)
            finally:
                scope.cancel()

    def window(self, wanted: int | None = None) -> int:
        """How many calls `map` keeps running."""
        if wanted is not None and wanted < 1:
            raise InvalidArgument(f"the window must be at least 1, not {wanted}")
        return wanted or self._backend().window

    def run(
        self,
        operation: Operation,
        source: Any,
        model: PathLike | None = None,
        progress: Progress | None = None,
        **options: Any,
    ) -> Result:
        """What the six methods call. It also reports progress, and returns notes."""
        call = Call(self.options.timeout, progress)
        if isinstance(source, str | os.PathLike):
            source = _LOADERS.get(operation, Path)(source)
        elif isinstance(source, io.BufferedIOBase):
            source = read_stream(source)
        elif isinstance(source, bytearray | memoryview):
            source = bytes(source)
        return self._backend().run(Job(operation, source, self.pack_name(model), **options), call)

    def pack_name(self, model: PathLike | None = None) -> str | None:
        """What the engine is told of `model`. A folder goes by its pack's id, so no path is sent."""
        name = locate(model) or self.options.model
        if name is None or not os.path.isabs(name):
            return name
        self._backend().add(pack := Pack(Path(name)))
        return pack.id

    def _backend(self) -> "Embedded | Remote":
        if self._pid != os.getpid():
            _inherited.append(self._opened)
            self.__setstate__(self.options)
        with self._lock:
            if self._opened is None:
                self._opened = _open(self.options)
            return self._opened

    def close(self) -> None:
        if self._opened and self._pid == os.getpid():
            self._opened.close()
            self._opened = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> Options:
        return self.options

    def __setstate__(self, options: Options) -> None:
        self.options, self._lock = options, threading.Lock()
        self._opened, self._pid = None, os.getpid()


def returned_or_raised(error: Error, return_errors: bool) -> Error:
    if not return_errors or isinstance(error, ServiceError):
        raise error
    return error


def locate(model: PathLike | None) -> str | None:
    """A folder's absolute path, or else the name or id as given."""
    if model is None:
        return None
    name = os.fspath(model)
    if (
        isinstance(model, str)
        and not os.path.dirname(name)
        and (name in (TOKENS, CODEC) or not Path(name, MANIFEST).exists())
    ):
        return name
    return os.path.abspath(name)


def _open(options: Options) -> "Embedded | Remote":
    if options.servers:
        from bsq.remote import Remote

        return Remote(options)
    from bsq.embedded import Embedded

    return Embedded(options.threads, options.device, options.pack_folders())
