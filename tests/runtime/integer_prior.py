"""The prior written again in int64, from a pack's stored weights, sharing no code with its graphs."""

import json
import math

import numpy as np
import onnx

from bsq_runtime.entropy import prior
from bsq_runtime.entropy.passes import passes
from bsq_runtime.networks.sessions import Sessions

UNIT, FINE = 128, 20  # an activation's 1; the bits of a weight's fraction


class IntegerPrior:
    def __init__(self, pack, setting):
        manifest = json.loads((pack.folder / "manifest.json").read_text())
        self.limits, self.groups, self.binary = (
            manifest["prior_limits"],
            pack.manifest.prior.groups,
            pack.stages == 1,
        )
        self.sent, self.weights = pack.manifest.channels[setting], {}
        for name in [
            name for name in pack.manifest.files if name.startswith(("pass", "step", "memory"))
        ]:
            for weight in onnx.load(pack.folder / name).graph.initializer:
                scaled = onnx.numpy_helper.to_array(weight).astype(np.float64) * 2**FINE
                assert np.array_equal(scaled, scaled.round())
                self.weights[weight.name.removeprefix("model.prior.").removesuffix(".fp16")] = (
                    scaled.astype(np.int64)
                )
        level = setting / (len(pack.manifest.channels) - 1)
        if manifest["model"].get("extra"):
            level += 2 * max(0, level - 0.75)
        self.level = round((2 * level - 1) * UNIT)
        self.step = round(1024 * 0.8 * math.exp(-math.log(15) * min(level, 1)))  # in 1/1024
        self.inverse = round(64 * 1024 / self.step)  # in 1/64

    def dense(self, name, x, relu=True):
        limit = self.limits[name] * UNIT
        total = x.clip(0 if relu else -limit, limit) @ self.weights[f"{name}.weight"].T
        return total + self.weights[f"{name}.bias"] * UNIT + 2 ** (FINE - 1) >> FINE

    def features(self, values):
        if self.binary:
            return values * UNIT
        size = np.abs(values)
        return np.hstack(
            [
                values * self.step >> 3,
                32 * size.clip(0, 2) + 8 * size.clip(0, 8) + 4 * size.clip(0, 32),
            ]
        )

    def carry(self, name, x):
        if name not in self.limits:  # format 1 has none, and nor has the last group
            return 0
        return (
            x.clip(0, self.limits[name] * UNIT) * self.weights[f"{name}.weight"] + 2 ** (FINE - 1)
            >> FINE
        )

    def predict(self, group, hidden, base):
        out = self.dense(f"head.{group}", hidden)
        if self.binary:
            return (np.abs(out) // 32).clip(0, 39), out > 0
        mean, spread = np.hsplit(out, 2)
        eighths = mean.clip(-32 * UNIT, 32 * UNIT) * self.inverse + 4608 >> 10
        return (spread * 12 + 30 * UNIT >> 7).clip(0, 71) * 8 + eighths % 8, (
            eighths >> 3
        ) + base + 2048

    def steps(self, values, plan):
        """(table, offset) for each step in coding order. `values` is (tokens, channels)."""
        values = 2 * values - 1 if self.binary else values - 2048
        values = np.pad(values, [(0, 0), (0, sum(self.groups) - self.sent)])
        notes, colours = (
            np.zeros((1, len(self.weights["summary.bias"])), np.int64),
            np.zeros((1, 3), np.int64),
        )
        for index, (tokens, neighbours) in enumerate(plan):
            if not len(tokens):
                continue
            inputs = [
                notes[neighbours].reshape(len(tokens), -1),
                np.full((len(tokens), 1), self.level),
            ]
            base = np.zeros_like(values[tokens])
            if not self.binary:
                base[:, :3] = colours[neighbours].sum(1) + 2 >> 2
                around = (colours[neighbours] - base[:, None, :3]).reshape(-1, 12)
                inputs += [self.features(around), base[:, :3] * self.step >> 6]
            state = self.dense(f"look.{index}", np.hstack(inputs), relu=False)
            state, carried = state + self.dense("think", state), 0
            for group, end in enumerate(np.cumsum(self.groups)):
                channels = slice(end - self.groups[group], end)
                if end <= self.sent:
                    hidden = self.dense(f"hidden.{group}", state + carried)
                    carried = carried + self.carry(f"carry.{group}", hidden)
                    yield self.predict(group, hidden, base[:, channels])
                seen = self.features((values[tokens] - base)[:, channels])
                state = state + self.dense(f"embed.{group}", seen, relu=False)
            notes = np.vstack([notes, self.dense("summary", state)])
            colours = np.vstack([colours, values[tokens, :3]])


def assert_predicts_as_integers_do(pack, tokens):
    flat, setting = (
        tokens.values.reshape(-1, tokens.values.shape[2]).astype(np.int64),
        pack.place(tokens)[1],
    )
    expected = IntegerPrior(pack, setting).steps(flat, passes(*tokens.shape))

    def compare(places, channels, table, offset):
        true_table, true_offset = next(expected)
        assert np.array_equal(table, true_table) and np.array_equal(offset, true_offset)
        return flat[places, channels].astype(np.int16)

    prior.walk(pack, Sessions(), tokens.shape, setting, compare)
    assert next(expected, None) is None
