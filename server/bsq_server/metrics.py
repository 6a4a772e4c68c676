"""Prometheus metrics. No label holds anything that a caller chose."""

from prometheus_client import Counter, Gauge, Histogram, Info

_SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)

SERVER = Info("bsq_server", "Version and device")
CALLS = Counter("bsq_calls", "Calls, by gRPC status", ["operation", "status"])
LATENCY = Histogram("bsq_call_seconds", "From admission to answer", ["operation"], buckets=_SECONDS)
WAIT = Histogram("bsq_queue_seconds", "From admission to a free worker", ["lane"], buckets=_SECONDS)
QUEUED = Gauge("bsq_queue_pixels", "Work admitted and not yet finished", ["lane"])
PIXELS = Counter("bsq_pixels", "Pixels of calls that succeeded", ["operation"])
BYTES = Counter("bsq_bytes", "Bytes of requests and responses", ["direction"])
BATCH = Histogram("bsq_gpu_batch_tiles", "Tiles in one GPU batch", buckets=(1, 2, 4, 8, 16, 32, 64))
RESTARTS = Counter("bsq_worker_restarts", "Worker processes replaced")
