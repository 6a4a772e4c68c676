"""Whole datasets to Parquet shards of tokens or .bsq bytes, on Ray Data; and a reader for them."""

from importlib.util import find_spec

from bsq_runtime.errors import InvalidArgument

if not find_spec("pyarrow"):
    raise InvalidArgument("datasets need pyarrow and Ray: install bsq-codec with the [ray] extra")

from bsq.dataset.job import Summary, compress, tokenize
from bsq.dataset.reader import Reader

__all__ = ["Reader", "Summary", "compress", "tokenize"]
