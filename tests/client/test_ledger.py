"""Each image exactly once, with all that it carries. Units run in this process: `test_dataset.py` has Ray."""

import gzip
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bsq
from bsq import dataset
from bsq.dataset import cluster
from bsq.dataset.shuffling import Order
from bsq.dataset.storage import Place
from bsq_runtime.packs.catalog import SHIPPED
from builders import tar_of
from support import GOLDEN, file_of, photo, without_ray

SMALL, OTHER = file_of(photo(16, 16)), file_of(255 - photo(24, 16))


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with without_ray():
        yield


def put(files):
    for name, content in files.items():
        (path := Path("in", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def job(**options):
    summary = dataset.tokenize("in", "out", **options)
    return summary.written, summary.skipped, summary.failed


def rows(folder="out"):
    """By key. As `load_dataset` does, it takes every file without a dot, and wants one schema."""
    tables = [pq.read_table(path) for path in Path(folder).glob("[!.]*")]
    every = pa.concat_tables(tables).to_pylist()
    found = {row["key"]: row for row in every}
    assert len(found) == len(every)
    return found


ARCHIVE = tar_of({f"{n}.png": SMALL for n in range(4)})
MEMBER = 512 + -(-len(SMALL) // 512) * 512


@pytest.mark.parametrize(
    "damaged",
    [
        ARCHIVE[: 2 * MEMBER] + b"?" + ARCHIVE[2 * MEMBER + 1 :],
        ARCHIVE[: 2 * MEMBER] + bytes(512) + ARCHIVE[2 * MEMBER + 512 :],
        ARCHIVE[: 2 * MEMBER],
        ARCHIVE[: 2 * MEMBER + 600],
        ARCHIVE[: 2 * MEMBER] + bytes(3_000_000),
        gzip.compress(ARCHIVE)[:-20],
    ],
    ids=[
        "a bad header",
        "a blank one",
        "cut between members",
        "cut in one",
        "a tail of zeros",
        "cut gzip",
    ],
)
def test_a_damaged_tar_is_a_failure_until_it_is_mended(damaged):
    put({"a.tar": damaged})
    assert job()[2] == 1 and "unreadable" in Path("out/.failed.log").read_text()
    put({"a.tar": ARCHIVE})
    assert job() == (4, 0, 0) and len(rows()) == 4 and not Path("out/.failed.log").exists()


def test_joined_and_gzipped_tars_lose_nothing():
    more = tar_of({"3.png": OTHER, "3.txt": b"words", "9.png": SMALL})
    put({"a.tar": ARCHIVE + more, "b.tar.gz": gzip.compress(ARCHIVE) + gzip.compress(more)})
    assert job() == (12, 0, 0)
    assert [
        (rows()[key]["width"], rows()[key]["txt"]) for key in ("a.tar/3.png", "b.tar.gz/3.png#2")
    ] == [(16, None), (24, "words")]


def test_a_second_job_is_refused_and_rows_made_twice_are_mended():
    put({"a.png": SMALL, "b.png": SMALL})
    with Place.of("out").locked(), pytest.raises(bsq.FileError, match="another job"):
        job()
    job()
    put({"c.png": SMALL})
    dataset.tokenize("in", "raced")  # as on a store that has no lock
    shutil.copy(*Path("raced").glob("*.parquet"), "out")
    assert job() == (0, 3, 0) and len(rows()) == 3


def test_a_damaged_pack_ends_the_job_and_blames_no_image():
    put({"a.tar": ARCHIVE})
    pack = shutil.copytree(SHIPPED / "tokens", Path("mine"))
    (pack / "encoder.onnx").write_text("other")
    with pytest.raises(bsq.DamagedFile, match="hash"):
        job(model=pack)
    assert job() == (4, 0, 0)


def test_changed_files_and_new_captions_are_taken_up():
    put({f"{name}.png": SMALL for name in "abcd"})
    job()
    put({"a.png": OTHER, "b.txt": "words", "c.png": "ruined"})
    os.remove("in/d.png")
    assert job() == (2, 1, 1)
    assert {key: (row["width"], row["txt"]) for key, row in rows().items()} == {
        "a.png": (24, None),
        "b.png": (16, "words"),
        "c.png": (16, None),  # a row is kept until there is a better one
        "d.png": (16, None),
    }
    assert job() == (0, 3, 1)


def test_a_changed_tar_or_table_is_made_again():
    put({"a.tar": ARCHIVE})
    job(), put({"a.tar": tar_of({"x.png": OTHER})})
    assert job() == (1, 0, 0) and list(rows()) == ["a.tar/x.png"]
    for count in (3, 2):
        pq.write_table(pa.table({"image": [SMALL] * count}), "t.parquet", row_group_size=1)
        dataset.tokenize("t.parquet", "table")
        assert len(rows("table")) == count


@pytest.mark.parametrize("length", [0, 100])
def test_a_shard_that_was_cut_short_is_made_again(length):
    put({"a.tar": ARCHIVE})
    job(), os.truncate(*Path("out").glob("*.parquet"), length)
    assert job() == (4, 0, 0) and len(rows()) == 4


@pytest.mark.parametrize(
    "table",
    [
        {
            "metadata.jsonl": '{"file_name": "./cat/a.png", "text": "un, \\"café\\"", "n": 7, "id": "007"}\r\n\n'
        },
        {"metadata.csv": '\ufefffile_name,text,n,id\r\ncat\\a.png,"un, ""café""",7,007\r\n'},
        {"metadata.csv": 'File_Name, text, n, id\n  \ncat/a.png, "un, ""café""", 7, 007\n'},
        {"cat/metadata.csv": 'file_name;text;n;id\na.png;"un, ""café""";7;007\n'.encode("utf-16")},
    ],
)
def test_metadata_and_class_folders_are_carried(table):
    put({"cat/a.png": SMALL, "dog/b.png": SMALL} | table)
    assert job() == (2, 0, 0) and dataset.Reader("out").labels == ["cat", "dog"]
    assert [
        [row[name] for name in ("label", "text", "n", "id")] for _, row in sorted(rows().items())
    ] == [
        ["cat", 'un, "café"', 7, "007"],
        ["dog", None, None, None],
    ]


def test_metadata_that_cannot_be_used_is_named():
    put({"a.png": SMALL, "metadata.csv": "file_name,text\ngone.png,words\n"})
    assert job() == (1, 0, 1) and "gone.png" in Path("out/.failed.log").read_text()
    for text, words in {
        "name,text\na.png,x": "file_name",
        "file_name,text\na.png,x\na.png,y": "two rows",
        "file_name,text\na.png,x,y": "more cells",
        b"file_name,text\na.png,caf\xe9": "UTF-8",
    }.items():
        put({"metadata.csv": text})
        with pytest.raises(bsq.InvalidArgument, match=rf"metadata\.csv.*{words}"):
            job()


def holds_a_path(folder, path):
    return any(
        str(path) in str(pq.read_metadata(shard).metadata) + str(pq.read_schema(shard).metadata)
        for shard in Path(folder).glob("*.parquet")
    )


def test_shards_hold_no_path_and_still_know_their_source(tmp_path):
    put({"a.png": SMALL, "b.png": "bad"})
    assert job()[2] == 1 and not holds_a_path("out", tmp_path)
    shutil.copytree("in", "other")
    with pytest.raises(bsq.InvalidArgument, match="SRC was another"):
        dataset.tokenize("other", "out")


def test_what_compressing_loses_is_named_and_counted(capsys):
    put({"a.png": SMALL, "b.png": file_of(np.zeros((9, 9), np.uint16))})
    assert dataset.compress("in", "out").notes == {"16-bit scaled to 8": 1}
    assert capsys.readouterr().err == "b.png, 16-bit scaled to 8\n"


def test_a_resumed_job_keeps_its_pack():
    put({"a.png": SMALL})
    dataset.compress("in", "out", model="tokens"), put({"b.png": SMALL})
    assert dataset.compress("in", "out").written == 1


@pytest.mark.parametrize("coded", [False, True])
def test_mirrored_copies(embedded, coded):
    put({"a.png": file_of(photo(40, 16))})
    job(mirror=True, coded=coded)
    for row, pixels in zip(
        dataset.Reader("out"), (photo(40, 16), photo(40, 16)[:, ::-1]), strict=True
    ):
        assert row["key"] == "a.png" and np.array_equal(
            row["tokens"], embedded.tokenize(pixels).ids
        )


@pytest.mark.parametrize("name", ["ids", "coded", "compressed"])
def test_released_shards_open(name):
    expected = np.load(GOLDEN / f"datasets/{name}.npz")
    found = {
        row["key"]: row.get("tokens", row.get("image"))
        for row in dataset.Reader(GOLDEN / "datasets" / name)
    }
    assert found.keys() == set(expected)
    assert all(
        np.abs(found[key].astype(int) - expected[key]).max() <= (name == "compressed")
        for key in found
    )


@pytest.mark.parametrize("kind", ["folder", "tars"])
def test_a_released_half_finished_job_resumes(kind, tmp_path):
    (
        shutil.copytree(GOLDEN / "datasets/sources" / kind, "in"),
        shutil.copytree(GOLDEN / f"datasets/half-{kind}", "out"),
    )
    (shard,) = Path("out").glob("*.parquet")
    table, facts = pq.read_table(shard), pq.read_metadata(shard).metadata
    settings = json.loads(facts[b"bsq"]) | {
        "source": str(tmp_path.resolve() / "in")
    }  # as if it had been made here
    pq.write_table(
        table.replace_schema_metadata(
            {"bsq": json.dumps(settings), "bsq_outcome": facts[b"bsq_outcome"]}
        ),
        shard,
    )
    options = {key: settings[key] for key in ("resize", "crop")} | settings["options"]
    options |= {"coded": True} if settings["stored"] == "bsq" and kind == "tars" else {}
    summary = getattr(dataset, settings["operation"])("in", "out", **options)
    getattr(dataset, settings["operation"])("in", "fresh", **options, model=settings["pack"])
    assert (summary.skipped, summary.failed) == (len(table), 0) and summary.written
    assert rows().keys() == rows("fresh").keys() and not holds_a_path("out", tmp_path)
    assert all(row.items() <= rows()[row["key"]].items() for row in table.to_pylist())


@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=30),
    st.integers(1, 40),
    st.integers(1, 3),
    st.integers(1, 5),
    st.integers(1, 3),
    st.integers(0, 50),
)
def test_ranks_share_an_epoch_exactly_and_resume_in_it(
    groups, window, ranks, batch, workers, start
):
    starts, total, every = np.cumsum([0, *groups]), sum(groups), []
    for rank in range(ranks):
        share = range(total * rank // ranks, total * (rank + 1) // ranks)
        every += (whole := list(Order(starts, window, 3, share, 0, batch, workers)))
        assert Order(starts, window, 3, share, start, batch, workers) == whole[start:]
    assert sorted(every) == list(range(total))


def test_a_batch_draws_on_the_whole_set_and_each_group_is_read_about_once(monkeypatch):
    put(
        {
            f"{n // 100:02}.tar": tar_of({f"{i}.png": SMALL for i in range(20)})
            for n in range(0, 4000, 100)
        }
    )
    job()
    monkeypatch.setattr("bsq.dataset.reader.WINDOW_BYTES", 130_000)  # a quarter of the set
    reads, read = [], dataset.Reader._read
    monkeypatch.setattr(dataset.Reader, "_read", lambda *all: reads.append(all[1:]) or read(*all))
    order = list(dataset.Reader("out").shuffled(1, batch_size=32, workers=2))
    assert order != dataset.Reader("out").shuffled(2, batch_size=32, workers=2)
    groups = np.array(order[:32]) // 20
    assert len(set(groups)) > 6 and np.ptp(groups) > 20
    for worker in (0, 1):
        reader = dataset.Reader("out")
        assert all(
            reader[index]["key"] for place, index in enumerate(order) if place // 32 % 2 == worker
        )
        assert reader._held_rows < 300
    assert len(reads) <= 44
    assert [len(reader.shuffled(rank=r, ranks=3, equal=True)) for r in range(3)] == [266] * 3


def test_a_gpu_gets_one_actor_and_other_actors_never_touch_it(monkeypatch):
    monkeypatch.setattr(cluster.cuda, "is_installed", lambda: True)
    auto, on_cpu = bsq.Client().settings, bsq.Client(device="cpu").settings
    assert cluster.share_out(auto, {"CPU": 16, "GPU": 2}, None) == (2, 8, 1, "auto")
    assert cluster.share_out(auto, {"CPU": 16}, None) == (16, 1, 0, "cpu")
    assert cluster.share_out(on_cpu, {"CPU": 16, "GPU": 2}, 4) == (4, 1, 0, "cpu")
