"""Words that several findings share."""

from __future__ import annotations

from collections.abc import Collection

from otel_mgprof import schema


def verb(subjects: Collection[object], plural: str) -> str:
    return f"{plural}s" if len(subjects) == 1 else plural


def phase(name: str) -> str:
    return "code outside any phase" if name == schema.STEP else name
