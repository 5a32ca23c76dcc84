"""`h2d` and `device_sync`, and the device clock. Installed only in a process that trains on a GPU."""

from collections.abc import Callable
from contextlib import ExitStack
from sys import _getframe
from typing import Any

import torch

from otel_mgprof import schema
from otel_mgprof.capture.recorder import recorder
from otel_mgprof.capture.run import Run
from otel_mgprof.capture.sites import sites
from otel_mgprof.capture.spans import Span
from otel_mgprof.clock.cuda import CudaClock
from otel_mgprof.hooks import streams
from otel_mgprof.hooks.backward import on_timeline
from otel_mgprof.hooks.patching import Args, Enter, Kwargs, Patches, bracket, uncompiled

_READS = ("item", "tolist", "__bool__", "__float__", "__int__")


class _InstanceOnly:
    """Wraps a method only when reached through a tensor.

    `torch.Tensor.to` must stay the same object, because `__torch_function__` tables are keyed by it.
    """

    def __init__(self, original: Any, enter: Enter) -> None:
        self._original = original
        self._wrapper: Any = bracket(original, enter, recorder.leave)

    @uncompiled
    def __get__(self, tensor: object, owner: type | None = None) -> Any:
        return self._original if tensor is None else self._wrapper.__get__(tensor)


def _begin(name: str, copied: torch.Tensor | None = None) -> Span | None:
    top = recorder.top
    if not on_timeline() or (top and top.name in (name, schema.CHECKPOINT, schema.COMPILE, schema.EVAL)):
        return None
    size = None if copied is None else copied.numel() * copied.element_size()
    inner = recorder.opaque
    span = recorder.enter(name, sites.find(_getframe(2)))
    span.attributes = None if size is None else {schema.TRANSFER_BYTES: size}
    if not inner:
        recorder.batches.note(span)
    return span


def _read(args: Args, kwargs: Kwargs) -> Span | None:
    return _begin(schema.DEVICE_SYNC) if args[0].is_cuda else None


def _cpu(args: Args, kwargs: Kwargs) -> Span | None:
    return _begin(schema.DEVICE_SYNC, args[0]) if args[0].is_cuda else None


def _cuda(args: Args, kwargs: Kwargs) -> Span | None:
    return _begin(schema.H2D, args[0]) if args[0].is_cpu else None


def _to(args: Args, kwargs: Kwargs) -> Span | None:
    target = args[1] if len(args) > 1 else kwargs.get("device")
    match target:
        case torch.device():
            kind = target.type
        case str():
            kind = target.partition(":")[0]
        case int():
            kind = "cuda"
        case torch.Tensor():
            kind = target.device.type
        case _:
            return None
    if kind == "cuda":
        return _cuda(args, kwargs)
    blocking = not (kwargs.get("non_blocking") or any(argument is True for argument in args[2:4]))
    return _cpu(args, kwargs) if kind == "cpu" and blocking else None


def _synchronize(args: Args, kwargs: Kwargs) -> Span | None:
    return _begin(schema.DEVICE_SYNC)


def attach(run: Run, device: int, installed: ExitStack) -> None:
    run.cuda_device = device
    properties = torch.cuda.get_device_properties(device)
    run.device_id = f"GPU-{properties.uuid}"
    recorder.state(
        {
            schema.DEVICE_NAME: properties.name,
            schema.DEVICE_ID: run.device_id,
            schema.DEVICE_CAPABILITY: f"{properties.major}.{properties.minor}",
            schema.DEVICE_SMS: properties.multi_processor_count,
            schema.DEVICE_MEMORY: properties.total_memory,
        }
    )
    installed.close()  # an earlier run's
    patches = installed.enter_context(Patches())
    enters: dict[str, Callable[..., Any]] = {"to": _to, "cuda": _cuda, "cpu": _cpu} | dict.fromkeys(_READS, _read)
    for name, enter in enters.items():
        patches.set(torch.Tensor, name, _InstanceOnly(getattr(torch.Tensor, name), enter))
    # Dynamo knows `torch.cuda.synchronize` by identity, so what it calls is patched instead.
    patches.bracket(torch._C, "_cuda_synchronize", _synchronize, recorder.leave)
    patches.bracket(torch._C, "_accelerator_synchronizeDevice", _synchronize, recorder.leave)
    patches.bracket(torch.cuda.Stream, "synchronize", _synchronize, recorder.leave)
    if run.settings.clock != "host":
        _start_clock(CudaClock(device, synchronize=run.settings.clock == "sync"), patches)
        recorder.state({schema.CLOCK: f"cuda_{run.settings.clock}"})


def _start_clock(clock: CudaClock, patches: Patches) -> None:
    streams.install(patches)
    patches.before(torch.cuda.CUDAGraph, "capture_begin", lambda *_: clock.begin_capture())
    patches.after(torch.cuda.CUDAGraph, "capture_end", lambda *_: clock.end_capture())
    if torch.cuda.is_current_stream_capturing():
        clock.begin_capture()
    recorder.device = clock
