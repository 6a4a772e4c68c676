"""The calls on clips, embedded and through a server."""

import asyncio
import io
import json
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

import bsq
from bsq.dataset import Reader, job
from bsq.video import calls, tokenizing
from bsq_runtime.formats.video import VideoFile
from bsq_runtime.media.video.reading import open_clip
from bsq_runtime.video import cutting
from movies import CUES, animation, movie, onset, packets, patch_error, patches
from support import file_of, invoke, panning, psnr, without_ray

pytestmark = pytest.mark.filterwarnings("error::bsq.LossWarning")


@pytest.fixture
def short_groups(monkeypatch):
    monkeypatch.setattr(cutting, "_LENGTHS", [(2, float("inf"))])


@pytest.fixture
def calls_made(monkeypatch):
    made, run = [], calls.ClipCall.run
    monkeypatch.setattr(calls.ClipCall, "run", lambda *a, **k: made.append(k) or run(*a, **k))
    return made


def stack(images):
    return np.stack([*images])


def written(client, data, path, **options):
    """The file, and the notes of what it lost."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        client.write_video(data, path, **options)
    return path.read_bytes(), [str(warning.message) for warning in caught]


def test_a_round_trip_is_the_same_from_any_source_and_engine(client, embedded, tmp_path):
    (path := tmp_path / "a.mp4").write_bytes(movie(panning(5, 34, 18)))
    frames, seen = stack(frame.pixels for frame in open_clip(path).frames()), []
    data = client.compress_video(path, 90, progress=lambda *counts: seen.append(counts))
    assert data == embedded.compress_video(frames, 90) == embedded.compress_video(iter(frames), 90)
    assert seen == sorted(seen) and seen[-1] == (5, 5)
    decoded = [*client.decompress_video(data)]
    assert psnr(stack(decoded), frames) > 30
    assert decoded[2].info == {"timestamp": 80, "duration": 40}
    assert len(data) - VideoFile(io.BytesIO(data)).index.entries[0].colour_bytes < 54
    assert client.verify(data, path) == pytest.approx(psnr(stack(decoded), frames))


def test_a_part_needs_only_its_groups(embedded, short_groups, calls_made):
    data = embedded.compress_video(panning(9))
    whole = stack(embedded.decompress_video(data))
    calls_made.clear()
    assert np.array_equal(stack(embedded.decompress_video(data, start=0.2, end=0.28)), whole[5:7])
    assert len(calls_made) == 2 and not [*embedded.decompress_video(data, start=9)]


@pytest.mark.parametrize("how", ["flipped", "cut"])
def test_damage_names_its_frames_and_spares_the_rest(embedded, short_groups, how, tmp_path):
    data = embedded.compress_video(panning(6))
    whole, starts = stack(embedded.decompress_video(data)), VideoFile(io.BytesIO(data))._starts
    at = starts[1] + 2  # the second group's length
    data = data[:at] + (bytes([data[at] ^ 1]) + data[at + 1 :]) * (how == "flipped")
    frames = embedded.decompress_video(data)
    assert np.array_equal([next(frames), next(frames)], whole[:2])
    with pytest.raises(bsq.DamagedFile, match=r"frames 2 to 3 \(0.080 to 0.160 s\)"):
        next(frames)
    with pytest.warns(bsq.LossWarning, match="are lost"):
        rest = stack(embedded.decompress_video(data, skip_damaged=True))
    assert np.array_equal(rest, whole[[0, 1, 4, 5] if how == "flipped" else [0, 1]])
    with pytest.raises(bsq.DamagedFile, match="frames 2 to 3"):
        embedded.write_video(data, tmp_path / "a.mp4")
    assert not [*tmp_path.iterdir()]
    with pytest.raises(bsq.DamagedFile, match="frames 4 to 5" if how == "cut" else "frames 2 to 3"):
        embedded.verify(data)


def test_no_change_to_a_file_goes_unseen(embedded):
    data = embedded.compress_video(panning(2, 16, 16), 1)
    flips = [data[:i] + bytes([data[i] ^ 1 << i % 8]) + data[i + 1 :] for i in range(len(data))]
    for damaged in [*flips, *(data[:end] for end in range(len(data))), data + b"\0"]:
        with pytest.raises(bsq.Error):
            embedded.verify(damaged)


@pytest.mark.parametrize("count", [2, 14])
def test_a_size_is_met_with_few_passes_and_one_quality(embedded, short_groups, calls_made, count):
    frames = panning(count, 64, 48)
    frames[: count // 2] //= 3  # so that no sample tells the whole
    data = embedded.compress_video(iter(frames), bpp=0.35)
    settings = [entry.setting for entry in VideoFile(io.BytesIO(data)).index.entries]
    assert 0.95 <= 8 * len(data) / frames[..., 0].size / 0.35 <= 1 and np.ptp(settings) <= 12
    assert len(calls_made) <= 5 * len(settings)


def test_sizes_beyond_the_range(embedded):
    frames = panning(1, 16, 16)
    assert embedded.compress_video(frames, size="1MB") == embedded.compress_video(frames, 100)
    with pytest.raises(
        bsq.UnreachableTarget, match=f"nearest is {len(embedded.compress_video(frames, 1))} "
    ):
        embedded.compress_video(frames, size=10)


def test_memory_holds_only_the_groups_that_fit(embedded, short_groups, monkeypatch, tmp_path):
    monkeypatch.setattr(calls, "BYTES_IN_FLIGHT", 2 * 256 * (6 + calls.WORK_BYTES))
    done = []

    def frames():
        for number in range(12):
            assert number - max(done, default=0) < 4
            yield panning(1, 16, 16)[0]

    client = bsq.Client(threads=4, device="cpu")
    client.compress_video(frames(), output=tmp_path / "a.bsq", progress=lambda n, _: done.append(n))
    assert len([*embedded.decompress_video(tmp_path / "a.bsq")]) == 12


@pytest.mark.parametrize(
    ("container", "sound", "delay", "copied_to"),
    [
        ("mp4", "aac", 0, "mp4 mkv"),
        ("mp4", "aac", 0.1, "mp4 mkv"),
        ("matroska", "libopus", 0, "mp4 mkv webm"),
        ("mpegts", "aac", 0.1, "mp4 mkv"),
        ("mpegts", "pcm_bluray", 0, "mp4 mkv"),
        ("avi", "pcm_s16le", 0, "mp4 mkv"),
    ],
)
def test_sound_stays_in_sync(embedded, tmp_path, container, sound, delay, copied_to):
    muxer = {"mpegts_m2ts_mode": "1"} if sound == "pcm_bluray" else {}
    codec = "ffv1" if container == "avi" else "libx264"
    source = movie(
        panning(4, 16, 16),
        container,
        codec,
        times=[0, 120, 240, 360, 480],
        sound=sound,
        delay=delay,
        **muxer,
    )
    with warnings.catch_warnings(action="ignore" if muxer else "error"):
        data = embedded.compress_video(source)
    for extension in ("mp4", "mkv", "webm"):
        file, notes = written(embedded, data, tmp_path / f"a.{extension}")
        assert onset(file) == pytest.approx(onset(source), abs=0.003)
        assert bool(notes) != (extension in copied_to)
        if not notes and container != "mpegts":
            ours, theirs = (
                b"".join(p[2] for p in packets(each, "audio")) for each in (file, source)
            )
            assert ours == theirs
        part, _ = written(embedded, data, tmp_path / f"b.{extension}", start=0.1, end=0.3)
        assert onset(part) == pytest.approx(onset(source) - 0.12, abs=0.003)
        assert packets(part, "audio")[-1][0] - packets(part, "video")[0][0] < 0.3


def test_subtitles_tags_chapters_and_times_come_back(embedded, tmp_path):
    def label(output, _):
        output.metadata["title"] = "Café"
        chapter = {"id": 1, "start": 0, "end": 3, "time_base": av.AVRational(1, 10)}
        output.set_chapters([chapter | {"metadata": {"title": "One"}}])

    times = [0, 30, 200, 350]
    source = movie(
        panning(3, 16, 16), "matroska", times=times, prepare=label, sound="aac", subtitles=True
    )
    data = embedded.compress_video(source)
    for extension in ("mkv", "mp4", "webm"):
        file, notes = written(embedded, data, tmp_path / f"a.{extension}")
        cues = [(at, long, text.lstrip(b"\0\5\6")) for at, long, text in packets(file, "subtitle")]
        assert [cue for cue in cues if cue[2]] == CUES and bool(notes) == (extension != "mkv")
        assert [p[:2] for p in packets(file, "video")] == [(0, 0.03), (0.03, 0.17), (0.2, 0.15)]
        with av.open(io.BytesIO(file)) as opened:
            assert opened.metadata["title"] == "Café" and opened.streams.audio[0].language == "fra"
            assert opened.chapters()[0]["metadata"]["title"] == "One"
    again, _ = written(embedded, embedded.compress_video(tmp_path / "a.mp4"), tmp_path / "b.mp4")
    assert packets(again, "subtitle") == packets((tmp_path / "a.mp4").read_bytes(), "subtitle")
    assert (
        "tags" not in VideoFile(io.BytesIO(embedded.compress_video(source, strip=True))).index.about
    )


@pytest.mark.parametrize("extension", ["mp4", "mov", "mkv", "webm", "gif"])
def test_every_output_has_the_size_and_colours(embedded, tmp_path, extension):
    data = embedded.compress_video(patches()[:, :31, :79], 90)
    file, _ = written(embedded, data, tmp_path / f"a.{extension}")
    frames = [frame.pixels for frame in open_clip(file).frames()]
    assert [frame.shape[:2] for frame in frames] == [(31, 79)] * 2 and patch_error(frames[0]) <= 10


def test_transparency_is_exact(client, short_groups, tmp_path):
    frames = np.pad(panning(4), [(0, 0)] * 3 + [(0, 1)], constant_values=255)
    frames[2, :8, :, 3] = frames[3, 8:, :, 3] = 0
    data = client.compress_video(animation(frames, "PNG", duration=[100, 50, 50, 300], loop=3))
    assert np.array_equal(stack(client.decompress_video(data))[..., 3], frames[..., 3])
    for extension in ("mkv", "webm", "gif"):
        file, notes = written(client, data, tmp_path / f"a.{extension}")
        alpha = stack(frame.pixels[..., 3] for frame in open_clip(file).frames())
        assert np.array_equal(alpha > 127, frames[..., 3] > 127) and not notes
    gif = Image.open(io.BytesIO(file))
    assert gif.info["loop"] == 2
    assert [frame.info["duration"] for frame in ImageSequence.Iterator(gif)] == [100, 50, 50, 300]
    assert written(client, data, tmp_path / "a.mp4")[1] == ["transparency flattened over white"]


def test_clip_tokens(client, embedded):
    frames = panning(35, 20, 16)  # more than one run
    tokens = client.tokenize_video(frames)
    assert (
        tokens.ids.shape == (35, 2, 3) and tokens.bits_per_token == 18 and tokens.size == (20, 16)
    )
    assert np.array_equal(embedded.tokenize_video(frames, end=0.12).ids, tokens.ids[:3])
    drawn = stack(client.detokenize_video(tokens))
    assert psnr(drawn, frames) > 20
    first = replace(tokens, values=tokens.values[:2])
    assert psnr(stack(client.decompress_video(client.compress_tokens(first))), drawn[:2]) > 50
    assert np.array_equal(stack(embedded.detokenize_video(tokens, start=1.32)), drawn[33:])


def test_too_many_tokens_are_refused_before_any_is_made(embedded, calls_made, monkeypatch):
    monkeypatch.setattr(tokenizing, "MAX_VALUES", 18 * 16 * 3)
    with pytest.raises(bsq.TooLarge, match="up to 3 frames of 32x32"):
        embedded.tokenize_video(panning(4))
    assert not calls_made and embedded.tokenize_video(panning(4), start=0.04).frames == 3


def test_each_call_names_the_one_that_fits(client):
    gif, clip, picture = (
        animation(panning(2), "GIF"),
        client.compress_video(panning(1)),
        panning()[0],
    )
    for call, given, advice in (
        (client.compress, gif, "compress_video"),
        (client.compress, movie(panning(2)), "compress_video"),
        (client.decompress, clip, "decompress_video"),
        (client.decompress_video, client.compress(picture), "use decompress"),
        (client.detokenize_video, client.tokenize(picture), "use detokenize"),
        (client.compress_video, [], "no frames"),
        (lambda frames: client.compress_video(frames, model="tokens"), panning(), "not a quality"),
        (lambda frames: client.tokenize_video(frames, model="scales"), panning(), "for clips"),
        (lambda frames: client.run("compress_frames", frames), panning(66), "up to 65 frames"),
    ):
        with pytest.raises(bsq.Error, match=advice):
            call(given)


def test_async(server, embedded):
    async def both_ways():
        async with bsq.AsyncClient(server.address) as client:
            data = await client.compress_video(panning(2))
            return data, [frame async for frame in client.decompress_video(data)]

    data, frames = asyncio.run(both_ways())
    assert np.array_equal(frames, stack(embedded.decompress_video(data)))


@pytest.fixture
def run(monkeypatch, tmp_path):
    """`bsq`, in a folder of its own."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        done = invoke("bsq", *line.split(), "--threads=1", "--device=cpu")
        assert done.returncode == status, done.stderr
        return done.stdout or done.stderr

    return run


