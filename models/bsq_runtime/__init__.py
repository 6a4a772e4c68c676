"""Everything needed to run a pack: no gRPC and no torch. `engine.py` ties it together."""

VERSION = "0.2.0"
