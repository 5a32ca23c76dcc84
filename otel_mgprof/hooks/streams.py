"""`comm_wait` for a collective on a side stream, as FSDP's are: training waits for an event behind it, not a Work."""

from sys import _getframe
from typing import Any

import torch

from otel_mgprof.capture.recorder import recorder
from otel_mgprof.capture.sites import sites
from otel_mgprof.capture.spans import Collective, now
from otel_mgprof.hooks.backward import on_timeline
from otel_mgprof.hooks.patching import Args, Kwargs, Patches

_BEHIND = "_mgprof_behind"  # on an event: the last collective before it on its stream


def _handle(args: Args, kwargs: Kwargs) -> Any:
    stream = args[1] if len(args) > 1 else kwargs.get("stream")
    if stream is None and recorder.device:
        return recorder.device.current_stream()
    return getattr(stream, "cuda_stream", None)


def _record(args: Args, kwargs: Kwargs) -> None:
    if aside := recorder.works.aside:
        setattr(args[0], _BEHIND, aside.get(_handle(args, kwargs)))


def _wait(args: Args, kwargs: Kwargs) -> None:
    target: Collective | None = getattr(args[0], _BEHIND, None)
    device = recorder.device
    if not (target and device) or target.is_awaited or _handle(args, kwargs) != device.training_stream:
        return
    if on_timeline() and (mark := device.border()):
        target.is_awaited = True
        wait = recorder.begin_wait(target, sites.find(_getframe(2), recorder.top), now(), mark)
        # The host goes on at once. The device stands here until the collective's own end, so that mark serves twice.
        wait.end_mark, wait.end = target.end_mark, wait.start


def install(patches: Patches) -> None:
    patches.before(torch.cuda.Event, "record", _record)
    patches.before(torch.cuda.Event, "wait", _wait)
