"""Jobs and results to protobuf messages, and back."""

from dataclasses import asdict
from typing import Any, NamedTuple, TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message

from bsq_proto.v1 import bsq_pb2 as pb
from bsq_proto.v1 import payloads
from bsq_runtime.errors import InvalidArgument
from bsq_runtime.formats.contents import leb128
from bsq_runtime.jobs import Info, Job, Result
from bsq_runtime.options import Operation, Options
from bsq_runtime.packs.pack import PackInfo

M = TypeVar("M", bound=Message)
SERVICE = pb.DESCRIPTOR.services_by_name["BsqService"]
OPERATIONS: tuple[Any, ...] = tuple(field.name for field in pb.Call.DESCRIPTOR.fields)
CHUNK_BYTES, MAX_MESSAGE_BYTES = 2**20, 2**26


class Order(NamedTuple):
    """A parsed request as plain data, which goes to another process as it is."""

    operation: Operation
    payload: payloads.Raw
    options: Options

    def job(self) -> Job:
        return Job(self.operation, payloads.build(self.payload), **self.options.given())


def method_name(operation: str) -> str:
    return operation.title().replace("_", "")


def message_type(operation: str, role: str) -> Any:
    """`role` is "Request" or "Response"."""
    return getattr(pb, method_name(operation) + role)


def parse(kind: type[M], data: Any) -> M:
    try:
        return kind.FromString(data)
    except DecodeError as error:
        raise InvalidArgument(f"not a valid {kind.__name__} message") from error


def unwrap(envelope: pb.Call | pb.Answer) -> tuple[Any, Any]:
    """The operation's name, and its request or response."""
    if (operation := envelope.WhichOneof("operation")) is None:
        raise InvalidArgument("the call names no operation")
    return operation, getattr(envelope, operation)


def wrap(envelope: type[Message], name: str, message: bytes) -> bytes:
    """A serialized envelope around a serialized message, which so need not be parsed again."""
    return lead(envelope, name, len(message)) + message


def lead(kind: type[Message], name: str, length: int) -> bytes:
    """What goes before a field of that length."""
    return bytes([kind.DESCRIPTOR.fields_by_name[name].number << 3 | 2]) + leb128(length)


def _with_payload(message: Any, value: Any) -> bytes:
    """Frames are copied once, where protobuf would take four copies of hundreds of megabytes."""
    if not isinstance(value, np.ndarray):
        payloads.put(message, value)
        return message.SerializeToString()
    count, height, width, channels = value.shape
    start = pb.Frames(
        count=count, width=width, height=height, channels=channels
    ).SerializeToString()
    start += lead(pb.Frames, "data", value.size)
    start = lead(type(message), "frames", len(start) + value.size) + start
    return b"".join([start, np.ascontiguousarray(value).data, message.SerializeToString()])


def job_to_request(job: Job) -> bytes:
    """An image must be a file's bytes or a `Picture` by now."""
    request = message_type(job.operation, "Request")(**job.options.given())
    return _with_payload(request, job.source)


def request_to_order(operation: Operation, request: Any) -> Order:
    given = {field.name: value for field, value in request.ListFields() if field.number > 1}
    return Order(operation, payloads.take(request), Options.of(operation, given))


def result_to_response(operation: str, result: Result) -> bytes:
    facts = {"notes": result.notes or None, "psnr": result.psnr}
    response = message_type(operation, "Response")(
        **{k: v for k, v in facts.items() if v is not None}
    )
    return _with_payload(response, result.value)


def response_to_result(response: Any) -> Result:
    facts = {field.name: value for field, value in response.ListFields() if field.number > 1}
    value = payloads.build(payloads.take(response))
    return Result(value, list(facts.get("notes", ())), facts.get("psnr"))


def info_to_response(info: Info) -> bytes:
    return pb.InfoResponse(**asdict(info)).SerializeToString()


def response_to_info(response: pb.InfoResponse) -> Info:
    packs = tuple(
        PackInfo(
            p.name, p.id, p.tokenizer, p.stride, tuple(p.bits_per_token), p.kind, p.prior, p.frames
        )
        for p in response.packs
    )
    return Info(
        response.version, response.device, packs, response.max_pixels, response.max_file_bytes
    )
