"""A clip's frames are those that a player shows, at the times that it shows them."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import bsq
from bsq_runtime.media.video.reading import is_clip, open_clip
from movies import animation, movie, patch_error, patches
from support import file_of, panning, psnr, shared


def read(source, **options):
    clip = open_clip(source, **options)
    frames = [frame._replace(pixels=frame.pixels.copy()) for frame in clip.frames()]
    edges = [*(frame.time for frame in frames), frames[-1].time + frames[-1].duration]
    return np.stack([f.pixels for f in frames]), [round(1000 * t) for t in edges], [*clip.notes]


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"matrix": "ITU601"},
        {"matrix": None},
        {"full": True},
        {"layout": "yuv422p10le"},
        {"container": "avi", "codec": "mjpeg", "layout": "yuvj420p", "matrix": None, "full": True},
        {"container": "mpegts"},
        {"container": "flv"},
        {"container": "nut"},
        {"container": "yuv4mpegpipe", "codec": "rawvideo", "matrix": None},
    ],
    ids=str,
)
def test_matrix_and_range(how):
    assert patch_error(read(movie(patches(), **how))[0][0]) <= 3


def test_an_untagged_hd_clip_is_bt709():
    def untag(_, stream):
        stream.cctx.colorspace = 2

    assert patch_error(read(movie(np.tile(patches(1), (1, 1, 16, 1)), prepare=untag))[0][0]) <= 3


def test_chroma_is_interpolated_and_levels_are_rounded():
    ramp = np.zeros((1, 32, 64, 3), np.uint8)
    ramp[..., 0], ramp[..., 1], ramp[..., 2] = 3 * np.arange(64), 120, 220 - 3 * np.arange(64)
    error = read(movie(ramp, "nut", "ffv1", matrix=None))[0].astype(float) - ramp
    assert abs(error.mean()) < 0.3 and np.abs(error[..., 4:-4, :]).max() <= 3


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_it_is_turned_and_mirrored(turns, mirrored):
    def turn(_, stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)

    shown = np.rot90(patches(), turns, (1, 2))[:, :, :: -1 if mirrored else 1]
    assert psnr(read(movie(patches(), layout="yuv444p", prepare=turn))[0], shown) > 45


def test_pixels_are_made_square_before_the_turn():
    def squeeze(_, stream):
        stream.cctx.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(-90)

    frames = read(movie(patches()[:, :, ::2], prepare=squeeze))[0]
    assert frames.shape == (2, 80, 32, 3) and patch_error(np.rot90(frames[0])) <= 5


@pytest.mark.parametrize(("transfer", "white"), [(18, 0.75), (16, 0.58)])
def test_hdr_is_mapped_alike_in_every_frame(transfer, white):
    def tag(_, stream):
        stream.cctx.color_trc, stream.cctx.color_primaries = transfer, 9

    frames = np.full((2, 16, 32, 3), round(white * 65535), np.uint16)
    frames[1, :, 16:] = 65535
    pixels, _, notes = read(movie(frames, layout="yuv420p10le", matrix="BT2020", prepare=tag))
    assert "HDR mapped to SDR" in notes and pixels[1, 8, 24].min() >= 254
    assert 210 < pixels[0, 8, 4, 1] == pixels[1, 8, 4, 1] < 230


@pytest.mark.parametrize("order", ["tff", "bff"])
def test_each_field_becomes_a_frame_in_its_order(order):
    fields = np.arange(40, 200, 20, dtype=np.uint8)[:, None, None, None] + np.zeros(
        (32, 32, 3), np.uint8
    )
    woven, second = fields[::2].copy(), slice(order == "tff", None, 2)
    woven[:, second] = fields[1::2, second]
    options = {"qp": "4", "bf": "0", "flags": "+ildct", "x264-params": f"{order}=1"}

    def flag(frame):
        return _flagged(frame, order)

    pixels, times, notes = read(movie(woven, "mpegts", options=options, touch=flag))
    assert times == [*range(0, 161, 20)] and notes == ["deinterlaced to a frame for each field"]
    assert np.abs(pixels.astype(int) - fields)[1:-1, 4:-4].max() <= 4


def _flagged(frame, order):
    graph = av.filter.Graph()
    nodes = graph.add_buffer(frame), graph.add("setfield", order), graph.add("buffersink")
    graph.link_nodes(*nodes).push(frame)
    return graph.pull()


@pytest.mark.parametrize("container", ["mp4", "matroska"])
def test_times_are_kept(container):
    times = [0, 40, 50, 400, 700]
    assert read(movie(panning(4), container, times=times))[1] == times


@pytest.mark.parametrize("container", ["avi", "flv", "mpegts", "mp4"])
def test_frames_that_were_coded_out_of_order(container):
    options = {"qp": "9", "x264-params": "bframes=3:b-adapt=0:scenecut=0"}
    file = movie(panning(8), container, options=options, tick=Fraction(1, 25), times=range(9))
    assert read(file)[1] == [*range(0, 321, 40)]


def test_frames_before_an_edit_are_left_out():
    pixels, times, _ = read(movie(panning(6), "mov", times=[*range(-80, 161, 40)]))
    assert times == [0, 40, 80, 120, 160] and psnr(pixels, panning(6)[2:]) > 30


def test_joined_recordings_follow_each_other_at_the_first_size():
    parts = (
        movie(panning(2, side, side), "mpegts", times=[at, at + 40, at + 80])
        for side, at in ((32, 9000), (64, 0))
    )
    pixels, times, notes = read(b"".join(parts))
    assert pixels.shape == (4, 32, 32, 3) and times == [0, 40, 80, 120, 160]
    assert "frames of other sizes scaled to the first's" in notes


def test_a_sound_track_that_is_announced_and_never_comes_is_named():
    file = movie(panning(2), "mpegts", prepare=lambda output, _: output.add_stream("aac"))
    (clip := open_clip(file)).copy_tracks(io.BytesIO(), False)
    assert [*clip.notes] == ["aac sound dropped"] and len([*clip.frames()]) == 2


def with_holes(count=3):
    frames = np.pad(patches(count), [(0, 0)] * 3 + [(0, 1)], constant_values=255)
    for number, frame in enumerate(frames):
        frame[20:, 16 * number :][:, :16] = 0
    return frames


@pytest.mark.parametrize(
    ("format", "options"), [("GIF", {"disposal": 2}), ("WEBP", {"lossless": True}), ("PNG", {})]
)
def test_animations(format, options):
    file = animation(with_holes(), format, duration=[100, 10, 300], **options)
    pixels, times, _ = read(file)
    assert is_clip(file) and not is_clip(file_of(with_holes()[0], format))
    assert times == [0, 100, 200, 500] and np.array_equal(pixels[..., 3], with_holes()[..., 3])
    assert max(map(patch_error, pixels)) == 0
    assert np.array_equal(read(Image.open(io.BytesIO(file)))[0], pixels)


def test_the_picture_that_stands_in_for_an_apng_is_no_frame():
    assert np.array_equal(read(animation(panning(3), "PNG", default_image=True))[0], panning(3)[1:])


def test_a_webm_keeps_its_alpha():
    file = movie(with_holes(), "webm", "libvpx-vp9", "yuva420p", options={"lossless": "1"})
    assert np.array_equal(read(file)[0][..., 3], with_holes()[..., 3])


def test_given_frames():
    assert read(panning(3), fps=30000 / 1001)[1] == [0, 33, 67, 100]
    images = [Image.fromarray(frame).convert("L") for frame in panning(2)]
    images[1].info["duration"] = 500
    pixels, times, _ = read(iter(images))
    assert pixels.shape == (2, 32, 32, 3) and times == [0, 40, 540]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (panning()[0], "NxHxWxC"),
        (panning() / 255, "uint8"),
        ([panning()[0], patches()[0]], "frame 1 is 80x32"),
        (7, "not int"),
    ],
)
def test_wrong_frames_are_refused(given, cause):
    with pytest.raises(bsq.InvalidArgument, match=cause):
        read(given)


@pytest.mark.parametrize(
    "how",
    [
        {"container": "matroska"},
        {"container": "avi"},
        {"container": "mp4"},
        {"movflags": "frag_keyframe+empty_moov"},
    ],
    ids=str,
)
def test_an_interrupted_download_is_refused(how):
    file = movie(panning(12, 96, 96), tick=Fraction(1, 25), times=range(13), **how)
    kept = file[: 3 * len(file) // 4]
    for damaged in (kept, kept.ljust(len(file), b"\0")):
        with pytest.raises(bsq.BadImage, match="damaged"):
            read(damaged)
    if how != {"container": "mp4"}:  # whose index is at its end
        pixels, _, notes = read(kept, skip_damaged=True)
        assert psnr(pixels[0], panning(1, 96, 96)[0]) > 30 and notes == [
            "the original is damaged, and is kept as it plays"
        ]


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile '{}'\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_is_not_followed(tmp_path, playlist):
    (tmp_path / "other.ts").write_bytes(movie(panning(), "mpegts"))
    (path := tmp_path / "clip.mp4").write_text(playlist.format(tmp_path / "other.ts"))
    with pytest.raises(bsq.BadImage, match="not an MP4"):
        read(path)


def test_a_frame_past_the_limit_is_refused_by_its_header():
    with pytest.raises(bsq.TooLarge, match="megapixels a frame"):
        open_clip(b"YUV4MPEG2 W8000 H8000 F25:1 Ip C420\nFRAME\n")


def test_the_odd_files():
    folder = shared("video/odd")
    rows = [line.split("|") for line in (folder / "README.md").read_text().splitlines()]
    rows = [[cell.strip(" `") for cell in row] for row in rows if len(row) > 1 and "`" in row[1]]
    assert len(rows) > 10
    for _, name, _, _, size, count, *_ in rows:
        first = next(frames := open_clip(folder / name).frames()).pixels
        assert f"{first.shape[1]}x{first.shape[0]}" == size
        if not name.startswith("phone"):
            assert 1 + len([*frames]) == int(count) * (1 + ("interlaced" in name))
            assert name.endswith("gif") or patch_error(first) <= 5
