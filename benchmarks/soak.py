"""Two replicas on loopback at twice their capacity, with mixed sizes, 5% bad input and stalls.

Throughout, one holds 1,100 idle streams and four paused uploads. In turn, its workers are frozen, and
then the whole replica for 20 seconds.
"""

import argparse
import asyncio
import random
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import grpc
import harness
import psutil

import bsq
from bsq_proto.v1 import bsq_pb2 as pb

Case = tuple[str, Any, Any]  # method, input, and the right answer or error class
SIZES = {
    (64, 64): 30,
    (256, 256): 35,
    (768, 512): 26,
    (1600, 1200): 3,
    (3000, 2000): 1,
}  # share of calls


def make_cases(folder: Path) -> list[Case]:
    """The mix, shuffled, with the embedded engine's answers."""
    client, photo, cases = bsq.Client(device="cpu"), harness.load(folder)[0], list[Case]()
    for size, share in SIZES.items():
        file = harness.file_of(harness.mirrored(photo, *size), "JPEG", quality=90)
        data, tokens = client.compress(file), client.tokenize(file)
        cases += share * [
            ("compress", file, data),
            ("tokenize", file, tokens),
            ("decompress", data, client.decompress(data)),
        ]
    _, file, data = cases[0]
    cases += 5 * [
        ("compress", b"junk", bsq.BadImage),
        ("tokenize", file[:-200], bsq.BadImage),
        ("decompress", data[:-1], bsq.DamagedFile),
    ]
    random.Random(0).shuffle(cases)
    return cases


def outcome(client: bsq.Client, case: Case) -> str:
    method, source, expected = case
    try:
        return "right" if getattr(client, method)(source) == expected else "WRONG"
    except bsq.Busy:
        return "refused as busy"
    except bsq.Error as error:
        return (
            "bad input named" if type(error) is expected else f"UNEXPECTED {type(error).__name__}"
        )


async def stall(address: str, over: threading.Event) -> None:
    """Callers that connect, and go silent. Those that are dropped come back."""
    chunk = pb.TransferRequest(chunk=bytes(2**20)).SerializeToString()

    async def one(method: str, chunks: int) -> None:
        while True:
            call = channel.stream_stream(f"/bsq_proto.v1.BsqService/{method}")(wait_for_ready=True)
            with suppress(grpc.RpcError, asyncio.InvalidStateError):
                for _ in range(chunks):
                    await call.write(chunk)
            await call.code()
            await asyncio.sleep(1)

    async with grpc.aio.insecure_channel(address) as channel:
        callers = asyncio.gather(
            *(one(*kind) for kind in 1100 * [("Batch", 0)] + 4 * [("Transfer", 50)])
        )
        await asyncio.to_thread(over.wait)
        callers.cancel()
        await asyncio.gather(callers, return_exceptions=True)


def freeze(server: psutil.Process, over: threading.Event, pause: float) -> None:
    while not over.wait(pause):
        for worker in server.children():
            with suppress(psutil.NoSuchProcess):
                if "spawn_main" in " ".join(worker.cmdline()):
                    worker.suspend()
        over.wait(pause)
        family = [server, *server.children()]
        for action, seconds in ((psutil.Process.suspend, 20), (psutil.Process.resume, 0)):
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    action(member)
            over.wait(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("large", type=Path, help="a folder of PNG photographs")
    parser.add_argument("--minutes", type=float, default=10)
    arguments = parser.parse_args()
    cases, over = make_cases(arguments.large), threading.Event()
    with (
        harness.server("--workers=1") as (address, first),
        harness.server("--workers=1") as (other, second),
        ThreadPoolExecutor(1024) as pool,
    ):
        client = bsq.Client([address, other], retries=0)
        capacity = harness.rate(client.map(partial(outcome, client), cycle(cases)), 20)
        total, began = round(120 * capacity * arguments.minutes), time.monotonic()
        faults = [
            pool.submit(asyncio.run, stall(address, over)),
            pool.submit(freeze, first, over, 6 * arguments.minutes),
        ]
        calls, memory = [], []
        for index, case in zip(range(total), cycle(cases)):
            time.sleep(max(0, began + index / (2 * capacity) - time.monotonic()))
            calls.append(pool.submit(outcome, client, case))
            if index % (total // 10) == total // 10 - 1:
                memory.append(round(harness.memory_of(first) + harness.memory_of(second)))
        over.set()
        counts = Counter(call.result() for call in calls)
        for fault in faults:
            fault.result()
        recovered = outcome(bsq.Client(address), cases[0]) in ("right", "bad input named")
    seconds = time.monotonic() - began
    print(f"capacity {capacity:.0f} calls/s; {total:,} calls in {seconds:.0f} s: {dict(counts)}")
    print(f"memory after each tenth, MB: {memory}; the stalled replica recovered: {recovered}")
    sys.exit(not recovered or any(name[0].isupper() for name in counts))


if __name__ == "__main__":
    main()
