"""`Client`: the same methods, results and errors, in this process or through a server."""

import copy
import inspect
import io
import os
import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from PIL import Image

from bsq import checking
from bsq.inputs import ClipLike, FileLike, ImageLike, Unreadable, as_clip_source, as_source, taken
from bsq.settings import ClientSettings
from bsq.watch import SCOPE, Scope, Watch
from bsq_runtime.errors import Error, InvalidArgument, LossWarning, ServiceError
from bsq_runtime.files import PathLike, refuse_same, write_atomically
from bsq_runtime.jobs import Info, Job, Progress, Result
from bsq_runtime.networks.tiling import map_ahead
from bsq_runtime.options import Operation, Options, declared
from bsq_runtime.packs.catalog import folder_of, locate
from bsq_runtime.packs.pack import Pack
from bsq_runtime.tokens import Tokens

if TYPE_CHECKING:
    from bsq.embedded import Embedded
    from bsq.remote import Remote
    from bsq.video.calls import ClipCall

F = TypeVar("F", bound=Callable[..., Any])
_inherited: list[object] = []  # a forked child must neither use nor destroy its parent's threads


def _operation(method: F) -> F:
    """Spell out `**options`, for `help` and for editors."""
    signature, name = inspect.signature(method), method.__name__
    *own, rest = signature.parameters.values()
    options = {key: each for key, each in declared(name).items() if key not in signature.parameters}
    added = [inspect.Parameter(k, rest.KEYWORD_ONLY, default=getattr(Options, k)) for k in options]
    lines = "".join(f"\n{key}: {each.help}" for key, each in options.items() if key != "model")
    method.__doc__ = f"{inspect.getdoc(method)}\n{lines}"
    vars(method).update(__signature__=signature.replace(parameters=own + added), operation=name)
    return method


