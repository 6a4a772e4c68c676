"""Jobs on real Ray. Each costs seconds to start, so each test checks a good deal."""

import io
import json
import os
import signal
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bsq
from bsq import dataset
from bsq.dataset.fitting import fit
from bsq.dataset.maker import ShardMaker
from bsq_runtime.media.reading import read_picture
from support import BIN, eventually, file_of, has_ended, invoke, photo, without_ray

os.environ |= {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}  # before Ray loads
pytestmark = pytest.mark.xdist_group("ray")
SMALL = file_of(photo(16, 16))


def tree(folder, count):
    names = [f"{index % 7}/{index}.png" for index in range(count)]
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(SMALL)
    return sorted(names)


def keys(folder):
    return sorted(pq.read_table(folder)["key"].to_pylist())


def test_a_killed_job_stays_on_loopback_and_resumes(cluster, tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    names = tree(source, 800)
    (source / "bad.jpg").write_text("hello")
    line = ["dataset", "tokenize", str(source), "-o", str(out), "--workers=1"]
    job = subprocess.Popen([BIN / "bsq", *line], stderr=subprocess.DEVNULL, start_new_session=True)
    eventually(lambda: any(out.glob("*.parquet")), 180)
    job.send_signal(signal.SIGSTOP)  # it hands out no more units
    family = psutil.Process(job.pid).children(recursive=True)
    hosts = [
        c.laddr.ip
        for c in psutil.net_connections()
        if c.status == "LISTEN" and c.pid in {job.pid, *(p.pid for p in family)}
    ]
    os.killpg(job.pid, signal.SIGKILL), job.wait()
    eventually(lambda: all(map(has_ended, family)))
    assert hosts and all(ip_address(host.removeprefix("::ffff:")).is_loopback for host in hosts), (
        hosts
    )
    before = {path: path.stat().st_mtime_ns for path in out.glob("*.parquet")}
    assert len(keys(out)) < len(names)

    done = invoke("bsq", *line)
    assert (
        done.returncode == 1
        and "bad.jpg: not a JPEG" in done.stderr
        and "bad.jpg" in (out / ".failed.log").read_text()
    )
    assert keys(out) == names and all(path.stat().st_mtime_ns == at for path, at in before.items())
    assert (
        "other settings (bits_per_token was 18, now 36" in invoke("bsq", *line, "--bits=36").stderr
    )
    assert json.loads(invoke("bsq", "stats", out, "--json").stdout)["tokens"] == 4 * len(names)


@pytest.fixture(scope="module")
def cluster():
    import ray
    from ray.cluster_utils import Cluster

    node = {"object_store_memory": 2**27, "node_ip_address": "127.0.0.1"}
    head = {"include_dashboard": False, "_system_config": {"health_check_period_ms": 300}}

    def start(line, preexec_fn, **options):
        """With gRPC open in this process, a `preexec_fn` can abort the child."""
        return subprocess.Popen(line, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ray._private.services.ConsolePopen", start)
        started = Cluster(
            initialize_head=True, connect=True, head_node_args={"num_cpus": 1, **head, **node}
        )
        yield started, node
    ray.shutdown()
    started.shutdown()


@without_ray()
def test_scales_are_stored_as_grids(tmp_path, embedded):
    (source := tmp_path / "in").mkdir()
    pictures = {"a.png": photo(300, 40), "b.png": photo(17, 64)}
    for name, pixels in pictures.items():
        (source / name).write_bytes(file_of(pixels))
        dataset.tokenize(source, tmp_path / "out", model="scales", mirror=True)
    reader = dataset.Reader(tmp_path / "out")
    assert len(reader) == 4
    for row, tokens in zip(reader, reader.tokens(), strict=True):
        pixels = pictures[row["key"]][:, :: -1 if row["is_mirrored"] else 1]
        assert tokens == embedded.tokenize(pixels, model="scales")
        assert all(map(np.array_equal, row["tokens"], (scale.ids for scale in tokens.scales)))


@without_ray()
def test_a_folder_with_captions_grows(tmp_path, embedded):
    source, out = tmp_path / "in", tmp_path / "out"
    source.mkdir()
    for name, content in {
        "a.png": file_of(photo(96, 64)),
        "a.txt": "\ufeffun café".encode(),
        "b.JPG": b"bad",
    }.items():
        (source / name).write_bytes(content)
    assert dataset.tokenize(source, out, resize=32, crop=32).failed == 1
    (source / "b.JPG").write_bytes(SMALL)
    summary = dataset.tokenize(source.as_uri(), out, resize=32, crop=32, bits_per_token=18)
    assert (summary.written, summary.skipped, summary.failed) == (1, 1, 0)

    reader = dataset.Reader(out)
    rows = {row["key"]: row for row in reader}
    assert (rows["a.png"]["txt"], rows["b.JPG"]["txt"], sorted(reader.shuffled())) == (
        "un café",
        "",
        [0, 1],
    )
    assert np.array_equal(
        rows["a.png"]["tokens"], embedded.tokenize(fit(read_picture(photo(96, 64)), 32, 32)).ids
    )
    assert json.loads(pq.read_table(out).schema.metadata[b"bsq"])["pack"] == "c8c334b1"
    code = f"import sys, bsq.dataset as d; d.Reader({str(out)!r})[0]\n"
    code += "sys.exit('torch' in sys.modules or 'ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_tar_shards_through_a_server(cluster, tmp_path, remote):
    (source := tmp_path / "in").mkdir()
    shards = {
        "0.tar": {"x.png": SMALL, "x.txt": b"ex", "y.png": SMALL},
        "1.tar": {"x.png": SMALL, "x.npy": b"\0\1"},
    }
    for name, members in shards.items():
        with tarfile.open(source / name, "w") as tar:
            for member, content in members.items():
                tar.addfile(entry(member, content), io.BytesIO(content))
    (source / "2.tar").write_text("no archive")
    assert dataset.tokenize(source, tmp_path / "out", coded=True, client=remote).failed == 1
    rows = {row["key"]: row for row in pq.read_table(tmp_path / "out").to_pylist()}
    assert {key: row["txt"] for key, row in rows.items()} == {
        "0.tar/x.png": "ex",
        "0.tar/y.png": None,
        "1.tar/x.png": None,
    }
    assert rows["1.tar/x.png"]["other_files"] == [{"name": "npy", "data": b"\0\1"}]
    assert np.array_equal(dataset.Reader(tmp_path / "out")[0]["tokens"], remote.tokenize(SMALL).ids)
    (source / "2.tar").write_bytes((source / "1.tar").read_bytes())
    with without_ray():
        summary = dataset.tokenize(source, tmp_path / "out", coded=True)
    assert (summary.written, summary.skipped, summary.failed) == (1, 3, 0)


def entry(name, content):
    info = tarfile.TarInfo(name)
    info.size = len(content)
    return info


def test_parquet_columns_are_carried(cluster, tmp_path, embedded):
    images = [{"bytes": SMALL, "path": None}, None, {"bytes": file_of(photo(24, 8)), "path": "b"}]
    table = pa.table(
        {
            "picture": images,
            "label": [1, 2, 3],
            "key": ["a", "b", None],
            "tags": [["x"], [], ["y", "z"]],
        }
    )
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=2)
    assert dataset.compress(tmp_path / "in.parquet", tmp_path / "out", quality=20).failed == 1
    first, second = pq.read_table(tmp_path / "out").to_pylist()
    assert first == {
        "key": "in.parquet/0",
        "width": 16,
        "height": 16,
        "bsq": embedded.compress(SMALL, 20),
        "label": 1,
        "source_key": "a",
        "tags": ["x"],
    }
    assert (second["key"], second["tags"]) == ("in.parquet/2", ["y", "z"])
    assert dataset.Reader(tmp_path / "out")[1]["image"].shape == (8, 24, 3)


def test_an_unreachable_server_is_not_a_bad_image(tmp_path):
    tree(tmp_path / "in", 1)
    with pytest.raises(bsq.Unavailable):
        dataset.tokenize(
            tmp_path / "in", tmp_path / "out", client=bsq.Client("127.0.0.1:9", retries=0)
        )
    with pytest.raises(bsq.InvalidArgument, match="outside SRC"):
        dataset.tokenize(tmp_path / "in", tmp_path / "in/out")
    assert not (tmp_path / "out").exists()


def test_one_of_two_nodes_stops_mid_job(cluster, tmp_path, monkeypatch):
    import ray

    names, out, caught = tree(tmp_path / "in", 96), tmp_path / "out", tmp_path / "caught"
    second = cluster[0].add_node(num_cpus=1, **cluster[1])
    eventually(lambda: ray.cluster_resources()["CPU"] == 2)
    doomed = second.node_id

    class Held(ShardMaker):
        """One node writes a shard and never says so. The other waits until then."""

        def __call__(self, batch):
            outcome = super().__call__(batch)
            if is_doomed := ray.get_runtime_context().get_node_id() == doomed:
                caught.touch()
            for _ in range(3600):
                if is_doomed or not caught.exists():
                    time.sleep(0.05)
            return outcome

    monkeypatch.setattr("bsq.dataset.cluster.ShardMaker", Held)
    with ThreadPoolExecutor() as pool:
        job = pool.submit(dataset.compress, tmp_path / "in", out)
        eventually(lambda: job.done() or caught.exists(), 180)
        assert not job.done(), job.result()
        cluster[0].remove_node(second, allow_graceful=False)
        assert job.result(240).written == len(names)
    assert keys(out) == names


@pytest.mark.parametrize(
    ("resize", "crop", "size"),
    [(32, None, (48, 32)), (None, 20, (20, 20)), (32, 24, (24, 24)), (None, 100, (100, 100))],
)
def test_resize_and_crop(resize, crop, size):
    fitted = fit(read_picture(photo(96, 64)), resize, crop).whole()
    assert fitted.size == size and (
        crop != 20 or np.array_equal(fitted, photo(96, 64)[22:42, 38:58])
    )
