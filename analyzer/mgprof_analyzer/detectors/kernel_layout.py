"""`layout`: time spent on moving data without changing it."""

from __future__ import annotations

from collections.abc import Iterator

from mgprof_analyzer.detectors.kernel_gains import Advice, opportunity
from mgprof_analyzer.detectors.suspicion import Suspicion
from mgprof_analyzer.measure.measurements import Measurements

_CHANNELS_LAST = (
    "Move the model and its inputs to `memory_format=torch.channels_last`. Batch norm often gets faster too, "
    "which comes on top."
)
_KEEP_ORDER = "Keep tensors in the order that their consumer reads, or let `torch.compile` fold the copy into it."
_CONTIGUOUS = "Drop `.contiguous()` where the next operator takes strides; `.reshape()` after a transpose copies too."
_PIN = "Set `pin_memory=True` on the DataLoader, and copy with `.to(device, non_blocking=True)`."
_ADVICE = {
    "conversions": Advice("conversions between NCHW and NHWC", (_CHANNELS_LAST,), 2),
    "transposes": Advice("transposes", (_KEEP_ORDER,), 5),
    "strided_copies": Advice("copies that make tensors contiguous", (_CONTIGUOUS, _KEEP_ORDER), 4),
    "pageable": Advice("copies to and from pageable memory", (_PIN,), 1),
}


def detect(measurements: Measurements) -> Iterator[Suspicion]:
    return opportunity(measurements, "layout", "the copies cost nothing", _ADVICE)
