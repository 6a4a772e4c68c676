"""Quantizers that work alone in any torch model. Each takes channels-last input.

out = BSQ(18)(z)        # z: (..., 18)
out.codes, out.indices, out.loss
BSQ(18).codes_of(out.indices) == out.codes
"""

from bsq_train.quantizers.binary import BSQ, LFQ, ResidualBSQ
from bsq_train.quantizers.codes import Quantized
from bsq_train.quantizers.fsq import FSQ
from bsq_train.quantizers.leech import Leech
from bsq_train.quantizers.vq import VQ

__all__ = ["BSQ", "FSQ", "LFQ", "VQ", "Leech", "Quantized", "ResidualBSQ"]
