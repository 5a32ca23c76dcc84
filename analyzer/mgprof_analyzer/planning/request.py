"""What the user asks of a plan, and tells it beyond the trace."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import Struct, field

from mgprof_analyzer.model.machine import Machine


class Request(Struct, frozen=True):
    world_size: int | None = None
    machine: Machine | None = None
    gpus_per_node: int | None = None
    network_bandwidth: float | None = None  # bus bytes/s between nodes
    input_rate: float | None = None  # samples/s that the data source can give all ranks together
    gpu_memory: float | None = None
    activation_memory: float | None = None
    parameters: float | None = None
    layers: int | None = None
    hidden_size: int | None = None
    sequence_length: int | None = None
    bucket_mb: tuple[float, ...] = ()
    accumulation: tuple[int, ...] = ()
    link_speedup: tuple[float, ...] = ()


class Caveats(Struct):
    """Gathered while planning, so that a plan lists only those that it rests on."""

    assumptions: list[str] = field(default_factory=list)
    unknown: dict[str, str] = field(default_factory=dict)

    def assume(self, text: str) -> None:
        if text not in self.assumptions:
            self.assumptions.append(text)


def missing(needs: Mapping[str, object]) -> str:
    """The names of those that are not known."""
    return ", ".join(name for name, value in needs.items() if not value)
