"""What a plan needs to know of the recorded run."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct

from mgprof_analyzer.analysis import Analysis
from mgprof_analyzer.assembly.report import make_report
from mgprof_analyzer.errors import InputError
from mgprof_analyzer.measure import strategy
from mgprof_analyzer.measure.arrays import ratio
from mgprof_analyzer.measure.peers import SCALAR_BYTES
from mgprof_analyzer.measure.summary import BUSY
from mgprof_analyzer.measure.vocabulary import WAITING
from mgprof_analyzer.model.scenario import Equalise, Scenario
from mgprof_analyzer.planning.request import Request
from otel_mgprof import schema

ONCE_A_STEP = (schema.OPTIMIZER, schema.EVAL, schema.CHECKPOINT, schema.GC, schema.COMPILE)
REDUCTIONS = (schema.ALL_REDUCE, schema.REDUCE_SCATTER)
FROZEN_BELOW = 0.4  # of the weights' bytes; 16-bit gradients of 32-bit weights are half


class Kind(Struct, frozen=True):
    """The messages of one operation on one group, with sizes within a power of two."""

    op: str
    group: str
    group_size: int
    reach: int  # from its lowest rank to its highest
    bytes: float | None  # of the mean message, as is the next
    transfer_s: float
    per_step: float  # on the mean rank
    is_data: bool  # between replicas of the model
    grows: bool  # its group gains the added ranks

    @property
    def is_gradient(self) -> bool:
        return self.is_data and self.op in REDUCTIONS

    @property
    def bytes_per_step(self) -> float:
        return (self.bytes or 0) * self.per_step

    @property
    def byte_range(self) -> tuple[int, int] | None:
        if self.bytes is None:
            return None
        power = math.frexp(max(self.bytes, 1))[1] - 1
        return 2**power if power else 0, 2 ** (power + 1) - 1


class Recording:
    """Times are seconds per step."""

    def __init__(self, analysis: Analysis, request: Request) -> None:
        measurements = analysis.measurements
        if measurements.steady is None or not measurements.steady.step_s:
            raise InputError("a plan needs training steps, and this trace has none")
        self._analysis, self._request, self._steady = analysis, request, measurements.steady
        self.report = make_report(analysis)
        self.step_s = self._steady.step_s
        self._ranks: list[int] = self._steady.vocabulary.ranks.tolist()
        self._settings = measurements.facts.settings
        self.world_size = max(measurements.world_size or 0, self._ranks[-1] + 1)
        self.stage = dict(zip(self._ranks, self._steady.summary.stage.tolist(), strict=True))

        self._degrees = strategy.parallel_degrees(self._steady)
        self.stages = self._degrees.get(strategy.PIPELINE, 1)
        self.tensor = self._degrees.get(strategy.TENSOR, 1)
        if self.tensor == self.world_size and schema.MODEL_WRAPPER in self._settings:
            self.tensor = 1  # a DDP or FSDP model that also reduces something in its forward pass
        if self.world_size % (self.tensor * self.stages):
            raise InputError(
                f"the trace's {self.world_size} ranks do not divide into replicas of {self.stages} stages and "
                f"{self.tensor} tensor-parallel ranks; give the files of all ranks"
            )
        self.replica_size = self.tensor * self.stages
        self.replicas = self.world_size // self.replica_size
        self.is_sharded = self.replicas > 1 and self._degrees.get(strategy.SHARDED) == self.replicas
        self.shards = self.world_size if self.is_sharded else self.replica_size  # of the weights
        self.is_gloo = measurements.facts.backends == {"gloo"}
        self.kinds = tuple(self._kinds())
        self.gradient_groups = tuple(sorted({kind.group for kind in self.kinds if kind.is_gradient}))

        waiting = (*WAITING, schema.STEP) if self._steady.hides_waiting else WAITING
        self._hidden_waits: Scenario = (Equalise((schema.STEP,), "least"),) if self._steady.hides_waiting else ()
        names = [name for name in self._steady.vocabulary.names if name not in waiting]
        self.per_sample_names = tuple(name for name in names if name not in ONCE_A_STEP)
        self.layer_names = tuple(name for name in self._steady.vocabulary.compute_names if name != schema.OPTIMIZER)
        calls = [count for name in (schema.FORWARD, schema.BACKWARD) if (count := self._steady.calls_per_step(name))]
        self.passes = max(1, round(min(calls, default=1)))
        self.is_input_bound = any(finding.kind == "input_bound" for finding in self.report.findings)
        self.waits_for_loader = self.is_input_bound and bool(self._settings.get(schema.LOADER_WORKERS))

    def replay(self, scenarios: Sequence[Scenario]) -> list[float]:
        return self._analysis.replay([(*self._hidden_waits, *scenario) for scenario in scenarios])

    def _kinds(self) -> Iterator[Kind]:
        steady = self._steady
        traffic = steady.summary.traffic.by("op", "group", "magnitude")
        reduces = steady.vocabulary.mask(*REDUCTIONS)[traffic.op]
        is_tensor = reduces & (traffic.size == self.tensor) & (traffic.in_forward > 0)
        is_scalar = (traffic.magnitude >= 0) & (traffic.bytes < SCALAR_BYTES * traffic.count)
        carries_gradients = reduces & ((traffic.size <= self.replicas) | ~is_scalar)
        tensor_groups, reducing_groups = set(traffic.group[is_tensor]), set(traffic.group[carries_gradients])
        growing_size = self._degrees.get(strategy.DATA) if strategy.SHARDED in self._degrees else None
        for row, code in enumerate(traffic.group):
            op, group = steady.vocabulary.names[traffic.op[row]], steady.group_name(code)
            members = steady.groups.get(group) or self._ranks
            is_pair = op in (schema.SEND, schema.RECV)
            size = 2 if is_pair else max(int(traffic.size[row]), len(members))
            in_one_stage = len({self.stage[rank] for rank in members}) == 1
            is_shared = not is_pair and code not in tensor_groups
            is_data = is_shared and in_one_stage and code in reducing_groups
            if size > 1:
                yield Kind(
                    op=schema.SEND if is_pair else op,
                    group=group,
                    group_size=size,
                    reach=max(size, members[-1] - members[0] + 1),
                    bytes=float(traffic.bytes[row] / traffic.count[row]) if traffic.magnitude[row] >= 0 else None,
                    transfer_s=float(traffic.transfer_s[row] / traffic.count[row]),
                    per_step=steady.per_rank_step(traffic.members[row]),
                    is_data=is_data,
                    grows=(is_data and size in (self.replicas, growing_size))
                    or (is_shared and size == self.world_size),
                )

    # Time

    def rank_s(self, names: Iterable[str]) -> dict[int, float]:
        return dict(zip(self._ranks, self._steady.rank_s(*names).tolist(), strict=True))

    def mean_s(self, *names: str) -> float:
        return float(self._steady.rank_s(*names).mean())

    @cached_property
    def peer_busy_s(self) -> list[float]:
        """The busy time of each rank of the busiest stage."""
        busy, stage = self._steady.own_s[:, BUSY], self._steady.summary.stage
        return [float(each) for each in busy[stage == stage[busy.argmax()]]]

    @cached_property
    def jitter_s(self) -> float:
        """How much a rank's busy time varies on its own from step to step, as a standard deviation."""
        if (peers := len(self.peer_busy_s)) < 2:
            return 0.0
        totals = self._steady.summary.totals
        variance = ratio(totals.excess_squares[:, BUSY], totals.steps) - self._steady.excess_s[:, BUSY] ** 2
        # The excess is over the median of the others, which varies too.
        of_median = min(1.0, math.pi / 2 / peers)
        return math.sqrt(max(0.0, float(np.median(variance))) / (2 if peers == 2 else 1 + of_median))

    # Batches

    @cached_property
    def samples(self) -> dict[int, float]:
        """By rank; 0 where they are not counted."""
        totals = self._steady.summary.totals
        return dict(zip(self._ranks, ratio(totals.samples, totals.steps).tolist(), strict=True))

    @property
    def samples_per_step(self) -> float | None:
        rate = self.report.step.samples_per_s
        return rate * self.step_s if rate else None

    @property
    def pass_samples(self) -> float | None:
        return max(self.samples.values()) / self.passes or None

    # Hosts

    @property
    def ranks_per_host(self) -> int:
        hosts = list(self._steady.facts.hosts.values())
        return max(map(hosts.count, set(hosts)), default=1)

    @property
    def full_host_ranks(self) -> int | None:
        """A host's number of GPUs, which shows only if the run needed more than one host."""
        return self.ranks_per_host if len(set(self._steady.facts.hosts.values())) > 1 else None

    # The model and its memory

    def _of_whole_model(self, key: str) -> float | None:
        """Summed over the stages. Under tensor parallelism a count may be a rank's or the model's, so is of no use."""
        by_stage = {self.stage.get(rank): own.get(key) for rank, own in self._steady.facts.rank_settings.items()}
        counts = [_number(by_stage.get(stage)) or 0.0 for stage in range(self.stages)]
        return sum(counts) if all(counts) and self.tensor == 1 else None

    @property
    def parameters(self) -> float | None:
        stated = self._request.parameters or self._of_whole_model(schema.MODEL_PARAMETERS)
        return stated or (self._exchanged_bytes and self._exchanged_bytes / self._weight_width)

    @property
    def _weight_width(self) -> float:
        size, count = (
            _number(self._settings.get(key)) for key in (schema.MODEL_PARAMETER_BYTES, schema.MODEL_PARAMETERS)
        )
        return size / count if size and count else 4.0

    @property
    def activation_width(self) -> float:
        return 2.0 if "16" in str(self._settings.get(schema.MODEL_AUTOCAST)) else self._weight_width

    @property
    def weight_bytes(self) -> float | None:
        return self.parameters and self.parameters * self._weight_width

    @cached_property
    def _exchanged_bytes(self) -> float | None:
        """The gradients that a rank sends in a step, where each rank has those of the whole model."""
        sent = sum(
            kind.bytes_per_step for kind in self.kinds if kind.is_gradient and kind.group_size == self.world_size
        )
        return sent if sent >= 2**10 else None

    @property
    def trained_bytes(self) -> float | None:
        """The weights that have gradients; far less traffic than weights means that most are frozen."""
        weights, sent = self.weight_bytes, self._exchanged_bytes
        return sent if weights and sent and not self._request.parameters and sent < FROZEN_BELOW * weights else weights

    @property
    def gpu_memory_bytes(self) -> float | None:
        return _number(self._settings.get(schema.DEVICE_MEMORY)) or self.report.usage.gpu_memory_limit_bytes

    @property
    def peak_memory_bytes(self) -> float | None:
        allocator = self._steady.metric(schema.ALLOCATOR_PEAK)
        return float(np.nanmax(allocator.peak)) if allocator else self.report.usage.gpu_memory_bytes


def _number(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and 0 < value < math.inf else None
