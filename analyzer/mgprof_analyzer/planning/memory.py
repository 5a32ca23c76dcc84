"""What a GPU must hold, and the largest batch that fits."""

from __future__ import annotations

import math
import re

from msgspec import Struct

from mgprof_analyzer.planning.predictor import Case, Predictor
from mgprof_analyzer.planning.recording import Recording
from mgprof_analyzer.planning.request import missing
from mgprof_analyzer.planning.results import LargestBatch
from otel_mgprof import schema

USABLE_SHARE = 0.9  # the rest is for the CUDA context, NCCL's buffers and fragmentation
UNKNOWN_LAYERS = 12
_STATE_COPIES = {r"adafactor": 0.0, r"8bit": 0.5, r"sgd|lion|adagrad|muon": 1.0}  # all others keep two, as Adam does


class Memory(Struct, frozen=True):
    weight_bytes: float | None  # of the whole model, as are the next two
    gradient_bytes: float
    optimizer_bytes: float
    activation_bytes: float | None  # on a recorded GPU
    usable_bytes: float | None
    layers: int

    def state_bytes(self, pieces: int, replicas: int, is_sharded: bool) -> float | None:
        """On each GPU, with the model cut into `pieces` by tensor and pipeline parallelism."""
        if self.weight_bytes is None:
            return None
        whole = (self.weight_bytes + self.gradient_bytes + self.optimizer_bytes) / pieces
        if replicas == 1:
            return whole
        if is_sharded:  # two layers are gathered at a time
            return whole / replicas + (self.weight_bytes + self.gradient_bytes) / pieces * min(1, 2 / self.layers)
        return whole + self.gradient_bytes / pieces  # DDP's buckets are a second copy


def model_memory(predictor: Predictor, layers: int | None) -> Memory:
    recording, request, caveats = predictor.recording, predictor.request, predictor.caveats
    optimizer = str(recording.report.run.settings.get(schema.OPTIMIZER_CLASS, "Adam"))
    copies = next((count for name, count in _STATE_COPIES.items() if re.search(name, optimizer, re.I)), 2.0)
    trained = recording.trained_bytes or 0.0
    limit = request.gpu_memory or recording.gpu_memory_bytes
    states = Memory(recording.weight_bytes, trained, copies * trained, None, None, layers or UNKNOWN_LAYERS)
    activations = request.activation_memory or _recorded_activations(recording, states)
    if states.weight_bytes is None:
        caveats.unknown["layouts.state_bytes"] = "the trace does not give the whole model's size; give --parameters"
    else:
        caveats.assume(
            f"{optimizer} keeps {copies:g} values for each trained weight, in the weights' precision, and "
            f"{USABLE_SHARE:.0%} of a GPU's memory can be used."
        )
    if activations is None:
        caveats.unknown["layouts.memory_bytes"] = "the trace does not show the activations; give --activation-memory"
    if limit is None:
        caveats.unknown["layouts.fits"] = "the trace names no GPU; give --gpu-memory"
    return Memory(
        states.weight_bytes, trained, states.optimizer_bytes, activations, limit and limit * USABLE_SHARE, states.layers
    )


def _recorded_states(recording: Recording, memory: Memory) -> float | None:
    return memory.state_bytes(recording.replica_size, recording.replicas, recording.is_sharded)


def _recorded_activations(recording: Recording, memory: Memory) -> float | None:
    """The peak, less what does not grow with the batch. Gradients are left in: they may not exist at the peak yet."""
    states, peak = _recorded_states(recording, memory), recording.peak_memory_bytes
    if states is None or peak is None:
        return None
    rest = peak - states + (memory.gradient_bytes / recording.shards if recording.passes == 1 else 0)
    return rest if rest > 0 else None


def largest_batch(predictor: Predictor, memory: Memory) -> LargestBatch | None:
    recording = predictor.recording
    states, batch = _recorded_states(recording, memory), recording.pass_samples
    if not (states and batch and memory.activation_bytes and memory.usable_bytes):
        needs = {
            "a trace that counts samples": batch,
            "--parameters": states,
            "--activation-memory": memory.activation_bytes,
            "--gpu-memory": memory.usable_bytes,
        }
        predictor.caveats.unknown["largest_batch"] = "needs " + missing(needs)
        return None
    sample_bytes = memory.activation_bytes / batch
    samples = max(0, math.floor((memory.usable_bytes - states) / sample_bytes))
    peak = recording.peak_memory_bytes
    if peak and not predictor.request.activation_memory and peak <= memory.usable_bytes / USABLE_SHARE:
        samples = max(samples, round(batch))  # it ran
    case = Case(recording.world_size, batch=samples / batch)
    return LargestBatch(
        samples=samples,
        recorded_samples=batch,
        memory_bytes=states + samples * sample_bytes,
        speedup=predictor.speedup(case, predictor.step_s([case])[0]) if samples else None,
    )
