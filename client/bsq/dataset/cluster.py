"""Running a job's units on Ray Data."""

import json
import logging
import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import pyarrow as pa

from bsq.dataset.samples import Unit
from bsq.dataset.worker import Worker
from bsq_runtime.engine import usable_cores
from bsq_runtime.errors import InvalidArgument, Unavailable


@contextmanager
def _connected(address: str | None, workers: int | None) -> Iterator[Any]:
    """The caller's own Ray, the cluster at `address`, or else a private one on loopback."""
    if not find_spec("ray"):
        raise InvalidArgument("dataset jobs need Ray: install bsq-codec with the [ray] extra")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")  # it logs notes to itself as errors
    if not address:
        os.environ.setdefault(
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0"
        )  # on any system: stay on loopback
    import ray

    if ray.is_initialized():
        yield ray
        return
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if address:
            ray.init(address, **quiet)
        else:
            cores = workers or usable_cores()
            ray.init(
                "local",
                num_cpus=cores,
                include_dashboard=False,
                object_store_memory=2**27,
                _node_ip_address="127.0.0.1",
                **quiet,
            )
    except (ConnectionError, ValueError) as error:
        raise Unavailable(f"cannot reach Ray at {address or 'this machine'}: {error}") from error
    try:
        yield ray
    finally:
        ray.shutdown()


def run_units(
    worker: Worker, units: list[Unit], address: str | None, workers: int | None
) -> Generator[dict[str, Any]]:
    """Each unit's outcome, as it finishes. Ray runs a lost node's units again elsewhere."""
    with _connected(address, workers) as ray:
        context = ray.data.DataContext.get_current().copy()
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        resources, options = ray.cluster_resources(), worker.client.options
        count = min(workers or max(1, int(resources.get("CPU", 1))), len(units))
        gpus = 0 if options.servers or options.device == "cpu" else resources.get("GPU", 0)
        with ray.data.DataContext.current(context):
            outcomes = ray.data.from_arrow(
                [pa.table({"unit": [json.dumps(unit.parts)]}) for unit in units]
            ).map_batches(
                Worker,
                fn_constructor_kwargs=vars(worker),
                batch_size=1,
                compute=ray.data.ActorPoolStrategy(size=count, max_tasks_in_flight_per_actor=2),
                num_cpus=1,
                num_gpus=1 / -(-count // gpus) if gpus else 0,
            )
            for batch in outcomes.iter_batches(batch_size=None, prefetch_batches=0):
                yield from map(json.loads, batch["outcome"])
