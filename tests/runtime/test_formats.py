"""Format 2: typed chunks, parts, frames and scales."""

import io
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import bsq
from bsq_proto.v1 import bsq_pb2, payloads
from bsq_runtime.formats import container, version2
from bsq_runtime.formats.contents import ChunkType, Contents, Header, Layout, deflate, sized
from bsq_runtime.formats.version2 import OPTIONAL, PART, RawChunk
from support import file_of, photo


def test_format_1_is_written_where_it_loses_nothing(embedded):
    (exif := Image.Exif()).update({282: 72, 283: 72})
    assert embedded.compress(file_of(photo(), "JPEG", exif=exif), model="c4be8645")[3] == 1
    assert embedded.compress(file_of(photo(), dpi=(300, 300)), model="c4be8645")[3] == 2


def test_a_picture_of_one_tile_spends_under_30_bytes_on_framing(embedded):
    file = container.read(embedded.compress(photo(1024, 1024), 100))
    assert len(version2.write(file)) - file.token_bytes() < 30


@pytest.mark.parametrize(
    ("unknown", "named"),
    [
        (RawChunk(PART, 0, sized(b"sound") + deflate(b"x")), "part named 'sound'"),
        (RawChunk(40, 0, b"x"), "type 40"),
    ],
)
def test_an_unknown_chunk_is_skipped_if_optional_and_else_refused_by_name(client, unknown, named):
    file = container.read(data := client.compress(photo()))
    tile = RawChunk(ChunkType.LEARNED, 0, file.chunks[ChunkType.LEARNED, 0])
    optional = version2.frame(file.header, [unknown._replace(type=unknown.type | OPTIONAL), tile])
    assert client.decompress(optional) == client.decompress(data)
    with pytest.raises(bsq.DamagedFile, match=f"{named}.*newer bsq"):
        client.decompress(version2.frame(file.header, [unknown, tile]))


def test_tiles_go_by_their_index_and_none_may_be_missing(embedded):
    file = container.read(data := embedded.compress(photo(2100, 20)))
    tiles = [RawChunk(*key, tile) for key, tile in file.chunks.items()]
    assert embedded.decompress(version2.frame(file.header, tiles[::-1])) == embedded.decompress(
        data
    )
    for wrong in (tiles[:2], tiles + tiles[:1], [*tiles[:2], tiles[2]._replace(number=3)]):
        with pytest.raises(bsq.DamagedFile):
            embedded.decompress(version2.frame(file.header, wrong))


@given(
    st.lists(st.binary(max_size=200), min_size=1, max_size=5),
    st.dictionaries(st.sampled_from(["dpi", "exif"]), st.binary()),
)
def test_scales_are_held(scales, parts):
    header = Header(2, "0123abcd", 0, (9, 9), "RGB", Layout.SCALES)
    contents = Contents(
        header, {(ChunkType.SCALE, index): data for index, data in enumerate(scales)}, parts
    )
    assert container.read(container.write(contents)) == contents


def test_frames_go_through_every_form(client):
    one, two = (client.tokenize(image) for image in (photo(1040, 16), 255 - photo(1040, 16)))
    clip = replace(one, values=np.stack([one.values, two.values]))
    assert clip.ids.shape == (2, 2, 130) and np.array_equal(clip.ids[1], two.ids)
    data = client.compress_tokens(clip)
    assert client.decompress_tokens(data) == clip
    assert bsq.Tokens.from_bytes(clip.to_bytes()) == clip and client.verify(data) is None
    with pytest.raises(bsq.InvalidArgument, match="tokens of frames"):
        client.decompress(data)


def test_scales_go_through_a_token_file_and_the_wire():
    rng = np.random.default_rng(0)
    ids = [rng.integers(2**64, size=(side, side), dtype=np.uint64) for side in (1, 2, 4)]
    tokens = bsq.Tokens.from_scales([bsq.Tokens.from_ids(grid, 64) for grid in ids])
    assert np.array_equal(np.load(io.BytesIO(tokens.to_bytes()))["ids1"], ids[1])
    assert bsq.Tokens.from_bytes(tokens.to_bytes()) == tokens != tokens.first(2)
    payloads.put(message := bsq_pb2.DetokenizeRequest(), tokens)
    assert payloads.build(payloads.take(message)) == tokens


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
def test_lossless_tiles_are_exact(client, mode):
    image = Image.fromarray(np.dstack([photo(1030, 20), photo(1030, 20)[..., 0] & 128])).convert(
        mode
    )
    data = client.compress(image, lossless=True)
    assert client.decompress(data) == image
    assert client.decompress(data, box=(1020, 3, 1029, 9)) == image.crop((1020, 3, 1029, 9))
