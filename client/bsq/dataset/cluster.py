"""Running a job's units on Ray Data."""

import json
import logging
import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, NamedTuple

import pyarrow as pa

from bsq.dataset.maker import ShardMaker
from bsq.dataset.samples import Unit
from bsq.settings import ClientSettings
from bsq_runtime.engine import usable_cores
from bsq_runtime.errors import InvalidArgument, Unavailable
from bsq_runtime.networks import cuda

MOST_THREADS = 16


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


class Plan(NamedTuple):
    actors: int
    threads: int  # of each
    gpus: int
    device: str


def share_out(settings: ClientSettings, resources: dict[str, float], workers: int | None) -> Plan:
    """A core each; or one actor for each GPU, since every process on one costs its own CUDA context."""
    cores, gpus = workers or max(1, int(resources.get("CPU", 1))), int(resources.get("GPU", 0))
    wanted = settings.device == "cuda" or (settings.device == "auto" and gpus)
    if settings.servers or not wanted or (settings.device == "auto" and not cuda.is_installed()):
        return Plan(cores, 1, 0, "cpu")
    actors = min(cores, max(1, gpus))
    return Plan(actors, min(cores // actors, MOST_THREADS), min(gpus, 1), settings.device)


def run_units(
    maker: ShardMaker, units: list[Unit], address: str | None, workers: int | None
) -> Generator[dict[str, Any]]:
    """Each unit's outcome, as it finishes. Ray runs a lost node's units again elsewhere."""
    with _connected(address, workers) as ray:
        context = ray.data.DataContext.get_current().copy()
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        plan = share_out(maker.client.settings, ray.cluster_resources(), workers)
        client = maker.client.changed(threads=plan.threads, device=plan.device)
        with ray.data.DataContext.current(context):
            outcomes = ray.data.from_arrow(
                [pa.table({"unit": [json.dumps(unit)]}) for unit in units]
            ).map_batches(
                ShardMaker,
                fn_constructor_kwargs=vars(maker) | {"client": client},
                batch_size=1,
                compute=ray.data.ActorPoolStrategy(
                    size=min(plan.actors, len(units)), max_tasks_in_flight_per_actor=2
                ),
                num_cpus=1,
                num_gpus=plan.gpus,
            )
            for batch in outcomes.iter_batches(batch_size=None, prefetch_batches=0):
                yield from map(json.loads, batch["outcome"])
