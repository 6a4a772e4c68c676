"""The server as a caller without the SDK sees it."""

import base64
import json
import queue
import shutil
import subprocess

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from bsq_proto.v1 import bsq_pb2 as pb
from bsq_runtime.packs.catalog import SHIPPED
from support import command, eventually, file_of, photo

PATH = "/bsq_proto.v1.BsqService/"


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.address) as opened:
        yield opened


def tokenize(file):
    return pb.BatchRequest(
        call=pb.Call(tokenize=pb.TokenizeRequest(image=pb.Image(file=file)))
    ).SerializeToString()


def test_it_says_its_device_and_is_healthy(server, channel):
    assert "device cpu" in server.log and server.metric('bsq_server_info{device="cpu"') == 1
    assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
    assert "bsq_proto.v1.BsqService" in ProtoReflectionDescriptorDatabase(channel).get_services()
    assert command("bsq-health", server.address).returncode == 0


def test_metrics_count_the_work(server, remote):
    names = [
        'bsq_pixels_total{operation="compress"',
        "bsq_call_seconds_count",
        "bsq_queue_seconds_count",
        "bsq_bytes_total",
    ]
    before = [server.metric(name) for name in names]
    remote.compress(photo())
    eventually(lambda: server.metric(names[0]) - before[0] == 160 * 120)
    assert all(server.metric(name) > old for name, old in zip(names, before, strict=True))


def test_a_batch_is_ordered_and_a_bad_item_fails_alone(channel, embedded):
    files = [file_of(photo(600 - 25 * i, 64)) for i in range(20)]
    requests = [*map(tokenize, files[:7]), tokenize(b"bad"), b"\xff", *map(tokenize, files[7:])]
    responses = list(
        channel.stream_stream(PATH + "Batch", None, pb.BatchResponse.FromString)(iter(requests), 60)
    )
    assert [responses.pop(7).failure.kind for _ in range(2)] == ["BadImage", "InvalidArgument"]
    assert [r.answer.tokenize.tokens.data for r in responses] == [
        embedded.tokenize(file).packed() for file in files
    ]


def test_a_batch_answers_before_its_next_request(channel):
    requests = queue.Queue()
    responses = channel.stream_stream(PATH + "Batch", None, pb.BatchResponse.FromString)(
        iter(requests.get, None), 60
    )
    for width in (8, 16):
        requests.put(tokenize(file_of(photo(width, 8))))
        assert next(responses).answer.tokenize.tokens.width == width
    requests.put(None)
    assert list(responses) == []


@pytest.mark.parametrize(
    ("request_bytes", "code"),
    [
        (b"\xff\xff", "INVALID_ARGUMENT"),
        (b"", "INVALID_ARGUMENT"),
        (
            pb.CompressRequest(
                image=pb.Image(pixels=pb.Pixels(width=9, height=9, channels=3, data=b"x"))
            ),
            "INVALID_ARGUMENT",
        ),
        (
            pb.CompressRequest(image=pb.Image(pixels=pb.Pixels(width=2**31, height=9))),
            "OUT_OF_RANGE",
        ),
        (
            pb.CompressRequest(image=pb.Image(file=file_of(photo())), model=str(SHIPPED / "codec")),
            "NOT_FOUND",
        ),
    ],
    ids=["malformed", "empty", "short pixels", "huge", "a path for a model"],
)
def test_bad_requests_get_a_clear_status(channel, request_bytes, code):
    with pytest.raises(grpc.RpcError) as caught:
        channel.unary_unary(PATH + "Compress")(
            request_bytes if isinstance(request_bytes, bytes) else request_bytes.SerializeToString()
        )
    assert caught.value.code().name == code and "bsq-error" in dict(
        caught.value.trailing_metadata()
    )


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="needs grpcurl")
def test_grpcurl_alone(server, embedded):
    file = file_of(photo())

    def call(method):
        line = ["grpcurl", "-plaintext", "-d", "@", server.address, PATH[1:] + method]
        return json.loads(
            subprocess.check_output(
                line,
                input=json.dumps({"image": {"file": base64.b64encode(file).decode()}}).encode(),
            )
        )

    assert base64.b64decode(call("Compress")["data"]) == embedded.compress(file)
    assert base64.b64decode(call("Tokenize")["tokens"]["data"]) == embedded.tokenize(file).packed()
