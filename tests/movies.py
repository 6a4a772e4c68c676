"""Small clips, and video files that are easy to read wrongly."""

import io
from fractions import Fraction

import av
import numpy as np
from PIL import Image

PATCHES = np.array([(200, 40, 40), (40, 200, 40), (40, 40, 200), (16, 16, 16), (240, 240, 240)])
CUES = [(0.0, 0.1, b"First"), (0.2, 0.1, b"Second")]
RATE = 48_000


def patches(count=2):
    """80x32: five squares above black."""
    frames = np.zeros((count, 32, 80, 3), np.uint8)
    frames[:, :16] = PATCHES.repeat(16, 0)
    return frames


def patch_error(pixels):
    return np.abs(np.asarray(pixels)[8, 8:80:16, :3] - PATCHES).max()


def animation(frames, format, **options):
    first, *rest = map(Image.fromarray, frames)
    first.save(file := io.BytesIO(), format, save_all=True, append_images=rest, **options)
    return file.getvalue()


def movie(
    frames,
    container="mp4",
    codec="libx264",
    layout="yuv420p",
    times=None,
    tick=Fraction(1, 1000),
    matrix="ITU709",
    full=False,
    prepare=lambda output, stream: None,
    touch=lambda frame: frame,
    sound=None,
    delay=0,
    subtitles=False,
    options=None,
    **muxer,
):
    """`times` are in ticks, with the last frame's end. `sound` names a codec. It starts at `delay` s."""
    times = times or range(0, 40 * len(frames) + 1, 40)
    with av.open(file := io.BytesIO(), "w", container, container_options=muxer) as output:
        options = options or ({"qp": "4", "bf": "0"} if codec == "libx264" else {})
        stream = output.add_stream(codec, 25, options, time_base=tick)
        encoder = stream.cctx
        (encoder.height, encoder.width), encoder.pix_fmt = frames.shape[1:3], layout
        encoder.thread_count = 1
        if matrix:
            encoder.colorspace = {"ITU709": 1, "ITU601": 6, "BT2020": 9}[matrix]
            encoder.color_range = 1 + full
        prepare(output, stream)
        audio = sound and output.add_stream(sound, RATE, layout="mono")
        text = subtitles and output.add_mux_stream("subrip", time_base=Fraction(1, 1000))
        if audio:
            audio.metadata["language"] = "fra"
        durations = dict(zip(times, np.diff(times).tolist(), strict=False))
        for pixels, time in zip([*frames, None], times, strict=True):
            frame = None
            if pixels is not None:
                name = (
                    "rgb48le"
                    if pixels.dtype == np.uint16
                    else ("rgb24", "rgba")[pixels.shape[2] - 3]
                )
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), name).reformat(
                    format=layout, dst_colorspace=matrix or "ITU601", dst_color_range=1 + full
                )
                frame.pts, frame.time_base = time, tick
                frame = touch(frame)
            for packet in stream.encode(frame):
                packet.duration = durations.get(packet.pts, 0)
                output.mux(packet)
        if audio:
            _add_sound(output, audio, float(times[-1] * tick), delay)
        for start, duration, words in CUES if text else ():
            packet = av.Packet(words)
            packet.stream, packet.time_base = text, Fraction(1, 1000)
            packet.pts = packet.dts = round(1000 * start)
            packet.duration = round(1000 * duration)
            output.mux(packet)
    return file.getvalue()


def _add_sound(output, stream, end, delay):
    """Silence, then a tone from 0.2 s on."""
    time = np.arange(round(delay * RATE), round(end * RATE)) / RATE
    tone = (0.5 * np.sin(2 * np.pi * 440 * time) * (time >= 0.2)).astype(np.float32)
    frame = av.AudioFrame.from_ndarray(tone[None], "fltp", "mono")
    frame.rate, frame.pts, frame.time_base = RATE, round(delay * RATE), Fraction(1, RATE)
    output.mux(stream.encode(frame) + stream.encode(None))


def packets(file, kind):
    with av.open(io.BytesIO(file)) as opened:
        return [
            (
                round(float(p.pts * p.time_base), 3),
                round(float(p.duration * p.time_base), 3),
                bytes(p),
            )
            for p in opened.demux()
            if p.size and p.stream.type == kind
        ]


def onset(file):
    """Of the tone, in seconds after the first frame."""
    with av.open(io.BytesIO(file)) as opened:
        for frame in opened.decode(audio=0):
            samples = frame.to_ndarray()[0].astype(float)
            samples /= 1 if "flt" in frame.format.name else 2 ** (frame.format.bits - 1)
            if len(loud := np.flatnonzero(np.abs(samples) > 0.25)):
                return frame.time + loud[0] / frame.rate - packets(file, "video")[0][0]
