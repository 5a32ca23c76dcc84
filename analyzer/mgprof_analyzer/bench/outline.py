"""A machine's figures as paragraphs and tables."""

from __future__ import annotations

from collections.abc import Iterator

from mgprof_analyzer import units
from mgprof_analyzer.model.machine import Gpu, Machine
from mgprof_analyzer.reports.blocks import Block, Paragraph, present, tabulate

MOST_PAIRS = 12
MOST_SLOW = 8


def outline(machine: Machine) -> list[Block]:
    return present([*_summary(machine), *_links(machine), *_training(machine), *_gpu(machine.gpu), *_rest(machine)])


def _summary(machine: Machine) -> Iterator[Block]:
    devices = ", ".join(sorted({member.device for member in machine.members}))
    size = f"{units.plural(machine.world_size, 'rank')} on {units.plural(machine.hosts, 'host')}"
    yield Paragraph(units.joined(size, devices, machine.backend, f"torch {machine.torch_version}"), "strong")
    slow = [each.summary + "." for each in machine.slow[:MOST_SLOW]]
    if len(machine.slow) > MOST_SLOW:
        slow.append(f"The JSON form lists {len(machine.slow) - MOST_SLOW} more.")
    setup = machine.setup
    costs = units.joined(
        units.labelled("Barrier {}", units.seconds(machine.barrier_s)),
        units.labelled("Process group set-up {}", units.seconds(setup.process_group_s if setup else None)),
        units.labelled("DDP set-up {}", units.seconds(setup.ddp_s if setup else None)),
    )
    all_well = ["No link or rank is slower than its peers."] if machine.pairs else []
    yield Paragraph((*(slow or all_well), costs))


def _links(machine: Machine) -> Iterator[Block]:
    yield tabulate(
        "Collectives",
        sorted(machine.collectives, key=lambda row: (row.op, row.bytes)),
        {
            "Operation": lambda row: row.op,
            "Size": lambda row: units.size(row.bytes),
            "Time": lambda row: units.seconds(row.time_s),
            "algbw": lambda row: units.rate(row.algbw_bytes_per_s),
            "busbw": lambda row: units.rate(row.busbw_bytes_per_s),
        },
    )
    yield tabulate(
        "Fitted latency and bandwidth",
        machine.fits,
        {
            "Operation": lambda fit: fit.op,
            "Ranks": lambda fit: str(fit.group_size),
            "Latency": lambda fit: units.seconds(fit.latency_s),
            "busbw": lambda fit: units.rate(fit.busbw_bytes_per_s),
            "Mean error": lambda fit: units.share(fit.error_share),
        },
    )
    sizes = sorted({pair.bytes for pair in machine.pairs})
    latency = {(pair.sender, pair.receiver): pair.time_s for pair in machine.pairs if pair.bytes == sizes[0]}
    yield tabulate(
        "Send and receive, slowest first",
        sorted((pair for pair in machine.pairs if pair.bytes == sizes[-1]), key=lambda pair: pair.bytes_per_s),
        {
            "Ranks": lambda pair: f"{pair.sender} and {pair.receiver}",
            "Latency": lambda pair: units.seconds(latency.get((pair.sender, pair.receiver))),
            "Size": lambda pair: units.size(pair.bytes),
            "Bandwidth": lambda pair: units.rate(pair.bytes_per_s),
        },
        limit=MOST_PAIRS,
    )


def _training(machine: Machine) -> Iterator[Block]:
    yield tabulate(
        "Gradient compression",
        machine.compression,
        {
            "Method": lambda row: row.method,
            "Step": lambda row: units.seconds(row.step_s),
            "Speed-up": lambda row: units.ratio(row.speedup),
            "Error": lambda row: f"{row.error_share:.2%}",
            "Error of the sum": lambda row: f"{row.accumulated_error_share:.2%}",
        },
    )
    yield tabulate(
        "One training step",
        machine.parallelism,
        {
            "Parallelism": lambda row: row.name,
            "Step": lambda row: units.seconds(row.step_s),
            "Samples/s": lambda row: units.number(row.samples_per_s),
        },
    )


def _gpu(gpu: Gpu | None) -> Iterator[Block]:
    if gpu is None:
        return
    figures = {
        **{f"matmul {dtype}": units.flops(rate) for dtype, rate in gpu.peak_flops_per_s.items()},
        "memory": units.rate(gpu.memory_bytes_per_s),
        **{f"host to device, {kind}": units.rate(rate) for kind, rate in gpu.host_to_device_bytes_per_s.items()},
        **{f"device to host, {kind}": units.rate(rate) for kind, rate in gpu.device_to_host_bytes_per_s.items()},
        **{name.replace("_", " "): units.seconds(cost) for name, cost in gpu.costs_s.items()},
    }
    yield tabulate(gpu.name, figures, {"Measure": lambda name: name, "Result": figures.get})


def _rest(machine: Machine) -> Iterator[Block]:
    yield tabulate(
        "The profiler's own overhead",
        machine.overhead,
        {
            "Workload": lambda row: row.workload,
            "Step": lambda row: units.seconds(row.baseline_s),
            "Added": lambda row: units.seconds(row.added_s),
            "Share": lambda row: units.share(row.added_share),
            "Added CPU": lambda row: units.seconds(row.added_cpu_s),
        },
    )
    yield Paragraph(tuple(f"Not measured, {name}: {why}" for name, why in machine.unknown.items()), "faint")
