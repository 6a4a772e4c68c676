"""Jobs and results to protobuf messages, and back."""

from dataclasses import asdict
from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message
from PIL import Image

from bsq_proto.v1 import bsq_pb2 as pb
from bsq_runtime import metadata
from bsq_runtime.errors import InvalidArgument
from bsq_runtime.jobs import Info, Job, PackInfo, Result
from bsq_runtime.limits import check_size
from bsq_runtime.picture import MODES, Picture
from bsq_runtime.tokens import Tokens

M = TypeVar("M", bound=Message)
SERVICE = pb.DESCRIPTOR.services_by_name["BsqService"]
OPERATIONS = tuple(field.name for field in pb.Call.DESCRIPTOR.fields)
CHUNK_BYTES, MAX_MESSAGE_BYTES = 2**20, 2**26
_PAYLOADS = ("image", "tokens", "data")  # each request and response has one; the rest are options


def method_name(operation: str) -> str:
    return operation.title().replace("_", "")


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


def job_to_call(job: Job) -> pb.Call:
    """An image must be a file's bytes or a `Picture` by now."""
    call = pb.Call()
    request = getattr(call, job.operation)
    _put_payload(request, job.source)
    for name in request.DESCRIPTOR.fields_by_name:
        if name not in _PAYLOADS and (value := getattr(job, name)) is not None:
            setattr(request, name, value)
    return call


def call_to_job(call: pb.Call) -> Job:
    operation, request = unwrap(call)
    options = {
        field.name: value for field, value in request.ListFields() if field.name not in _PAYLOADS
    }
    return Job(operation, _take_payload(request), **options)


def result_to_answer(operation: str, result: Result) -> pb.Answer:
    answer, value = pb.Answer(), result.value
    response = getattr(answer, operation)
    is_image = isinstance(value, Image.Image)
    _put_payload(response, Picture(value, value.mode, parts=value.info) if is_image else value)
    if result.notes:
        response.notes.extend(result.notes)
    return answer


def response_to_result(response: Any) -> Result:
    return Result(_take_payload(response), list(getattr(response, "notes", ())))


def info_to_response(info: Info) -> pb.InfoResponse:
    return pb.InfoResponse(**asdict(info))


def response_to_info(response: pb.InfoResponse) -> Info:
    packs = tuple(
        PackInfo(p.name, p.id, p.tokenizer, p.stride, tuple(p.bits_per_token))
        for p in response.packs
    )
    return Info(
        response.version, response.device, packs, response.max_pixels, response.max_file_bytes
    )


def _put_payload(message: Any, value: bytes | Picture | Tokens) -> None:
    if isinstance(value, Tokens):
        tokens = message.tokens
        tokens.rows, tokens.columns, tokens.channels = value.values.shape
        tokens.width, tokens.height = value.size or (0, 0)
        tokens.tokenizer, tokens.stages, tokens.setting = (
            value.tokenizer or "",
            value.stages,
            value.setting,
        )
        tokens.data = value.packed()
    elif isinstance(value, Picture):
        pixels = message.image.pixels
        pixels.width, pixels.height = value.size
        pixels.channels = len(value.mode)
        pixels.data = b"".join(value.region(box).tobytes() for box in value.strips())
        for name, part in value.parts.items():
            setattr(pixels, name, part)
    elif hasattr(message, "image"):
        message.image.file = value
    else:
        message.data = value


def _take_payload(message: Any) -> bytes | Image.Image | Tokens:
    if hasattr(message, "tokens"):
        tokens = message.tokens
        return Tokens.from_packed(
            tokens.data,
            (tokens.rows, tokens.columns, tokens.channels),
            size=(tokens.width, tokens.height) if tokens.width or tokens.height else None,
            tokenizer=tokens.tokenizer or None,
            stages=tokens.stages or 1,
            setting=tokens.setting,
        )
    if not hasattr(message, "image"):
        return message.data
    return (
        _to_image(message.image.pixels) if message.image.HasField("pixels") else message.image.file
    )


def _to_image(pixels: pb.Pixels) -> Image.Image:
    width, height, channels, data = pixels.width, pixels.height, pixels.channels, pixels.data
    check_size(width, height)
    if not 1 <= channels <= len(MODES) or len(data) != width * height * channels:
        raise InvalidArgument(
            f"{len(data)} bytes do not make {width}x{height} pixels of {channels} channels (1 to 4)"
        )
    image = Image.frombytes(MODES[channels - 1], (width, height), data)
    image.info = {name: part for name in metadata.NAMES if (part := getattr(pixels, name))}
    return image