def test_the_command_line(run):
    Path("a.mp4").write_bytes(source := movie(panning(3), sound="aac"))
    assert json.loads(run("compress a.mp4 -q 90 --json"))["psnr"] > 30
    assert json.loads(run("info a.mp4.bsq --json")).items() >= {"frames": 3, "fps": 25}.items()
    assert "3 frames" in run("decompress a.mp4.bsq") and packets(
        Path("a.mp4.bsq.mp4").read_bytes(), "audio"
    )
    Path("a.mp4.bsq").chmod(0o600)
    assert "sound and subtitles dropped" in run("decompress a.mp4.bsq -o frames/ --start 0.04")
    assert sorted(path.name for path in Path("frames").iterdir()) == ["000000.png", "000001.png"]
    assert Path("frames/000001.png").stat().st_mode & 0o777 == 0o600
    assert "already exists" in run("decompress a.mp4.bsq -o frames", 1)
    assert "folder of frames" in run("decompress a.mp4.bsq -o a.png", 1)
    assert "--lossless is only for pictures" in run("compress a.mp4 -f --lossless", 1)
    run("compress - -o piped.bsq -q 90", stdin=source)
    assert Path("piped.bsq").read_bytes() == Path("a.mp4.bsq").read_bytes()
    run("decompress - -o piped.webm -q 50", stdin=Path("piped.bsq").read_bytes())
    run("compress a.mp4 --frame 2 -o still.bsq")
    assert "frames" not in run("info still.bsq") and "for clips" in run(
        "decompress still.bsq --end 1", 1
    )
    assert "3 frames of 4x4 tokens" in run("tokenize a.mp4")
    run("detokenize a.mp4.npz --fps 10")
    assert packets(Path("a.mp4.npz.mp4").read_bytes(), "video")[2][:2] == (0.2, 0.1)
    assert json.loads(run("stats a.mp4 --json"))["tokens"] == 48


