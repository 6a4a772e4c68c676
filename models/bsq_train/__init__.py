"""Training, export and evaluation of bsq packs. The only package that imports torch."""

from typing import Any


def __getattr__(name: str) -> Any:
    """`load_tokenizer` comes when asked for, so that the command can say when torch is missing."""
    if name != "load_tokenizer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from bsq_train.tokenizer import load_tokenizer

    return load_tokenizer
