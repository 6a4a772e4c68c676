from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Image(_message.Message):
    __slots__ = ("file", "pixels")
    FILE_FIELD_NUMBER: _ClassVar[int]
    PIXELS_FIELD_NUMBER: _ClassVar[int]
    file: bytes
    pixels: Pixels
    def __init__(self, file: _Optional[bytes] = ..., pixels: _Optional[_Union[Pixels, _Mapping]] = ...) -> None: ...

class Pixels(_message.Message):
    __slots__ = ("width", "height", "channels", "data", "icc_profile", "png_colour", "exif", "xmp", "iptc", "comment", "text", "dpi")
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    ICC_PROFILE_FIELD_NUMBER: _ClassVar[int]
    PNG_COLOUR_FIELD_NUMBER: _ClassVar[int]
    EXIF_FIELD_NUMBER: _ClassVar[int]
    XMP_FIELD_NUMBER: _ClassVar[int]
    IPTC_FIELD_NUMBER: _ClassVar[int]
    COMMENT_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    DPI_FIELD_NUMBER: _ClassVar[int]
    width: int
    height: int
    channels: int
    data: bytes
    icc_profile: bytes
    png_colour: bytes
    exif: bytes
    xmp: bytes
    iptc: bytes
    comment: bytes
    text: bytes
    dpi: bytes
    def __init__(self, width: _Optional[int] = ..., height: _Optional[int] = ..., channels: _Optional[int] = ..., data: _Optional[bytes] = ..., icc_profile: _Optional[bytes] = ..., png_colour: _Optional[bytes] = ..., exif: _Optional[bytes] = ..., xmp: _Optional[bytes] = ..., iptc: _Optional[bytes] = ..., comment: _Optional[bytes] = ..., text: _Optional[bytes] = ..., dpi: _Optional[bytes] = ...) -> None: ...

class Frames(_message.Message):
    __slots__ = ("count", "width", "height", "channels", "data")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    count: int
    width: int
    height: int
    channels: int
    data: bytes
    def __init__(self, count: _Optional[int] = ..., width: _Optional[int] = ..., height: _Optional[int] = ..., channels: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class Tokens(_message.Message):
    __slots__ = ("rows", "columns", "channels", "data", "width", "height", "tokenizer", "stages", "setting", "frames", "coarser")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    TOKENIZER_FIELD_NUMBER: _ClassVar[int]
    STAGES_FIELD_NUMBER: _ClassVar[int]
    SETTING_FIELD_NUMBER: _ClassVar[int]
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    COARSER_FIELD_NUMBER: _ClassVar[int]
    rows: int
    columns: int
    channels: int
    data: bytes
    width: int
    height: int
    tokenizer: str
    stages: int
    setting: int
    frames: int
    coarser: _containers.RepeatedCompositeFieldContainer[Tokens]
    def __init__(self, rows: _Optional[int] = ..., columns: _Optional[int] = ..., channels: _Optional[int] = ..., data: _Optional[bytes] = ..., width: _Optional[int] = ..., height: _Optional[int] = ..., tokenizer: _Optional[str] = ..., stages: _Optional[int] = ..., setting: _Optional[int] = ..., frames: _Optional[int] = ..., coarser: _Optional[_Iterable[_Union[Tokens, _Mapping]]] = ...) -> None: ...

class TokenizeRequest(_message.Message):
    __slots__ = ("image", "model", "bits_per_token", "frame")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    BITS_PER_TOKEN_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    image: Image
    model: str
    bits_per_token: int
    frame: int
    def __init__(self, image: _Optional[_Union[Image, _Mapping]] = ..., model: _Optional[str] = ..., bits_per_token: _Optional[int] = ..., frame: _Optional[int] = ...) -> None: ...

class TokenizeResponse(_message.Message):
    __slots__ = ("tokens", "notes")
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    tokens: Tokens
    notes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, tokens: _Optional[_Union[Tokens, _Mapping]] = ..., notes: _Optional[_Iterable[str]] = ...) -> None: ...

class DetokenizeRequest(_message.Message):
    __slots__ = ("tokens", "model", "quality", "format")
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    QUALITY_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    tokens: Tokens
    model: str
    quality: int
    format: str
    def __init__(self, tokens: _Optional[_Union[Tokens, _Mapping]] = ..., model: _Optional[str] = ..., quality: _Optional[int] = ..., format: _Optional[str] = ...) -> None: ...