class Client:
    """Thread-safe and picklable. It connects, or loads its models, anew in each process.

    `server` is "HOST:PORT", or several replicas as a list or joined by commas. Without it the
    models run here, on `threads` cores and `device` ("auto", "cpu" or "cuda").
    `model` is a pack's name, id, folder or "hf://ORG/REPO". `timeout` is each call's deadline in seconds:
    by default 600 with a server, and none without.
    `tls` is True, or the file of a CA to trust. `token` defaults to BSQ_TOKEN, and is sent in
    clear text beyond this machine only if `insecure`.
    """

    settings: ClientSettings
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
        name = locate(model) if model else None
        self.__setstate__(
            ClientSettings(servers, name, threads, device, timeout, retries, token, trust, insecure)
        )
        if device == "cuda":
            self._backend()  # fail now, not at the first call

    @_operation
    def tokenize(
        self, image: ImageLike, bits_per_token: int | None = None, **options: Any
    ) -> Tokens:
        """Tokens of the image as a viewer sees it: upright, sRGB, over white. 18 bits by default."""
        return self.run("tokenize", image, bits_per_token=bits_per_token, **options).value

    @_operation
    def detokenize(self, tokens: Tokens | FileLike, **options: Any) -> Any:
        """A PIL image, or with `format` a file's bytes."""
        return self.run("detokenize", tokens, **options).value

    @_operation
    def compress(self, image: ImageLike, quality: int | None = None, **options: Any) -> bytes:
        """A .bsq file, with the image's alpha, colours and metadata. A `LossWarning` names all else."""
        return _warned(self.run("compress", image, quality=quality, **options))

    @_operation
    def decompress(self, data: FileLike, **options: Any) -> Any:
        """A PIL image with its metadata in `.info`, or with `format` a file's bytes."""
        return _warned(self.run("decompress", data, **options))

    @_operation
    def compress_tokens(self, tokens: Tokens | FileLike, **options: Any) -> bytes:
        """A .bsq file that holds exactly these tokens."""
        return self.run("compress_tokens", tokens, **options).value

    @_operation
    def decompress_tokens(self, data: FileLike, **options: Any) -> Tokens:
        """The tokens in a .bsq file, exactly as they were coded."""
        return self.run("decompress_tokens", data, **options).value

    @_operation
    def compress_video(
        self,
        clip: ClipLike,
        quality: int | None = None,
        *,
        output: PathLike | None = None,
        progress: Progress | None = None,
        **options: Any,
    ) -> bytes:
        """A .bsq file, with the clip's sound and subtitles. A `LossWarning` names what it could not keep.

        With `output` it goes to that path, however long it is, and the bytes returned are empty.
        """
        from bsq.video import compressing

        call, source = (
            self.call("compress_video", progress, quality=quality, **options),
            as_clip_source(clip),
        )
        refuse_same(source, output)
        with write_atomically(output, force=True) if output else io.BytesIO() as file:
            compressing.compress(call, source, file)
            return _warned(
                Result(file.getvalue() if isinstance(file, io.BytesIO) else b"", call.notes)
            )

    @_operation
    def decompress_video(
        self, data: FileLike, *, progress: Progress | None = None, **options: Any
    ) -> Generator[Image.Image]:
        """PIL images as displayed, lazily. `.info` has each one's `timestamp` and `duration` in ms."""
        from bsq.video import playing

        return playing.images(
            self.call("decompress_video", progress, **options), as_clip_source(data)
        )

    @_operation
    def tokenize_video(
        self,
        clip: ClipLike,
        bits_per_token: int | None = None,
        *,
        progress: Progress | None = None,
        **options: Any,
    ) -> Tokens:
        """Tokens of the clip as displayed, over white. Their `ids` are (frames, rows, columns)."""
        from bsq.video import tokenizing

        call = self.call("tokenize_video", progress, bits_per_token=bits_per_token, **options)
        return _warned(Result(tokenizing.tokenize(call, as_clip_source(clip)), call.notes))

    @_operation
    def detokenize_video(
        self, tokens: Tokens | FileLike, *, progress: Progress | None = None, **options: Any
    ) -> Generator[Image.Image]:
        """PIL images, as `decompress_video` gives them."""
        from bsq.video import playing

        return playing.images(
            self.call("detokenize_video", progress, **options), as_clip_source(tokens)
        )

    @_operation
    def write_video(
        self,
        data: FileLike | Tokens,
        output: PathLike,
        *,
        progress: Progress | None = None,
        **options: Any,
    ) -> None:
        """A clip's .bsq file or tokens to .mp4, .mov, .mkv, .webm, .gif, or else a folder of PNG frames."""
        from bsq.video import playing

        call, source = self.call("write_video", progress, **options), as_clip_source(data)
        refuse_same(source, output)
        playing.save(call, source, Path(output))
        _warned(Result(None, call.notes))

    def call(self, name: str, progress: Progress | None, /, **options: Any) -> "ClipCall":
        """What the methods for clips start from. They `run` a group of frames at a time."""
        from bsq.video.calls import ClipCall

        model = self.pack_name(options.pop("model", None))
        return ClipCall(self, Options.of(name, options | {"model": model}), progress)

    def verify(
        self,
        data: FileLike,
        against: ClipLike | None = None,
        *,
        frame: int | None = None,
        progress: Progress | None = None,
    ) -> float | None:
        """Decode a .bsq file to its end, or raise. Returns its PSNR `against` the original, if given."""
        original = None if against is None else as_clip_source(against)
        return checking.verify(self, as_clip_source(data), original, frame, progress)

    def info(self) -> Info:
        """The version, device, packs and limits of whatever answers this client's calls."""
        self.pack_name()
        return self._backend().info(Watch(self.settings.timeout))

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
                if isinstance(item, Unreadable):
                    raise item.error
                return method(item, **options)
            except Error as error:
                return returned_or_raised(error, return_errors)

        scope, window = Scope(crowded=True), self.window(window)
        with ThreadPoolExecutor(window, initializer=SCOPE.set, initargs=(scope,)) as pool:
            try:
                yield from map_ahead(
                    pool, attempt, (taken(item, method) for item in items), 2 * window
                )
            finally:
                scope.cancel()

    def window(self, wanted: int | None = None) -> int:
        """How many calls `map` keeps running."""
        if wanted is not None and wanted < 1:
            raise InvalidArgument(f"the window must be at least 1, not {wanted}")
        return wanted or self._backend().window

    def run(
        self, operation: Operation, source: Any, /, progress: Progress | None = None, **options: Any
    ) -> Result:
        """What the methods call. It also reports progress, and returns notes and the PSNR."""
        watch, model = Watch(self.settings.timeout, progress), options.pop("model", None)
        job = Job(operation, as_source(operation, source), model=self.pack_name(model), **options)
        return self._backend().run(job, watch)

    def pack_name(self, model: PathLike | None = None) -> str | None:
        """What the engine is told of `model`. A folder goes by its pack's id, so no path is sent."""
        name = locate(model) if model else self.settings.model
        if name is None or not (folder := folder_of(name, not self.settings.servers)):
            return name
        self._backend().admit(pack := Pack(folder))
        return pack.id

    def _backend(self) -> "Embedded | Remote":
        if self._pid != os.getpid():
            _inherited.append(self._opened)
            self.__setstate__(self.settings)
        with self._lock:
            if self._opened is None:
                self._opened = _open(self.settings)
            return self._opened

    def changed(self, **settings: Any) -> Self:
        """A new client like this one, but for these `ClientSettings`."""
        twin = copy.copy(self)
        twin.settings = replace(self.settings, **settings)
        return twin

    def close(self) -> None:
        if self._opened and self._pid == os.getpid():
            self._opened.close()
            self._opened = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> ClientSettings:
        return self.settings

    def __setstate__(self, settings: ClientSettings) -> None:
        self.settings, self._lock = settings, threading.Lock()
        self._opened, self._pid = None, os.getpid()


def returned_or_raised(error: Error, return_errors: bool) -> Error:
    if not return_errors or isinstance(error, ServiceError):
        raise error
    return error


def _warned(result: Result) -> Any:
    for note in result.notes:
        warnings.warn(note, LossWarning, stacklevel=3)
    return result.value


def _open(settings: ClientSettings) -> "Embedded | Remote":
    if settings.servers:
        from bsq.remote import Remote

        return Remote(settings)
    from bsq.embedded import Embedded

    return Embedded(settings.threads, settings.device)
