"""The tables of the kernel level."""

from __future__ import annotations

from msgspec.structs import asdict

from mgprof_analyzer import units
from mgprof_analyzer.model.kernels import KernelReport
from mgprof_analyzer.reports import words
from mgprof_analyzer.reports.blocks import Table, tabulate
from mgprof_analyzer.reports.tables import figures
from mgprof_analyzer.units import number, seconds, share, size


def everything(kernels: KernelReport, limit: int) -> list[Table]:
    return [*feeding(kernels, limit), *costs(kernels, limit), roofline(kernels, limit), device(kernels)]


def feeding(kernels: KernelReport, limit: int) -> list[Table]:
    """How well the host keeps the GPU busy."""
    return [
        tabulate(
            "Why the GPU idled",
            kernels.activity.items(),
            {
                "Rank": lambda row: row[0],
                "For the host": lambda row: seconds(row[1].host_wait_s),
                "Between kernels": lambda row: seconds(row[1].kernel_wait_s),
                "Otherwise": lambda row: seconds(row[1].other_wait_s),
                "Launch delay": lambda row: seconds(row[1].launch_delay_s),
                "Launches": lambda row: number(row[1].launches),
                "Longest queue": lambda row: number(row[1].longest_queue),
            },
            limit=limit,
        ),
        tabulate(
            "Host code at which the GPU ran dry",
            kernels.idle_sites,
            {
                "Code": lambda row: row.name,
                "Idle": lambda row: seconds(row.total_s),
                "Count": lambda row: number(row.count),
                "Cause": lambda row: "synchronises" if row.is_sync else "launches late",
                "Where": lambda row: words.file_and_line(row.location),
            },
            text_columns=("Code", "Cause", "Where"),
            limit=limit,
        ),
        tabulate(
            "Copies",
            sorted(
                ((rank, copies) for rank, activity in kernels.activity.items() for copies in activity.copies),
                key=lambda row: -row[1].total_s,
            ),
            {
                "Rank": lambda row: row[0],
                "Kind": lambda row: row[1].name,
                "Total": lambda row: seconds(row[1].total_s),
                "Bytes": lambda row: size(row[1].bytes),
                "Bandwidth": lambda row: units.rate(row[1].bytes_per_s),
                "Count": lambda row: number(row[1].count),
            },
            text_columns=2,
            limit=limit,
        ),
    ]


def operators(kernels: KernelReport, limit: int) -> Table:
    return tabulate(
        "Operators",
        kernels.operators,
        {
            "Name": lambda row: row.name,
            "Total": lambda row: seconds(row.total_s),
            "Share": lambda row: share(row.share),
            "Count": lambda row: number(row.count),
            "Kind": lambda row: row.kind,
            "Where": lambda row: words.file_and_line(row.location or row.module),
            "Memory": lambda row: size(row.memory_bytes),
        },
        text_columns=("Name", "Kind", "Where"),
        limit=limit,
    )


def costs(kernels: KernelReport, limit: int) -> list[Table]:
    """What takes the GPU's time, and how well it uses the GPU."""
    return [
        operators(kernels, limit),
        tabulate(
            "Occupancy",
            kernels.launches,
            {
                "Kernel": lambda row: words.kernel(row.name),
                "Total": lambda row: seconds(row.total_s),
                "Occupancy": lambda row: share(row.occupancy_share),
                "Limited by": lambda row: row.limit,
                "Blocks": lambda row: number(row.blocks),
                "Threads": lambda row: number(row.threads),
                "Better": lambda row: number(row.better_threads),
            },
            text_columns=("Kernel", "Limited by"),
            limit=limit,
        ),
        tabulate(
            "Hardware counters",
            kernels.counters,
            {
                "Kernel": lambda row: words.kernel(row.name),
                "Warp efficiency": lambda row: share(row.warp_efficiency_share),
                "L1 hits": lambda row: share(row.l1_hit_share),
                "L2 hits": lambda row: share(row.l2_hit_share),
                "Coalescing": lambda row: share(row.coalescing_share),
                "Bank conflicts": lambda row: number(row.bank_conflicts),
            },
            limit=limit,
        ),
    ]


def roofline(kernels: KernelReport, limit: int) -> Table:
    return tabulate(
        "Roofline",
        sorted(kernels.roofline, key=lambda row: -row.total_s),
        {
            "Operator": lambda row: row.name,
            "Type": lambda row: row.dtype,
            "Total": lambda row: seconds(row.total_s),
            "Reached": lambda row: units.flops(row.flops_per_s),
            "Of roof": lambda row: share(row.roof_share),
            "Bound by": lambda row: row.bound,
            "FLOP/byte": lambda row: number(row.intensity),
            "Count": lambda row: number(row.count),
            "Shapes": lambda row: row.shapes or None,
        },
        text_columns=("Operator", "Type", "Bound by", "Shapes"),
        limit=limit,
    )


def device(kernels: KernelReport) -> Table:
    profile = asdict(kernels.device)
    profile["memory_bandwidth_bytes_per_s"] = profile.pop("memory_bytes_per_s")
    peaks = {f"peak_{dtype}_flops_per_s": peak for dtype, peak in profile.pop("peak_flops_per_s").items()}
    return figures("Device", {**profile, **peaks, "model_flop_utilization_share": kernels.model_flop_utilization})
