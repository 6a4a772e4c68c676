"""HDR and linear light to 8 bits on sRGB's curve, with the primaries left as they are.

203 nits is white (ITU-R BT.2408). A picture that goes past it has its highlights rolled off.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bsq_runtime.media.picture import from_samples
from bsq_runtime.media.profiles import HLG, PQ, Cicp, srgb_signal, to_xyz

WHITE_NITS, HLG_DISPLAY_NITS = 203, 1000
KNEE = 0.75  # of white: darker light is never changed
CLIP_KNEE = 0.4  # cameras put much of a clip above white, so it needs more room there
NOISE = 1.06  # a peak below this is white, overshot by the file's own lossy coding
_STEPS = 2**14


def to_sdr(
    samples: NDArray[Any], top: float, cicp: Cicp, narrow: bool, peak: float = 0
) -> Image.Image:
    """`samples` are (height, width[, channels]), from 0 to `top`.

    `peak` is the brightest light, where white is 1. A clip gives one for all frames, or it would flicker.
    """
    samples = np.atleast_3d(samples)
    colours = 3 if samples.shape[2] > 2 else 1
    weights = to_xyz(cicp.chromaticities)[1].astype(np.float32)[:, None]
    floats = samples.dtype.kind == "f"
    codes = np.arange(int(top) + 1, dtype=np.float32) / top
    table = _light((codes * 255 - 16) / 219 if narrow else codes, cicp.transfer)

    def light(rows: NDArray[Any]) -> NDArray[Any]:
        rows = rows[..., :colours]
        rgb = (
            _light(rows.astype(np.float32), cicp.transfer)
            if floats
            else table.take(rows, mode="clip")
        )
        if cicp.transfer == HLG:
            rgb *= (rgb @ weights if colours == 3 else rgb) ** 0.2 * (HLG_DISPLAY_NITS / WHITE_NITS)
        return rgb

    stride = max(1, int((samples.size / 2**22) ** 0.5))
    knee = CLIP_KNEE if peak else KNEE
    peak = peak or float(np.quantile(_brightest(light(samples[::stride, ::stride])), 0.999))
    levels = np.rint(255 * srgb_signal(np.linspace(0, 1, _STEPS + 1))).astype(np.uint8)

    def convert(rows: NDArray[Any]) -> NDArray[Any]:
        rgb = _rolled_off(light(rows), peak, knee) if peak > NOISE else light(rows)
        opacity = rows[..., colours:] * (255 / top) + 0.5
        colour = levels.take((rgb.clip(0, 1) * _STEPS + 0.5).astype(np.int32))
        return np.dstack([colour, opacity.clip(0, 255).astype(np.uint8)])

    return from_samples(samples, top, convert)


def _light(signal: NDArray[Any], transfer: int) -> NDArray[Any]:
    """White is 1. For HLG, the scene's light, which the display has yet to scale."""
    signal = np.nan_to_num(signal).clip(0, 1 if transfer in (PQ, HLG) else 1e4)
    if transfer == PQ:
        power = signal ** (32 / 2523)
        ratio = (power - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * power)
        return ratio ** (16384 / 2610) * (10_000 / WHITE_NITS)
    if transfer == HLG:
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, upper)
    return signal


def _brightest(rgb: NDArray[Any]) -> NDArray[Any]:
    return np.maximum.reduce([rgb[..., channel] for channel in range(rgb.shape[2])])[..., None]


def _rolled_off(rgb: NDArray[Any], peak: float, knee: float) -> NDArray[Any]:
    """Reinhard's curve above the knee, reaching white at the peak. It keeps hues."""
    brightest = np.maximum(_brightest(rgb), knee)
    over, most = (brightest - knee) / (1 - knee), (peak - knee) / (1 - knee)
    shown = knee + (1 - knee) * np.minimum(over * (1 + over / most**2) / (1 + over), 1)
    return rgb * (shown / brightest)
