"""`AsyncClient`: `Client`'s own methods, awaited. Cancelling a task stops its work."""

import asyncio
from collections import deque
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Generator,
    Iterable,
)
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache, partial, wraps
from os import getpid
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from bsq.client import Client, returned_or_raised
from bsq.inputs import Unreadable, taken
from bsq.watch import SCOPE, Scope
from bsq_runtime.errors import Error

P = ParamSpec("P")
T = TypeVar("T")


@cache
def _threads(pid: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(64, "bsq")


def _awaited(
    method: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def twin(self: "AsyncClient", /, *arguments: P.args, **options: P.kwargs) -> T:
        scope, context = Scope(crowded=self.running > 0), copy_context()
        context.run(SCOPE.set, scope)
        call = partial(method, self.sync, *arguments, **options)
        self.running += 1
        try:
            return await asyncio.wrap_future(_threads(getpid()).submit(context.run, call))
        finally:
            self.running -= 1
            scope.cancel()

    return twin


def _iterated(
    method: Callable[Concatenate[Client, P], Generator[T]],
) -> Callable[Concatenate["AsyncClient", P], AsyncIterator[T]]:
    @wraps(method)
    async def twin(
        self: "AsyncClient", /, *arguments: P.args, **options: P.kwargs
    ) -> AsyncIterator[T]:
        def items() -> Generator[T]:
            yield from method(self.sync, *arguments, **options)

        # One thread takes every step, so that the generator is closed only once it is at rest.
        scope, steps = Scope(crowded=self.running > 0), items()
        thread = ThreadPoolExecutor(1, "bsq", SCOPE.set, (scope,))
        try:
            while (item := await asyncio.wrap_future(thread.submit(next, steps, None))) is not None:
                yield item
        finally:
            scope.cancel()
            thread.submit(steps.close)
            thread.shutdown(wait=False)

    return twin


class AsyncClient:
    """Takes `Client`'s arguments. Up to 64 calls run at once, and later ones wait their turn."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.sync, self.running = Client(*arguments, **options), 0

    tokenize = _awaited(Client.tokenize)
    detokenize = _awaited(Client.detokenize)
    compress = _awaited(Client.compress)
    decompress = _awaited(Client.decompress)
    compress_tokens = _awaited(Client.compress_tokens)
    decompress_tokens = _awaited(Client.decompress_tokens)
    compress_video = _awaited(Client.compress_video)
    decompress_video = _iterated(Client.decompress_video)
    tokenize_video = _awaited(Client.tokenize_video)
    detokenize_video = _iterated(Client.detokenize_video)
    write_video = _awaited(Client.write_video)
    verify = _awaited(Client.verify)
    info = _awaited(Client.info)

    async def map(
        self,
        method: Callable[..., Awaitable[Any]],
        items: Iterable[Any] | AsyncIterable[Any],
        *,
        return_errors: bool = False,
        window: int | None = None,
        **options: Any,
    ) -> AsyncIterator[Any]:
        """As `Client.map`. `items` may be asynchronous too."""

        async def attempt(item: Any) -> Any:
            try:
                if isinstance(item, Unreadable):
                    raise item.error
                return await method(item, **options)
            except Error as error:
                return returned_or_raised(error, return_errors)

        window = await asyncio.to_thread(self.sync.window, window)
        pending: deque[asyncio.Task[Any]] = deque()
        try:
            async for item in items if isinstance(items, AsyncIterable) else _each(items):
                pending.append(asyncio.create_task(attempt(taken(item, method))))
                if len(pending) >= window:
                    yield await pending.popleft()
            while pending:
                yield await pending.popleft()
        finally:
            for task in pending:
                task.cancel()

    async def close(self) -> None:
        self.sync.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


async def _each(items: Iterable[T]) -> AsyncIterator[T]:
    for item in items:
        yield item
