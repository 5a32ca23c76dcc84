"""Moves rows from Python into the store. Bound parameters are slow, and make DuckDB import pandas where it can."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from mgprof_analyzer.store import Store

Columns = dict[str, NDArray[Any]]
Insert = Callable[..., None]
"""Called with the arguments of `insert_columns` after the store."""


def objects(values: Iterable[object], count: int = -1) -> NDArray[np.object_]:
    return np.fromiter(values, object, count)


def insert_columns(store: Store, table: str, columns: Columns, select: str = "*", source: str = "columns") -> None:
    """Insert `select` over `source`, by name. Arrays of objects must hold strings or None."""
    store.db.execute("SET pandas_analyze_sample = 0")  # objects are text, so spare the guessing
    # DuckDB finds `columns` in this frame. Registered as a view, it would live until the transaction ends.
    store.db.execute(f"INSERT INTO {table} BY NAME SELECT {select} FROM {source}")


@contextmanager
def background_inserts(store: Store) -> Iterator[Insert]:
    """Inserts that run beside the caller, one at a time. They are one transaction, which spares DuckDB a copy."""
    with ThreadPoolExecutor(1) as thread:
        own = replace(store, opening=thread.submit(lambda: store.db.cursor().begin()))
        running: Future[Any] = own.opening

        def insert(table: str, columns: Columns, *query: str) -> None:
            nonlocal running
            running.result()
            running = thread.submit(insert_columns, own, table, columns, *query)

        try:
            yield insert
            running.result()
            own.db.commit()
        finally:
            thread.submit(lambda: own.db.close())  # behind an insert that still runs


def insert_rows(store: Store, table: str, rows: Sequence[Mapping[str, object]]) -> None:
    """Insert rows that all have the same keys. DuckDB casts each value from its text."""
    if rows:
        insert_columns(store, table, text_columns(rows))


def text_columns(rows: Sequence[Mapping[str, object]]) -> Columns:
    return {key: objects(None if row[key] is None else str(row[key]) for row in rows) for key in rows[0]}


def sql_text(value: object) -> str:
    """`value` as an SQL string literal."""
    return "'" + str(value).replace("'", "''") + "'"
