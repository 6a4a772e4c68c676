"""A server on loopback at twice its capacity, with mixed sizes and 5% bad input, for a set time."""

import argparse
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import harness

import bsq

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("large", type=Path, help="a folder of PNG photographs")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    cases = make_cases(arguments.large)
    with (
        harness.server(f"--workers={arguments.workers}") as (address, process),
        ThreadPoolExecutor(512) as pool,
    ):
        client, workers = bsq.Client(address, retries=0), process.children()
        capacity = harness.rate(client.map(partial(outcome, client), cycle(cases)), 20)
        total, began, calls, memory = (
            round(120 * capacity * arguments.minutes),
            time.monotonic(),
            [],
            [],
        )
        for index, case in zip(range(total), cycle(cases)):
            time.sleep(max(0, began + index / (2 * capacity) - time.monotonic()))
            calls.append(pool.submit(outcome, client, case))
            if index % (total // 10) == total // 10 - 1:
                memory.append(round(harness.memory_of(process)))
        counts = Counter(call.result() for call in calls)
        survived = process.children() == workers
    print(
        f"capacity {capacity:.0f} calls/s; {total:,} calls in {time.monotonic() - began:.0f} s: {dict(counts)}"
    )
    print(f"memory after each tenth, MB: {memory}; every worker survived: {survived}")
    sys.exit(not survived or any(name[0].isupper() for name in counts))


if __name__ == "__main__":
    main()
