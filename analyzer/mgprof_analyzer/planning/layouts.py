"""Ways to spread the same work over the target's ranks, ranked.

Every layout processes the same global batch, so each GPU computes as much as a recorded one. They differ in what they
send, in the pipeline's bubble, and in how much of the optimizer's work each GPU does.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from msgspec import Struct

from mgprof_analyzer import units
from mgprof_analyzer.model.bandwidth import bus_factor
from mgprof_analyzer.model.scenario import ScaleTime, Scenario, SetTransfer
from mgprof_analyzer.planning.links import Message
from mgprof_analyzer.planning.memory import Memory
from mgprof_analyzer.planning.predictor import DDP_BUCKET_BYTES, Case, Predictor
from mgprof_analyzer.planning.recording import ONCE_A_STEP
from mgprof_analyzer.planning.request import missing
from mgprof_analyzer.planning.results import Layout, Scale
from otel_mgprof import schema

WIDTH_PER_LAYER = 100  # public transformers lie between 50 and 130
WEIGHTS_PER_LAYER = 12  # times the hidden size squared
ALL_REDUCES_PER_LAYER = 4  # Megatron's tensor parallelism: two in forward, two in backward
MICRO_BATCHES_PER_STAGE = 4
MOST_HYBRID_STAGES = 16

Traffic = list[tuple[float, Message]]  # with how often in a step


class Shape(Struct, frozen=True):
    layers: int | None
    activation_bytes: float | None  # that pass from one layer to the next, for one rank's share of a step


class _Degrees(Struct, frozen=True):
    data: int
    tensor: int
    pipeline: int
    sharded: bool

    @property
    def pieces(self) -> int:
        return self.tensor * self.pipeline

    @property
    def parts(self) -> dict[str, int]:
        parts = {"sharded" if self.sharded else "data": self.data, "tensor": self.tensor, "pipeline": self.pipeline}
        return {name: size for name, size in parts.items() if size > 1} or {"data": 1}


def model_shape(predictor: Predictor) -> Shape:
    recording, request = predictor.recording, predictor.request
    layers, hidden, step = request.layers, request.hidden_size, recording.report.step
    tokens = step.tokens_per_s and step.tokens_per_s * recording.step_s
    if request.sequence_length and recording.samples_per_step:
        tokens = request.sequence_length * recording.samples_per_step
    if tokens and recording.parameters and not (layers and hidden):
        squares = recording.parameters / WEIGHTS_PER_LAYER
        layers = layers or max(1, round(squares / hidden**2 if hidden else (squares / WIDTH_PER_LAYER**2) ** (1 / 3)))
        hidden = hidden or max(1, round(math.sqrt(squares / layers)))
        predictor.caveats.assume(
            f"The model is a transformer of {layers} layers and hidden size {hidden}, judged by its number of "
            "parameters; --layers and --hidden-size say otherwise."
        )
    if not (tokens and hidden and layers):
        needs = {"--layers": layers, "--hidden-size": hidden, "--sequence-length": tokens}
        predictor.caveats.unknown["layouts.step_s"] = (
            "tensor and pipeline layouts send activations, whose size the trace does not show; give " + missing(needs)
        )
        return Shape(layers, None)
    return Shape(layers, tokens / recording.world_size * hidden * recording.activation_width)


def plan_layouts(predictor: Predictor, prediction: Scale, shape: Shape, memory: Memory) -> tuple[Layout, ...]:
    planner = _Planner(predictor, prediction, shape, memory)
    candidates = list(_candidates(prediction.world_size, predictor.links.gpus_per_node))
    replayed = predictor.replay(
        [scenario for degrees in (planner.as_recorded, *candidates) for scenario in planner.scenarios(degrees)]
    )
    layouts = [planner.layout(degrees, replayed) for degrees in candidates]
    if prediction.world_size > 1:
        predictor.caveats.assume(
            "In other layouts, gradients and sharded weights overlap with compute as the recorded ones did, and the "
            "optimizer's time shrinks with its share of the weights."
        )
    if shape.activation_bytes and prediction.world_size > 1:
        predictor.caveats.assume(
            "Tensor parallelism waits for four all-reduces in each layer. Pipelines run 1F1B on equal stages, with up "
            f"to {MICRO_BATCHES_PER_STAGE} micro-batches for each. Neither makes kernels less efficient."
        )
    return tuple(sorted(layouts, key=lambda each: (bool(each.ruled_out), each.step_s or math.inf, -each.data)))


def _candidates(world_size: int, gpus_per_node: int) -> Iterator[_Degrees]:
    """Hybrids keep tensor parallelism inside a node. The pure layouts are always listed."""
    divisors = [size for size in range(1, max(gpus_per_node, MOST_HYBRID_STAGES) + 1) if world_size % size == 0]
    cuts = {(world_size, 1), (1, world_size)}
    cuts |= {(tensor, stages) for tensor in divisors for stages in divisors if tensor <= gpus_per_node}
    for tensor, stages in sorted(cuts):
        if world_size % (tensor * stages) == 0:
            data = world_size // (tensor * stages)
            yield from (_Degrees(data, tensor, stages, sharded) for sharded in (False, True)[: min(data, 2)])


class _Planner:
    def __init__(self, predictor: Predictor, prediction: Scale, shape: Shape, memory: Memory) -> None:
        self._predictor, self._prediction, self._shape, self._memory = predictor, prediction, shape, memory
        self._recording = recording = predictor.recording
        self._world = prediction.world_size
        replicas = self._world // recording.replica_size
        self.as_recorded = _Degrees(replicas, recording.tensor, recording.stages, recording.is_sharded and replicas > 1)
        self._recorded_data_s = sum(kind.per_step * kind.transfer_s for kind in recording.kinds if kind.is_data)
        idle = (schema.DATA,) if recording.waits_for_loader else ()
        self._work_s = recording.mean_s(*(name for name in recording.per_sample_names if name not in idle))
        self._passes = recording.passes / recording.replica_size  # one GPU's share, in passes through the whole model
        self._late_s = predictor.lateness_s(self._world)

    def _micro_batches(self, degrees: _Degrees) -> float:
        samples = self._recording.samples_per_step
        if degrees.pipeline == 1:
            return max(1, self._passes)
        available = samples / self._recording.world_size * degrees.pieces if samples else math.inf
        return max(1, min(available, max(MICRO_BATCHES_PER_STAGE, self._passes) * degrees.pipeline))

    def _data_traffic(self, degrees: _Degrees) -> Traffic | None:
        memory = self._memory
        if degrees.data == 1:
            return []
        if memory.weight_bytes is None:
            return None
        if not degrees.sharded:
            size = memory.gradient_bytes / degrees.pieces
            count = math.ceil(size / DDP_BUCKET_BYTES)
            return [(count, Message(schema.ALL_REDUCE, size / count, degrees.data, self._world))]
        count = max(1, memory.layers // degrees.pipeline)
        weights, gradients = (size / degrees.pieces / count for size in (memory.weight_bytes, memory.gradient_bytes))
        # A pipeline stage keeps its weights gathered through the step; otherwise each pass gathers them twice.
        gathers = 1 if degrees.pipeline > 1 else 2 * self._micro_batches(degrees)
        return [
            (gathers * count, Message(schema.ALL_GATHER, weights, degrees.data, self._world)),
            (count, Message(schema.REDUCE_SCATTER, gradients, degrees.data, self._world)),
        ]

    def _model_traffic(self, degrees: _Degrees) -> Traffic | None:
        if degrees.pieces == 1:
            return []
        if not (self._shape.activation_bytes and self._shape.layers):
            return None
        batches = self._micro_batches(degrees)
        size = self._shape.activation_bytes * degrees.pieces / batches
        reduces = ALL_REDUCES_PER_LAYER * self._shape.layers / degrees.pipeline * batches
        traffic = [(reduces, Message(schema.ALL_REDUCE, size, degrees.tensor, degrees.tensor))]
        if degrees.pipeline > 1:
            traffic.append((2 * batches, Message(schema.SEND, size / degrees.tensor, 2, degrees.pieces)))
        return traffic

    def _seconds(self, traffic: Traffic | None) -> float | None:
        times = [(count, self._predictor.links.time_s(message)) for count, message in traffic or ()]
        if traffic is None or any(seconds is None for _, seconds in times):
            return None
        return sum(count * (seconds or 0) for count, seconds in times)

    def scenarios(self, degrees: _Degrees) -> list[Scenario]:
        """The recorded exchange between replicas at no cost, and stretched to take as long as this layout's."""
        seconds = self._seconds(self._data_traffic(degrees))
        if not seconds or not self._recorded_data_s:
            return []
        groups = tuple(sorted({kind.group for kind in self._recording.kinds if kind.is_data}))
        no_input = (ScaleTime((schema.DATA,), 0.0),) if self._recording.waits_for_loader else ()
        return [(*no_input, SetTransfer(groups=groups, factor=each)) for each in (0, seconds / self._recorded_data_s)]

    def _replicas_s(self, degrees: _Degrees, replayed: dict[Scenario, float]) -> float | None:
        """What depends on how replicas share the weights: their exposed exchange, and the optimizer."""
        recording, seconds = self._recording, self._seconds(self._data_traffic(degrees))
        if seconds is None:
            return None
        if scenarios := self.scenarios(degrees):
            seconds = replayed[scenarios[1]] - replayed[scenarios[0]]
        else:
            seconds = max(seconds / self._memory.layers, seconds - recording.mean_s(schema.BACKWARD) / recording.passes)
        shards = degrees.pieces * (degrees.data if degrees.sharded else 1)
        return seconds + recording.mean_s(schema.OPTIMIZER) * recording.shards / shards

    def _step_s(self, degrees: _Degrees, replayed: dict[Scenario, float]) -> float | None:
        """The replayed prediction plus modelled differences, so that what no layout changes stays in all of them."""
        recorded, predicted_s = self.as_recorded, self._prediction.step_s
        if degrees == recorded:
            return predicted_s
        own_s, recorded_s = self._replicas_s(degrees, replayed), self._replicas_s(recorded, replayed)
        is_cut_alike = (degrees.tensor, degrees.pipeline) == (recorded.tensor, recorded.pipeline)
        model_s = 0.0 if is_cut_alike else self._seconds(self._model_traffic(degrees))
        if own_s is None or recorded_s is None or predicted_s is None or model_s is None:
            return None
        rest_s = self._work_s + self._late_s + self._recording.mean_s(*set(ONCE_A_STEP) - {schema.OPTIMIZER})
        if is_cut_alike or recorded.pieces == 1:  # else the recorded cut's bubble and traffic go
            rest_s = max(rest_s, predicted_s - recorded_s)
        if not is_cut_alike:
            rest_s += model_s + (self._work_s + model_s) * (degrees.pipeline - 1) / self._micro_batches(degrees)
        return max(rest_s + own_s, self._predictor.input_floor_s(Case(self._world)))

    def layout(self, degrees: _Degrees, replayed: dict[Scenario, float]) -> Layout:
        memory, parts, step_s = self._memory, degrees.parts, self._step_s(degrees, replayed)
        states = memory.state_bytes(degrees.pieces, degrees.data, degrees.sharded)
        total = None
        if states is not None and memory.activation_bytes is not None:
            batches, whole_pass = self._micro_batches(degrees), memory.activation_bytes * self._recording.tensor
            # The first stage holds as many micro-batches as there are stages.
            total = states + whole_pass * self._passes * min(degrees.pipeline, batches) / batches
        needed, usable = total or states, memory.usable_bytes
        fits = False if needed and usable and needed > usable else True if total and usable else None
        if degrees == self.as_recorded and fits is False and self._is_as_it_ran():
            fits = True
        ruled_out = f"needs {units.size(needed)} of {units.size(usable)} usable" if fits is False else None
        if self._shape.layers and degrees.pipeline > self._shape.layers:
            ruled_out = f"more stages than the {self._shape.layers} layers"
        data, model = self._data_traffic(degrees), self._model_traffic(degrees)
        return Layout(
            name=" × ".join(f"{name} {size}" for name, size in parts.items()),
            kind="hybrid" if len(parts) > 1 else next(iter(parts)),
            data=degrees.data,
            tensor=degrees.tensor,
            pipeline=degrees.pipeline,
            sharded=degrees.sharded,
            step_s=step_s,
            speedup=self._predictor.speedup(Case(self._world), step_s),
            state_bytes=states,
            memory_bytes=total,
            traffic_bytes=None if data is None or model is None else _sent_bytes(data + model),
            fits=fits,
            ruled_out=ruled_out,
            extrapolated=degrees != self.as_recorded or self._prediction.extrapolated,
        )

    def _is_as_it_ran(self) -> bool:
        """A job that ran with its memory nearly full still fits on more of the same GPUs."""
        request, recording = self._predictor.request, self._recording
        is_told = request.gpu_memory or request.activation_memory or request.parameters
        return not is_told and self._world >= recording.world_size


def _sent_bytes(traffic: Traffic) -> float:
    return sum(count * message.bytes * bus_factor(message.op, message.ranks) for count, message in traffic)
