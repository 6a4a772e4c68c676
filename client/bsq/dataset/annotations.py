"""metadata.jsonl and metadata.csv, as in Hugging Face's image folders: a row of columns for each image."""

import csv
import io
import json
import posixpath
import re
import unicodedata
from typing import Any

import pyarrow as pa

from bsq.dataset.samples import as_text
from bsq.dataset.storage import Listing, Place
from bsq_runtime.errors import InvalidArgument

Row = dict[str, Any]
_WHOLE = r"-?(0|[1-9]\d{0,17})"  # so that "007" stays text
_NUMBERS = ((_WHOLE, int), (_WHOLE + r"(\.\d+)?([eE][-+]?\d+)?", float))


def read_annotations(root: Place, files: Listing) -> tuple[dict[str, Row], pa.Schema]:
    """By the image's key, whether or not there is such a file; and the columns' types."""
    readers = {"metadata.jsonl": _json_rows, "metadata.csv": _csv_rows}
    tables = [name for name in files if posixpath.basename(name).lower() in readers]
    spelled = {unicodedata.normalize("NFC", name): name for name in files} if tables else {}
    found: dict[str, Row] = {}
    try:
        for table in tables:
            folder, name = posixpath.split(table)
            for number, row in enumerate(
                readers[name.lower()](as_text((root / table).read(), "strict")), 1
            ):
                if not isinstance(row, dict) or not isinstance(
                    file := row.pop("file_name", 0), str
                ):
                    raise ValueError(f"row {number} has no file_name")
                key = posixpath.normpath(posixpath.join(folder, file.replace("\\", "/")))
                key = key if key in files else spelled.get(unicodedata.normalize("NFC", key), key)
                if (known := found.setdefault(key, row)) != row:
                    if any(known.get(column, value) != value for column, value in row.items()):
                        raise ValueError(f"{key} has two rows that differ")
                    known.update(row)
        types = pa.array(found.values()).type if any(found.values()) else ()
        return found, pa.schema(list(types))
    except UnicodeError as error:
        raise InvalidArgument(f"cannot use {table}: save it as UTF-8 ({error})") from error
    except (ValueError, csv.Error, OverflowError, RecursionError, pa.ArrowException) as error:
        raise InvalidArgument(f"cannot use {table}: {error}") from error


def _json_rows(text: str) -> list[Any]:
    rows = []
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        try:
            rows += [json.loads(line)] if line.strip() else []
        except json.JSONDecodeError as error:
            raise ValueError(f"line {number} is not JSON ({error.msg})") from error
    return rows


def _csv_rows(text: str) -> list[Row]:
    delimiter = max(",;\t", key=text.partition("\n")[0].count)  # as spreadsheets save it
    csv.field_size_limit(max(csv.field_size_limit(), 2**24))
    lines = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, strict=True, skipinitialspace=True
    )
    header, rows = [name.strip() for name in next(lines, ())], list[Row]()
    header = ["file_name" if name.lower() == "file_name" else name for name in header]
    for cells in (cells for cells in lines if "".join(cells).strip()):
        if any(cells[len(header) :]):
            raise ValueError(
                f"line {lines.line_num} has more cells than the header: quote its text"
            )
        rows.append({name: cell or None for name, cell in zip(header, cells, strict=False) if name})
    for column in set(header) - {"file_name"}:
        filled = [row for row in rows if row.get(column)]
        fitting = (
            to for form, to in _NUMBERS if all(re.fullmatch(form, r[column]) for r in filled)
        )
        convert = next(fitting, str)
        for row in filled:
            row[column] = convert(row[column])
    return rows
