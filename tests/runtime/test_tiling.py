import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bsq_runtime.networks.sessions import Sessions
from bsq_runtime.networks.tiling import cut, windows
from bsq_runtime.packs.catalog import Catalog
from support import photo


@given(st.integers(1, 30), st.integers(1, 30), st.integers(2, 9), st.integers(1, 7))
def test_windows_cover_the_grid_once_and_hold_their_halo(rows, columns, side, halo):
    grid, covered = (rows, columns), np.zeros((rows, columns))
    values = np.arange(rows * columns).reshape(rows, columns, 1)
    for area, window, given_values in windows(
        ((t, values[t.slices()]) for t in cut(grid, side)), grid, halo, 1
    ):
        covered[area.slices()] += 1
        assert window == area.grown(halo, grid)
        assert np.array_equal(given_values, values[window.slices()])
    assert (covered == 1).all()


@pytest.mark.parametrize("name", ["codec", "tokens"])
def test_tiles_give_what_one_whole_run_gives(embedded, name):
    pack, pixels, sessions = Catalog().named(name), photo(1104, 1072), Sessions()
    tokens = embedded.tokenize(pixels, 36 if name == "tokens" else None, model=name)
    known = {"pixels": pixels[None], "setting": np.array([pack.place(tokens)[1]])}
    for graph in ("encoder.onnx", "quantizer.onnx"):  # at full width, so narrow ones must agree
        known |= sessions.run(pack, graph, known)
    sent = known["values"][0, ..., : tokens.values.shape[-1]]
    assert (sent != tokens.values).mean() < 1e-5
    sent[:] = tokens.values
    whole = sessions.run(pack, "decoder.onnx", known)["pixels"][0]
    assert np.abs(whole.astype(int) - embedded.detokenize(tokens)).max() <= 1