class DetokenizeResponse(_message.Message):
    __slots__ = ("image",)
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    image: Image
    def __init__(self, image: _Optional[_Union[Image, _Mapping]] = ...) -> None: ...

class CompressRequest(_message.Message):
    __slots__ = ("image", "model", "effort", "strip", "frame", "measure", "quality", "bits_per_token", "size", "bpp", "psnr", "lossless")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    EFFORT_FIELD_NUMBER: _ClassVar[int]
    STRIP_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    MEASURE_FIELD_NUMBER: _ClassVar[int]
    QUALITY_FIELD_NUMBER: _ClassVar[int]
    BITS_PER_TOKEN_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    BPP_FIELD_NUMBER: _ClassVar[int]
    PSNR_FIELD_NUMBER: _ClassVar[int]
    LOSSLESS_FIELD_NUMBER: _ClassVar[int]
    image: Image
    model: str
    effort: int
    strip: bool
    frame: int
    measure: bool
    quality: int
    bits_per_token: int
    size: int
    bpp: float
    psnr: float
    lossless: bool
    def __init__(self, image: _Optional[_Union[Image, _Mapping]] = ..., model: _Optional[str] = ..., effort: _Optional[int] = ..., strip: bool = ..., frame: _Optional[int] = ..., measure: bool = ..., quality: _Optional[int] = ..., bits_per_token: _Optional[int] = ..., size: _Optional[int] = ..., bpp: _Optional[float] = ..., psnr: _Optional[float] = ..., lossless: bool = ...) -> None: ...

class CompressResponse(_message.Message):
    __slots__ = ("data", "notes", "psnr")
    DATA_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    PSNR_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    notes: _containers.RepeatedScalarFieldContainer[str]
    psnr: float
    def __init__(self, data: _Optional[bytes] = ..., notes: _Optional[_Iterable[str]] = ..., psnr: _Optional[float] = ...) -> None: ...

class DecompressRequest(_message.Message):
    __slots__ = ("data", "model", "quality", "format", "box", "max_side")
    DATA_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    QUALITY_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    BOX_FIELD_NUMBER: _ClassVar[int]
    MAX_SIDE_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    model: str
    quality: int
    format: str
    box: _containers.RepeatedScalarFieldContainer[int]
    max_side: int
    def __init__(self, data: _Optional[bytes] = ..., model: _Optional[str] = ..., quality: _Optional[int] = ..., format: _Optional[str] = ..., box: _Optional[_Iterable[int]] = ..., max_side: _Optional[int] = ...) -> None: ...

class DecompressResponse(_message.Message):
    __slots__ = ("image", "notes")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    image: Image
    notes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, image: _Optional[_Union[Image, _Mapping]] = ..., notes: _Optional[_Iterable[str]] = ...) -> None: ...

class CompressTokensRequest(_message.Message):
    __slots__ = ("tokens", "model")
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    tokens: Tokens
    model: str
    def __init__(self, tokens: _Optional[_Union[Tokens, _Mapping]] = ..., model: _Optional[str] = ...) -> None: ...

