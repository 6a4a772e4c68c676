import shutil
import subprocess

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from bsq_proto.v1 import bsq_pb2, status
from bsq_runtime import errors
from support import ROOT

needs_buf = pytest.mark.skipif(not shutil.which("buf"), reason="needs buf")


@pytest.mark.parametrize(
    "kind", [errors.BadImage, errors.TooLarge, errors.Busy, errors.Cancelled, errors.ServiceError]
)
def test_an_error_keeps_its_class_and_becomes_one_short_line(kind):
    code, name, message = status.to_status(kind("a\nb" * 9000))
    assert status.from_status(code, name) is kind and len(message) <= 1000 and "\n" not in message


@needs_buf
def test_buf_lint():
    assert subprocess.run(["buf", "lint"], cwd=ROOT / "proto").returncode == 0


@needs_buf
def test_the_generated_code_is_up_to_date():
    line = ["buf", "build", "--as-file-descriptor-set", "--exclude-source-info", "-o", "-"]
    (source,) = FileDescriptorSet.FromString(subprocess.check_output(line, cwd=ROOT / "proto")).file
    for field in (field for message in source.message_type for field in message.field):
        field.ClearField("json_name")
    assert source == FileDescriptorProto.FromString(bsq_pb2.DESCRIPTOR.serialized_pb)
