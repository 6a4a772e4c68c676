"""The gRPC service: `main.py` starts it, and `service.py` hands calls to the pool of workers."""
