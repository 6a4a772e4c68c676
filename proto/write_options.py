"""Writes the declared options into bsq.proto's requests. `generate.sh` runs it."""

import re
import textwrap
from pathlib import Path

from bsq_runtime.options import Declaration, declared

PROTO = Path(__file__).parent / "bsq_proto/v1/bsq.proto"
_BLOCK = re.compile(
    r"(  // The options of (\w+), from options\.py\.\n).*?^}", re.DOTALL | re.MULTILINE
)


def _field(operation: str, name: str, option: Declaration, grouped: bool) -> str:
    is_number = option.type.wire.startswith(("uint", "double"))
    comment = textwrap.indent(
        textwrap.fill(f"{option.help[0].upper()}{option.help[1:]}.", 92), "// "
    )
    label = "optional " if is_number and not grouped else ""
    return f"{comment}\n{label}{option.type.wire} {name} = {option.numbers[operation]};\n"


def _fields(operation: str) -> str:
    options = declared(operation)
    targets = [name for name, option in options.items() if option.target]
    grouped = targets if len(targets) > 1 else []
    text = "".join(_field(operation, n, o, False) for n, o in options.items() if n not in grouped)
    if grouped:
        inside = "".join(_field(operation, name, options[name], True) for name in grouped)
        text += "oneof target {\n" + textwrap.indent(inside, "  ") + "}\n"
    return textwrap.indent(text, "  ")


def with_options(proto: str) -> str:
    return _BLOCK.sub(lambda block: f"{block[1]}\n{_fields(block[2])}}}", proto)


if __name__ == "__main__":
    PROTO.write_text(with_options(PROTO.read_text()))
