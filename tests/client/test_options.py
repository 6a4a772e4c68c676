"""An option that is declared reaches every interface."""

import importlib.util
import inspect
import io

import numpy as np
import pytest
from PIL import Image

import bsq.pillow
from bsq.cli.arguments import build_parser
from bsq_proto.v1 import messages
from bsq_runtime.jobs import SOURCES, Job
from bsq_runtime.options import declared
from support import ROOT, photo

VALUES = {
    "model": "name",
    "format": "JPEG",
    "box": (0, 1, 2, 3),
    "bpp": 0.5,
    "psnr": 30.5,
    "frame": 0,
}
OFFERED = [(operation, name) for operation in messages.OPERATIONS for name in declared(operation)]


def value_of(operation, name):
    return VALUES.get(name, 7 if declared(operation)[name].type.from_text else True)


@pytest.mark.parametrize(("operation", "name"), OFFERED)
def test_it_is_in_the_signatures_and_crosses_the_wire(operation, name):
    for kind in (bsq.Client, bsq.AsyncClient):
        method = getattr(kind, operation.replace("frames", "video"))
        assert name in inspect.signature(method).parameters or name == "fine_quality"
    given = {name: value_of(operation, name)}
    given |= {"format": "JPEG"} if name == "quality" and operation.startswith("de") else {}
    sources = {bsq.Tokens: bsq.Tokens.from_ids([[1]]), np.ndarray: photo(2, 2)[None]}
    source = sources.get(SOURCES.get(operation), b"x")
    request = messages.message_type(operation, "Request").FromString(
        messages.job_to_request(Job(operation, source, **given))
    )
    assert messages.request_to_order(operation, request).job().options.given() == given


@pytest.mark.parametrize(
    "command",
    ["compress", "tokenize", "decompress", "detokenize", "dataset compress", "dataset tokenize"],
)
def test_it_has_its_flag(command):
    for name, option in declared(command.split()[-1]).items():
        for flag in option.flags:
            words = [*command.split(), "in", "-o", "out", flag] + ["7"] * bool(
                option.type.from_text
            )
            assert getattr(build_parser().parse_args(words), name) in (7, "7", [7], True)


@pytest.mark.parametrize("given", [{"lossless": True}, {"bpp": 0.5}, {"model": "tokens"}])
def test_the_pillow_plugin_passes_it_on(embedded, given):
    Image.fromarray(photo()).save(file := io.BytesIO(), "BSQ", **given)
    assert file.getvalue() == embedded.compress(photo(), **given) != embedded.compress(photo())


def test_the_protocol_is_written_from_the_declarations():
    spec = importlib.util.spec_from_file_location("writer", ROOT / "proto/write_options.py")
    spec.loader.exec_module(writer := importlib.util.module_from_spec(spec))
    text = writer.PROTO.read_text()
    assert writer.with_options(text.replace("bool strip", "bool other")) == text
