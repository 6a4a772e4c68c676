#!/usr/bin/env bash
# Regenerates the options and the Python messages, with bsq installed.
# Generated code refuses a protobuf older than its generator,
# so this uses the generator of the oldest protobuf that pyproject.toml allows.
set -euo pipefail
cd "$(dirname "$0")"
python3 write_options.py
tools=$(mktemp -d)
trap 'rm -rf "$tools"' EXIT
python3 -m venv "$tools"
"$tools/bin/pip" install --quiet grpcio-tools==1.76.0
"$tools/bin/python" -m grpc_tools.protoc -I. --python_out=. --pyi_out=. bsq_proto/v1/bsq.proto
