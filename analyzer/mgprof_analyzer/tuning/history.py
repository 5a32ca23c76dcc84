"""Finished trials, in SQLite. Later releases must open these files: add to the tables and to Trial, never rename."""

from __future__ import annotations

import hashlib
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec
from msgspec import Struct

from mgprof_analyzer.errors import InputError
from mgprof_analyzer.tuning.results import Trial
from mgprof_analyzer.tuning.space import Space

APPLICATION_ID = int.from_bytes(b"mgpt", "big")
VERSION = 1
SOURCE_SUFFIXES = (".py", ".sh", ".yaml", ".yml", ".toml")

_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS searches (
    id INTEGER PRIMARY KEY,
    job TEXT NOT NULL,  -- a SHA-256, since a command line may hold secrets
    started TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
);
CREATE TABLE IF NOT EXISTS trials (
    id INTEGER PRIMARY KEY,
    search INTEGER NOT NULL REFERENCES searches,
    ended TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
    trial TEXT NOT NULL  -- JSON
);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION};
COMMIT;
"""


def job_key(space: Space) -> str:
    """Equal while old timings still hold: same folder, command and parameter names, and same scripts named in it."""
    named = [word.rpartition("=")[2] for word in space.command]
    sources = [Path(name) for name in named if name.endswith(SOURCE_SUFFIXES) and os.path.isfile(name)]
    words = [os.getcwd(), *space.command, "", *sorted(parameter.name for parameter in space.parameters)]
    parts = [*map(os.fsencode, words), *(source.read_bytes() for source in sources)]
    return hashlib.sha256(b"\0".join(parts)).hexdigest()


class History(Struct):
    db: sqlite3.Connection
    job: str

    def start_search(self) -> None:
        """Earlier searches of this job stay in the file, but no longer count."""
        self.db.execute("INSERT INTO searches (job) VALUES (?)", [self.job])

    def trials(self) -> list[Trial]:
        rows = self.db.execute(
            "SELECT trial FROM trials WHERE search = (SELECT max(id) FROM searches WHERE job = ?) ORDER BY id",
            [self.job],
        )
        return [msgspec.json.decode(text, type=Trial) for (text,) in rows]

    def add(self, trial: Trial) -> None:
        self.db.execute(
            "INSERT INTO trials (search, trial) SELECT max(id), ? FROM searches WHERE job = ?",
            [msgspec.json.encode(trial).decode(), self.job],
        )


@contextmanager
def open_history(path: Path, job: str) -> Iterator[History]:
    try:
        with closing(sqlite3.connect(path, isolation_level=None)) as db:
            owner, version, tables = db.execute(
                "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
            ).fetchone()
            if tables and owner != APPLICATION_ID:
                raise InputError(f"{path} is another program's database; give --history another name")
            if version > VERSION:
                raise InputError(f"{path} has format version {version}, which needs a newer otel-mgprof")
            db.executescript(_TABLES)  # also shows, before any trial, that the file can be written
            yield History(db, job)
    except (sqlite3.Error, msgspec.DecodeError) as error:
        raise InputError(f"cannot use {path} as the history: {error}") from error
