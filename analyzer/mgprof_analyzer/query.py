"""Runs a user's SQL over a loaded store, with no access to files, and formats the rows."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import duckdb
import msgspec
from rich.cells import cell_len

from mgprof_analyzer.errors import InputError
from mgprof_analyzer.readers.rows import sql_text
from mgprof_analyzer.store import Store, sql
from mgprof_analyzer.units import printable

TABLE_ROWS = 10_000
_RESULT = "mgprof_result"
_BATCH_ROWS = 4096
_BLOCK_CHARACTERS = 1 << 20
_NUMBERS = ("int", "integer", "float", "double", "decimal")  # how the names of DuckDB's numeric types end
_NATIVE = (*_NUMBERS, "boolean", "list", "array", "struct", "map")


class Result:
    """The rows of the last statement of `text`."""

    def __init__(self, store: Store, text: str) -> None:
        self._db, self._scratch = store.db, store.scratch
        for topic in ("kineto", "recorder", "unique_spans", "members", "query"):
            self._db.execute(sql(topic))
        self._db.execute(f"""
            SET allowed_directories = [{sql_text(store.scratch)}];
            SET enable_external_access = false;
            SET lock_configuration = true;
        """)
        # In a thread, since DuckDB does not always notice Ctrl-C, and a user's query may never end.
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(self._run, text)
            try:
                running.result()
            finally:
                while not wait([running], timeout=0.05).done:
                    self._db.interrupt()
        self._rows = self._db.sql(f"FROM {_RESULT}")

    def _run(self, text: str) -> None:
        try:
            rows = self._db.sql(text.encode(errors="replace").decode())
            if rows is None:
                raise InputError("the SQL gives no rows; end it with a SELECT")
            rows.to_table(_RESULT)
        except duckdb.PermissionException:
            raise InputError("a query cannot read or write files; to save its rows, give -o FILE") from None
        except duckdb.Error as error:
            raise InputError(" ".join(str(error).partition("\nLINE ")[0].split())) from None

    def csv(self) -> Iterator[str]:
        path = self._scratch / "rows.csv"
        self._rows.write_csv(str(path), header=True)
        with path.open(encoding="utf-8", newline="") as file:
            while lines := file.readlines(_BLOCK_CHARACTERS):
                yield "".join(lines)

    def json(self) -> Iterator[str]:
        """An array of objects, one a line."""
        names, is_json = self._rows.columns, [str(kind) == "JSON" for kind in self._rows.types]
        values = self._select([not kind.id.endswith(_NATIVE) for kind in self._rows.types])
        encode = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode

        def line(row: tuple[Any, ...]) -> bytes:
            cells = zip(names, row, is_json, strict=True)
            return encode({name: msgspec.Raw(value) if is_raw and value else value for name, value, is_raw in cells})

        opening = "[\n"
        while batch := values.fetchmany(_BATCH_ROWS):
            yield opening + b",\n".join(map(line, batch)).decode()
            opening = ",\n"
        yield "[]\n" if opening == "[\n" else "\n]\n"

    def table(self) -> tuple[str, bool]:
        """The first TABLE_ROWS rows in aligned columns, and whether there are more. No value is cut, and no column."""
        fetched = self._select([True] * len(self._rows.columns)).fetchmany(TABLE_ROWS + 1)
        columns = []
        for kind, *values in zip(self._rows.types, self._rows.columns, *fetched[:TABLE_ROWS], strict=True):
            cells = ["NULL" if value is None else printable(value) for value in values]
            width = max(map(cell_len, cells))
            cells.insert(1, "-" * width)
            justify = str.rjust if kind.id.endswith(_NUMBERS) else str.ljust
            columns.append([justify(cell, width + len(cell) - cell_len(cell)) for cell in cells])
        lines = ("  ".join(line).rstrip() + "\n" for line in zip(*columns, strict=True))
        return "".join(lines), len(fetched) > TABLE_ROWS

    def _select(self, as_text: list[bool]) -> duckdb.DuckDBPyConnection:
        columns = ", ".join(f"#{place}{'::VARCHAR' * is_text}" for place, is_text in enumerate(as_text, 1))
        return self._db.execute(f"SELECT {columns} FROM {_RESULT}")
