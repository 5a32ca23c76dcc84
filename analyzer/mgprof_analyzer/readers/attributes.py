"""Which attribute goes where in the tables, and how to read one that a backend has turned into text."""

from __future__ import annotations

import re
from typing import Any, Literal

from msgspec import Struct

from mgprof_analyzer.readers.limits import MAX_BYTES, MAX_COUNT, MAX_RANKS
from otel_mgprof import schema

ABSENT = -1
ABSURD = -2


class Column(Struct, frozen=True):
    name: str
    attribute: str
    kind: Literal["integer", "flag", "text"]
    limit: int | None = None  # a span with a negative value, or a larger one, is set aside


COLUMNS = (
    Column("step", schema.ITERATION, "integer", MAX_COUNT),
    Column("thread", schema.THREAD_ID, "integer"),
    Column("comm_group", schema.COMM_GROUP, "text"),
    Column("group_size", schema.COMM_GROUP_SIZE, "integer", MAX_RANKS),
    Column("seq", schema.COMM_SEQ, "integer", MAX_COUNT),
    Column("peer", schema.COMM_PEER, "integer", MAX_RANKS - 1),
    Column("bytes", schema.COMM_BYTES, "integer", MAX_BYTES),
    Column("is_async", schema.COMM_ASYNC, "flag"),
    Column("end_is_bound", schema.COMM_END_IS_BOUND, "flag"),
    Column("wait_group", schema.WAIT_GROUP, "text"),
    Column("wait_seq", schema.WAIT_SEQ, "integer", MAX_COUNT),
    Column("wait_peer", schema.WAIT_PEER, "integer", MAX_RANKS - 1),
    Column("wait_op", schema.WAIT_OP, "text"),
    Column("samples", schema.SAMPLES, "integer", MAX_COUNT),
    Column("tokens", schema.TOKENS, "integer", MAX_COUNT),
    Column("site", schema.SITE, "integer"),
    Column("is_profiled", schema.PROFILED, "flag"),
    Column("is_open", schema.OPEN, "flag"),
)

# Zipkin's model has no resource, so a trip through it leaves these on every span.
RESOURCE_KEYS = (
    schema.RUN_ID, schema.VERSION, schema.RANK, schema.WORLD_SIZE,
    "service.", "host.", "process.", "telemetry.", "os.", "container.", "k8s.", "cloud.", "deployment.",
)  # fmt: skip
BACKEND_KEYS = ("otel.library.", "otel.scope.", "internal.span.format", "span.kind")

_ALWAYS_TEXT = {
    schema.RUN_ID, schema.GROUP_RANKS, schema.GROUP_DESCRIPTION, schema.TORCH_VERSION,
    schema.DEVICE_NAME, schema.DEVICE_ID, schema.DEVICE_CAPABILITY,
}  # fmt: skip
_NUMBER = re.compile(r"-?[0-9]{1,19}(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_FLAGS = {"true": True, "false": False}


def _parsed(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if number := _NUMBER.fullmatch(value):
        return float(value) if number.lastindex else int(value)
    return _FLAGS.get(value.lower(), value)


def as_integer(value: Any) -> int:
    """A whole number or flag in any spelling; else ABSENT or ABSURD."""
    number = _parsed(value)
    if number is None or number == "":
        return ABSENT
    if isinstance(number, int | float) and abs(number) < 2**63 and number == int(number):
        return int(number)
    return ABSURD


def retyped(key: str, value: Any) -> Any:
    """The value of one of our own attributes with the type that it was written with."""
    is_ours = key.startswith("mgprof.") or key in (schema.CODE_LINE, schema.PROCESS_ID)
    return _parsed(value) if is_ours and key not in _ALWAYS_TEXT else value
