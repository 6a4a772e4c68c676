import os

import pytest
from hypothesis import HealthCheck, settings

import bsq
from support import ROOT, Server, photo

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
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > 10**6:  # seconds: more overflows httpcore's poll
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(10**6)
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


@pytest.fixture(scope="session")
def drafts(tmp_path_factory):
    """A folder with the pack `next`, exported from the weights that are still in training."""
    import torch

    from bsq_train.export.pack import export
    from bsq_train.models.weights import load_model

    folder, tiles = tmp_path_factory.mktemp("drafts"), torch.from_numpy(photo(192, 192)[None])
    torch.manual_seed(0)
    export(load_model(f"{ROOT}/checkpoints/codec-next.safetensors"), tiles, folder / "next", {})
    return folder


@pytest.fixture(scope="session")
def drafts_server(drafts, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), "--device=cpu", f"--packs={drafts}") as running:
        yield running
