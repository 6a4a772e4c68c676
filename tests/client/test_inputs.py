"""The SDK works on the picture that it was handed, and leaves the caller's objects alone."""

import asyncio
import io
import tempfile

import numpy as np
import pytest
from PIL import Image, ImageSequence

import bsq
from builders import signalled
from support import file_of, photo

FRAMES = [np.roll(photo(64, 48), 9 * index, 1) for index in range(9)]


def animation(format):
    rest = [Image.fromarray(frame) for frame in FRAMES[1:]]
    return file_of(FRAMES[0], format, save_all=True, append_images=rest, lossless=True)


def one_array():
    buffer = np.empty_like(FRAMES[0])
    for frame in FRAMES:
        buffer[:] = frame
        yield buffer


def one_image():
    image = Image.new("RGB", (64, 48))
    for frame in FRAMES:
        image.paste(Image.fromarray(frame))
        yield image


def one_bytearray():
    buffer = bytearray()
    for frame in FRAMES:
        buffer[:] = file_of(frame)
        yield buffer


def files_that_close():
    for frame in FRAMES:
        with tempfile.TemporaryFile() as file:
            file.write(file_of(frame))
            yield file


def images_that_close():
    for file in files_that_close():
        with Image.open(file) as image:
            yield image


def sequence(format):
    return lambda: ImageSequence.Iterator(Image.open(io.BytesIO(animation(format))))


MAKERS = [one_array, one_image, one_bytearray, files_that_close, images_that_close]
MAKERS += map(sequence, ("PNG", "WebP", "TIFF"))


@pytest.mark.parametrize("make", MAKERS)
def test_map_takes_each_item_as_it_was_given(client, make):
    expected = [client.tokenize(frame) for frame in FRAMES]
    assert list(client.map(client.tokenize, make(), window=4)) == expected

    async def main():
        twin = bsq.AsyncClient(client.settings.servers, device="cpu")
        return [tokens async for tokens in twin.map(twin.tokenize, make(), window=4)]

    assert asyncio.run(main()) == expected


def test_an_unreadable_item_fails_in_its_turn(embedded):
    (closed := io.BytesIO()).close()
    results = list(embedded.map(embedded.tokenize, [photo(), closed, photo()], return_errors=True))
    assert [type(result) for result in results] == [bsq.Tokens, bsq.FileError, bsq.Tokens]


@pytest.mark.parametrize("format", ["GIF", "PNG", "WebP", "TIFF"])
def test_an_open_animation_gives_its_frame_and_stays_there(client, format):
    image = Image.open(io.BytesIO(data := animation(format)))
    for here in (0, 3, 0):
        image.seek(here)
        assert client.tokenize(image) == client.tokenize(data, frame=here)
        assert client.tokenize(image, frame=5) == client.tokenize(data, frame=5)
        assert image.tell() == here and client.tokenize(image.copy()) == client.tokenize(image)


@pytest.mark.parametrize("kind", [tempfile.NamedTemporaryFile, tempfile.SpooledTemporaryFile])
def test_temporary_files(client, kind):
    with kind() as image, kind() as small:
        image.write(file_of(photo()))
        image.seek(0)
        small.write(data := client.compress(image))
        assert data == client.compress(photo()) and client.decompress(small) == client.decompress(
            data
        )


def test_an_unloaded_image_is_read_as_its_file_unless_the_caller_changed_it(client):
    wide = signalled("AVIF", photo(64, 48) / 255, 12, 13, 8)
    assert client.compress(Image.open(io.BytesIO(wide))) == client.compress(wide)
    (exif := Image.Exif())[271] = "maker"
    private = Image.open(io.BytesIO(file_of(photo(), "JPEG", exif=exif)))
    del private.info["exif"]
    assert client.decompress(client.compress(private)).info == {}
    draft = Image.open(io.BytesIO(file_of(photo(), "JPEG")))
    draft.draft("RGB", (40, 30))
    assert client.tokenize(draft).size == (40, 30)