class CompressTokensResponse(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class DecompressTokensRequest(_message.Message):
    __slots__ = ("data", "model")
    DATA_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    model: str
    def __init__(self, data: _Optional[bytes] = ..., model: _Optional[str] = ...) -> None: ...

class DecompressTokensResponse(_message.Message):
    __slots__ = ("tokens",)
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    tokens: Tokens
    def __init__(self, tokens: _Optional[_Union[Tokens, _Mapping]] = ...) -> None: ...

class TokenizeFramesRequest(_message.Message):
    __slots__ = ("frames", "model", "bits_per_token")
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    BITS_PER_TOKEN_FIELD_NUMBER: _ClassVar[int]
    frames: Frames
    model: str
    bits_per_token: int
    def __init__(self, frames: _Optional[_Union[Frames, _Mapping]] = ..., model: _Optional[str] = ..., bits_per_token: _Optional[int] = ...) -> None: ...

class TokenizeFramesResponse(_message.Message):
    __slots__ = ("tokens",)
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    tokens: Tokens
    def __init__(self, tokens: _Optional[_Union[Tokens, _Mapping]] = ...) -> None: ...

class DetokenizeFramesRequest(_message.Message):
    __slots__ = ("tokens", "model")
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    tokens: Tokens
    model: str
    def __init__(self, tokens: _Optional[_Union[Tokens, _Mapping]] = ..., model: _Optional[str] = ...) -> None: ...

class DetokenizeFramesResponse(_message.Message):
    __slots__ = ("frames",)
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    frames: Frames
    def __init__(self, frames: _Optional[_Union[Frames, _Mapping]] = ...) -> None: ...

class CompressFramesRequest(_message.Message):
    __slots__ = ("frames", "model", "quality", "fine_quality")
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    QUALITY_FIELD_NUMBER: _ClassVar[int]
    FINE_QUALITY_FIELD_NUMBER: _ClassVar[int]
    frames: Frames
    model: str
    quality: int
    fine_quality: float
    def __init__(self, frames: _Optional[_Union[Frames, _Mapping]] = ..., model: _Optional[str] = ..., quality: _Optional[int] = ..., fine_quality: _Optional[float] = ...) -> None: ...

class CompressFramesResponse(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class DecompressFramesRequest(_message.Message):
    __slots__ = ("data", "model")
    DATA_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    model: str
    def __init__(self, data: _Optional[bytes] = ..., model: _Optional[str] = ...) -> None: ...

class DecompressFramesResponse(_message.Message):
    __slots__ = ("frames",)
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    frames: Frames
    def __init__(self, frames: _Optional[_Union[Frames, _Mapping]] = ...) -> None: ...

class InfoRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class InfoResponse(_message.Message):
    __slots__ = ("version", "device", "packs", "max_pixels", "max_file_bytes")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    PACKS_FIELD_NUMBER: _ClassVar[int]
    MAX_PIXELS_FIELD_NUMBER: _ClassVar[int]
    MAX_FILE_BYTES_FIELD_NUMBER: _ClassVar[int]
    version: str
    device: str
    packs: _containers.RepeatedCompositeFieldContainer[Pack]
    max_pixels: int
    max_file_bytes: int
    def __init__(self, version: _Optional[str] = ..., device: _Optional[str] = ..., packs: _Optional[_Iterable[_Union[Pack, _Mapping]]] = ..., max_pixels: _Optional[int] = ..., max_file_bytes: _Optional[int] = ...) -> None: ...

class Pack(_message.Message):
    __slots__ = ("name", "id", "tokenizer", "stride", "bits_per_token", "kind", "prior", "frames")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    TOKENIZER_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    BITS_PER_TOKEN_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    PRIOR_FIELD_NUMBER: _ClassVar[int]
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    name: str
    id: str
    tokenizer: str
    stride: int
    bits_per_token: _containers.RepeatedScalarFieldContainer[int]
    kind: str
    prior: str
    frames: int
    def __init__(self, name: _Optional[str] = ..., id: _Optional[str] = ..., tokenizer: _Optional[str] = ..., stride: _Optional[int] = ..., bits_per_token: _Optional[_Iterable[int]] = ..., kind: _Optional[str] = ..., prior: _Optional[str] = ..., frames: _Optional[int] = ...) -> None: ...

class Call(_message.Message):
    __slots__ = ("tokenize", "detokenize", "compress", "decompress", "compress_tokens", "decompress_tokens", "tokenize_frames", "detokenize_frames", "compress_frames", "decompress_frames")
    TOKENIZE_FIELD_NUMBER: _ClassVar[int]
    DETOKENIZE_FIELD_NUMBER: _ClassVar[int]
    COMPRESS_FIELD_NUMBER: _ClassVar[int]
    DECOMPRESS_FIELD_NUMBER: _ClassVar[int]
    COMPRESS_TOKENS_FIELD_NUMBER: _ClassVar[int]
    DECOMPRESS_TOKENS_FIELD_NUMBER: _ClassVar[int]
    TOKENIZE_FRAMES_FIELD_NUMBER: _ClassVar[int]
    DETOKENIZE_FRAMES_FIELD_NUMBER: _ClassVar[int]
    COMPRESS_FRAMES_FIELD_NUMBER: _ClassVar[int]
    DECOMPRESS_FRAMES_FIELD_NUMBER: _ClassVar[int]
    tokenize: TokenizeRequest
    detokenize: DetokenizeRequest
    compress: CompressRequest
    decompress: DecompressRequest
    compress_tokens: CompressTokensRequest
    decompress_tokens: DecompressTokensRequest
    tokenize_frames: TokenizeFramesRequest
    detokenize_frames: DetokenizeFramesRequest
    compress_frames: CompressFramesRequest
    decompress_frames: DecompressFramesRequest
    def __init__(self, tokenize: _Optional[_Union[TokenizeRequest, _Mapping]] = ..., detokenize: _Optional[_Union[DetokenizeRequest, _Mapping]] = ..., compress: _Optional[_Union[CompressRequest, _Mapping]] = ..., decompress: _Optional[_Union[DecompressRequest, _Mapping]] = ..., compress_tokens: _Optional[_Union[CompressTokensRequest, _Mapping]] = ..., decompress_tokens: _Optional[_Union[DecompressTokensRequest, _Mapping]] = ..., tokenize_frames: _Optional[_Union[TokenizeFramesRequest, _Mapping]] = ..., detokenize_frames: _Optional[_Union[DetokenizeFramesRequest, _Mapping]] = ..., compress_frames: _Optional[_Union[CompressFramesRequest, _Mapping]] = ..., decompress_frames: _Optional[_Union[DecompressFramesRequest, _Mapping]] = ...) -> None: ...

class Answer(_message.Message):
    __slots__ = ("tokenize", "detokenize", "compress", "decompress", "compress_tokens", "decompress_tokens", "tokenize_frames", "detokenize_frames", "compress_frames", "decompress_frames")
    TOKENIZE_FIELD_NUMBER: _ClassVar[int]
    DETOKENIZE_FIELD_NUMBER: _ClassVar[int]
    COMPRESS_FIELD_NUMBER: _ClassVar[int]
    DECOMPRESS_FIELD_NUMBER: _ClassVar[int]
    COMPRESS_TOKENS_FIELD_NUMBER: _ClassVar[int]
    DECOMPRESS_TOKENS_FIELD_NUMBER: _ClassVar[int]
    TOKENIZE_FRAMES_FIELD_NUMBER: _ClassVar[int]
    DETOKENIZE_FRAMES_FIELD_NUMBER: _ClassVar[int]
    COMPRESS_FRAMES_FIELD_NUMBER: _ClassVar[int]
    DECOMPRESS_FRAMES_FIELD_NUMBER: _ClassVar[int]
    tokenize: TokenizeResponse
    detokenize: DetokenizeResponse
    compress: CompressResponse
    decompress: DecompressResponse
    compress_tokens: CompressTokensResponse
    decompress_tokens: DecompressTokensResponse
    tokenize_frames: TokenizeFramesResponse
    detokenize_frames: DetokenizeFramesResponse
    compress_frames: CompressFramesResponse
    decompress_frames: DecompressFramesResponse
    def __init__(self, tokenize: _Optional[_Union[TokenizeResponse, _Mapping]] = ..., detokenize: _Optional[_Union[DetokenizeResponse, _Mapping]] = ..., compress: _Optional[_Union[CompressResponse, _Mapping]] = ..., decompress: _Optional[_Union[DecompressResponse, _Mapping]] = ..., compress_tokens: _Optional[_Union[CompressTokensResponse, _Mapping]] = ..., decompress_tokens: _Optional[_Union[DecompressTokensResponse, _Mapping]] = ..., tokenize_frames: _Optional[_Union[TokenizeFramesResponse, _Mapping]] = ..., detokenize_frames: _Optional[_Union[DetokenizeFramesResponse, _Mapping]] = ..., compress_frames: _Optional[_Union[CompressFramesResponse, _Mapping]] = ..., decompress_frames: _Optional[_Union[DecompressFramesResponse, _Mapping]] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("code", "kind", "message")
    CODE_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: int
    kind: str
    message: str
    def __init__(self, code: _Optional[int] = ..., kind: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class BatchRequest(_message.Message):
    __slots__ = ("call",)
    CALL_FIELD_NUMBER: _ClassVar[int]
    call: Call
    def __init__(self, call: _Optional[_Union[Call, _Mapping]] = ...) -> None: ...

class BatchResponse(_message.Message):
    __slots__ = ("answer", "failure")
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    answer: Answer
    failure: Failure
    def __init__(self, answer: _Optional[_Union[Answer, _Mapping]] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ...) -> None: ...

class TransferRequest(_message.Message):
    __slots__ = ("chunk",)
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    def __init__(self, chunk: _Optional[bytes] = ...) -> None: ...

class TransferResponse(_message.Message):
    __slots__ = ("progress", "chunk")
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    progress: Progress
    chunk: bytes
    def __init__(self, progress: _Optional[_Union[Progress, _Mapping]] = ..., chunk: _Optional[bytes] = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("done", "total")
    DONE_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    done: int
    total: int
    def __init__(self, done: _Optional[int] = ..., total: _Optional[int] = ...) -> None: ...