def test_a_folder_of_pictures_and_clips(run):
    Path("in").mkdir()
    Path("in/a.mkv").write_bytes(movie(panning(2), "matroska"))
    Path("in/b.gif").write_bytes(animation(panning(2), "GIF"))
    Path("in/c.png").write_bytes(file_of(panning()[0]))
    Path("in/d.ts").write_text("let a = 1;")
    assert "3 done, 1 skipped" in run("compress -r in -o kept -q 90")
    assert "3 skipped: already done" in run("compress -r in -o kept")
    assert "3 done" in run("verify -r kept --against in --psnr 25")
    run("decompress -r kept -o out")
    assert sorted(p.name for p in Path("out").iterdir()) == [
        "a.mkv.bsq.mkv",
        "b.gif.bsq.gif",
        "c.png.bsq.png",
    ]
    assert "1 skipped: a clip, and --psnr is only for pictures" in run(
        "compress -r in -o other --psnr 25", 1
    )
    Path("kept/a.mkv.bsq").unlink()
    assert "there is no a.mkv.bsq" in run("verify -r kept --against in --psnr 25", 1)


@pytest.mark.parametrize("coded", [False, True])
@without_ray()
def test_a_dataset_of_clips(embedded, tmp_path, coded):
    (source := tmp_path / "clips").mkdir()
    for name, count in (("a", 2), ("b", 3)):
        (source / f"{name}.mp4").write_bytes(movie(panning(count, 32, 16)))
    (source / "a.txt").write_text("words")
    (source / "bad.mp4").write_bytes(b"no clip")
    options = {"crop": 16, "mirror": True} if coded else {}
    summary = job.tokenize(source, tmp_path / "set", client=embedded, coded=coded, **options)
    assert (summary.written, summary.failed) == (2, 1)
    rows = sorted(reader := Reader(tmp_path / "set", embedded), key=lambda row: row["key"])
    assert rows[0]["txt"] == "words" and rows[-1]["tokens"].shape == (3, 2, 2 if coded else 4)
    assert coded or reader.to_tokens(rows[0]["tokens"], (32, 16)) == embedded.tokenize_video(
        source / "a.mp4"
    )
    assert (
        job.tokenize(source, tmp_path / "set", client=embedded, coded=coded, **options).skipped == 2
    )
