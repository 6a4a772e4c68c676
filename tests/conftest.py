import os

import pytest
from hypothesis import HealthCheck, settings

import bsq
from support import Server

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.environ["OMP_NUM_THREADS"] = "1"  # the tests already run one to a core
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 (or other tests starve its workers)
for name in [name for name in os.environ if name.startswith("BSQ_")]:
    del os.environ[name]


@pytest.fixture(scope="session")
def embedded():
    return bsq.Client(threads=1, device="cpu")


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), "--workers=2", "--device=cpu") as running:
        yield running


@pytest.fixture(scope="session")
def remote(server):
    with bsq.Client(server.address) as client:
        yield client


@pytest.fixture(params=["embedded", "remote"])
def client(request):
    return request.getfixturevalue(request.param)
