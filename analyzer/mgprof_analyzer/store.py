"""A temporary DuckDB database that holds the tables of sql/tables.sql."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import duckdb
from msgspec import Struct

MEMORY_LIMIT = "400MB"
BATCH_ROWS = 4096
THREADS = min(os.cpu_count() or 1, 4)  # memory grows with each, and more would not fit the limit


@cache
def sql(topic: str) -> str:
    """The text of sql/<topic>.sql."""
    return (Path(__file__).parent / "sql" / f"{topic}.sql").read_text(encoding="utf-8")


class Store(Struct, frozen=True):
    opening: Future[duckdb.DuckDBPyConnection]
    scratch: Path  # a folder that goes when the store does

    @property
    def db(self) -> duckdb.DuckDBPyConnection:
        return self.opening.result()

    def batches(self, query: str) -> Iterator[list[tuple[Any, ...]]]:
        """For a result too large to hold. No other query may run meanwhile."""
        self.db.execute(query)
        return iter(lambda: self.db.fetchmany(BATCH_ROWS), [])

    def rows(self, query: str) -> Iterator[tuple[Any, ...]]:
        return chain.from_iterable(self.batches(query))


def _connect(folder: str) -> duckdb.DuckDBPyConnection:
    config: dict[str, str | bool | int | float | list[str]] = {
        "temp_directory": str(Path(folder, "spill")),
        "memory_limit": MEMORY_LIMIT,
        "threads": THREADS,
        "autoinstall_known_extensions": False,
    }
    db = duckdb.connect(config=config)
    db.execute("SET enable_progress_bar = false")  # DuckDB would draw its own on stdout in notebooks
    return db.execute(sql("tables"))


@contextmanager
def open_store() -> Iterator[Store]:
    """Empty tables, which spill to a temporary folder past MEMORY_LIMIT. DuckDB starts while the input is decoded."""
    with tempfile.TemporaryDirectory(prefix="mgprof-") as folder, ThreadPoolExecutor(1) as thread:
        store = Store(thread.submit(_connect, folder), Path(folder))
        try:
            yield store
        finally:
            store.db.close()
