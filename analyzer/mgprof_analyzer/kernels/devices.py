"""What a device can do. An unknown device has unknown peaks."""

from __future__ import annotations

import csv
import json
import re
from pathlib import Path

from msgspec import Struct

from mgprof_analyzer.model.kernels import Device
from mgprof_analyzer.model.options import Options

ANY_DTYPE = "any"
_DTYPES = ("float64", "float32", "tf32", "float16", "bfloat16", "float8", "int8")


class Profile(Struct, frozen=True):
    device: Device
    rated: dict[str, float]  # FLOP/s by dtype, for ratios between types; it leaves out the user's single peak
    limits: dict[str, int]  # the trace's deviceProperties

    def peak(self, dtype: str) -> float | None:
        peaks = self.device.peak_flops_per_s
        return peaks.get(dtype, peaks.get(ANY_DTYPE))


def device_profile(properties: str | None, options: Options) -> Profile:
    """Peaks come from the user, else from `mgprof bench` on the same kind of GPU, else from the table."""
    written = json.loads(properties or "{}")
    limits = {key: value for key, value in written.items() if isinstance(value, int) and 0 <= value < 1 << 50}
    name = str(written["name"]) if "name" in written else None
    sms, memory, major = limits.get("numSms"), limits.get("totalGlobalMem"), limits.get("computeMajor")
    row = _table_row(f"{name} {round((memory or 0) / 2**30)}GiB", sms)
    rated = {dtype: float(row[dtype]) * 1e12 for dtype in _DTYPES if row[dtype]} if row else {}
    bandwidth = float(row["memory_gb_per_s"]) * 1e9 if row else None
    source = row["source"] if row else None
    if options.machine is not None:
        from mgprof_analyzer.model.machine import load_machine

        if (gpu := load_machine(options.machine).gpu) and gpu.name == name:
            rated, bandwidth, source = rated | gpu.peak_flops_per_s, gpu.memory_bytes_per_s, "mgprof bench"
    if options.peak_flops or options.peak_bandwidth:
        is_whole = source is None or (options.peak_flops and options.peak_bandwidth)
        source = "the user" if is_whole else f"the user and {source}"

    is_nvidia = limits.get("warpSize", 32) == 32 and "AMD" not in (name or "") and "GTX" not in (name or "")
    device = Device(
        name=name,
        capability=None if major is None else f"{major}.{limits.get('computeMinor', 0)}",
        sms=sms,
        memory_bytes=memory,
        memory_bytes_per_s=options.peak_bandwidth or bandwidth,
        peak_flops_per_s={ANY_DTYPE: options.peak_flops} if options.peak_flops else rated,
        tensor_cores=True if row else major >= 7 if is_nvidia and major is not None else None,
        peaks_from=source,
    )
    return Profile(device, rated, limits)


def _table_row(label: str, sms: int | None) -> dict[str, str] | None:
    """The SMs must match too, which rules out MIG slices and look-alike names."""
    lines = Path(__file__).with_name("devices.csv").read_text(encoding="utf-8").splitlines()
    rows = csv.DictReader(line for line in lines if not line.startswith("#"))
    return next(
        (row for row in rows if sms in (int(row["sms"]), None) and re.search(row["pattern"], label, re.I)), None
    )
