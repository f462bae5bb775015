"""Streams a Parquet table as CSV text, for the dataset `parquet`.

Usage: PATH only|without TARGET GROUP TIME [COLUMN...]

A column that is not wanted is not read, and holds 0. Each message on standard output is its
size as an int64, then its text: the number of rows, the header, any number of runs of whole rows,
and an empty one. A negative size marks an error, which is the last message.
"""

import importlib
import os
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

CELLS_AT_ONCE = 1 << 18
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class TableError(Exception):
    """Its message is for the user."""


class WithoutPandas:
    """Keeps pyarrow from importing pandas, which takes longer than most tables do."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ImportError(name)


def files_of(path: Path) -> list[Path]:
    """In the order of pandas.read_parquet, and without such as _SUCCESS and .part-0.crc."""
    if not path.is_dir():
        return [path]
    files = []
    for folder, folders, names in os.walk(path, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(("_", "."))]
        files += [Path(folder, name) for name in names if not name.startswith(("_", "."))]
    if not files:
        raise TableError("there is no Parquet file in this folder")
    return sorted(files, key=str)


def partition_of(file: Path, root: Path) -> dict[str, str]:
    """The columns that folders such as year=2024 stand for."""
    pairs = (part.partition("=") for part in file.relative_to(root).parts[:-1])
    return {
        unquote(name): "" if value == HIVE_NULL else unquote(value)
        for name, sign, value in pairs
        if sign
    }


def names_in(schema: Any) -> list[str]:
    """As pandas writes them to CSV: its index comes first, and is no column if it has no name."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    names = [name for name in schema.names if not name.startswith("__index_level_")]
    return sorted(names, key=lambda name: name not in index)


def as_text(name: str, column: Any) -> Any:
    """A column that Arrow writes as the CSV reader expects it."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_boolean(column.type):
        return pc.if_else(column, "True", "False")
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float32()) if pa.types.is_float16(column.type) else column
        return pc.if_else(pc.is_nan(column), None, column)
    if pa.types.is_timestamp(column.type):
        return column.cast(pa.timestamp(column.type.unit))  # in UTC
    if pa.types.is_integer(column.type):
        return column
    try:
        return column.cast(pa.large_string())
    except pa.ArrowException:
        raise TableError(
            f"the column '{name}' holds {column.type}, which is neither numbers nor text: "
            "list it in 'exclude', or list the inputs in 'x'"
        ) from None


def csv_of(columns: list[Any]) -> Any:
    import pyarrow as pa
    import pyarrow.csv

    # One more cell, so that no row is a blank line.
    table = pa.table([*columns, pa.nulls(len(columns[0]))], names=[""] * (len(columns) + 1))
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(include_header=False))
    return sink.getvalue()


def messages(root: Path, is_wanted: Callable[[str], bool]) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def place(file: Path) -> str:
        return "" if file == root else f"{file.relative_to(root)}: "

    def open_file(file: Path) -> Any:
        try:
            return pq.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            raise TableError(f"{place(file)}it cannot be read as Parquet ({error})") from None

    files = files_of(root)
    names: list[str] = []
    rows = 0
    for file in files:
        with open_file(file) as table:
            own = list(dict.fromkeys([*names_in(table.schema_arrow), *partition_of(file, root)]))
            rows += table.metadata.num_rows
        names = names or own
        if odd := [name for name in sorted({*names} ^ {*own}) if is_wanted(name)]:
            other = files[0].relative_to(root)
            raise TableError(f"{place(file)}only one of it and {other} has the column '{odd[0]}'")
    yield str(rows).encode()
    yield ",".join('"' + name.replace('"', '""') + '"' for name in names).encode()
    for file in files:
        partition = partition_of(file, root)
        with open_file(file) as table:
            stored = [name for name in names_in(table.schema_arrow) if is_wanted(name)]
            size = max(1, CELLS_AT_ONCE // len(names))
            for batch in table.iter_batches(size, columns=stored, use_threads=False):
                columns = {name: pa.repeat(text, len(batch)) for name, text in partition.items()}
                columns |= {name: as_text(name, batch[name]) for name in stored}
                if len(batch) > 0:
                    unread = pa.repeat(0, len(batch))
                    yield csv_of([columns.get(name, unread) for name in names])
    yield b""


def send(text: Any, sign: int = 1) -> None:
    sys.stdout.buffer.write((sign * len(text)).to_bytes(8, "little", signed=True))
    sys.stdout.buffer.write(text)
    sys.stdout.buffer.flush()


def main(path: str, mode: str, *names: str) -> None:
    def folded(name: str) -> str:
        return "".join(name.lower().split())

    def is_wanted(name: str) -> bool:
        # The reader prefers the exact name, and else takes one in another case or spacing.
        if folded(name) in always or mode == "only":
            return folded(name) in always | listed
        return name not in names[3:]

    always, listed = set(map(folded, names[:3])), set(map(folded, names[3:]))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # the reader leaves at its first error
    sys.meta_path.insert(0, WithoutPandas())
    try:
        importlib.import_module("pyarrow.parquet")
    except ImportError as error:
        remedy = f"run `{sys.executable} -m pip install pyarrow`, or set PACKRUN_PYTHON"
        send(f"Parquet is read with pyarrow ({error}): {remedy}".encode(errors="replace"), -1)
        return
    try:
        for message in messages(Path(path), is_wanted):
            send(message)
    except TableError as error:
        send(str(error).encode(errors="replace"), -1)
    except Exception as error:
        send(f"it cannot be read as Parquet ({error})".encode(errors="replace"), -1)


if __name__ == "__main__":
    main(*sys.argv[1:])
