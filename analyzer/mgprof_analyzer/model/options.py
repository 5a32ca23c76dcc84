"""What the user asked of an analysis."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

Progress = Callable[[str, float], None]
"""Called with the stage's name and the share of it that is done."""


def no_progress(stage: str, share: float) -> None:
    """The Progress of callers that show none."""


class Options(Struct, frozen=True):
    run: str | None = None
    first_step: int | None = None
    end_step: int | None = None  # exclusive, as in a Python slice
    cluster: str | None = None  # the address of a Dask scheduler
    machine: Path | None = None  # a result file of `mgprof bench`
    peak_flops: float | None = None  # FLOP/s, for a device that is not in the table
    peak_bandwidth: float | None = None  # bytes/s of device memory, likewise
