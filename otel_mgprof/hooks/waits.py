"""`comm_wait`, and the end of collectives whose completion only a wait reveals."""

from sys import _getframe
from typing import Any

import torch
from torch.distributed import ProcessGroup, Work

from otel_mgprof import schema
from otel_mgprof.capture.recorder import recorder
from otel_mgprof.capture.sites import sites
from otel_mgprof.capture.spans import Collective, Wait, now
from otel_mgprof.hooks.backward import on_timeline
from otel_mgprof.hooks.collectives import finish
from otel_mgprof.hooks.dispatcher import intercept
from otel_mgprof.hooks.operations import storage_of
from otel_mgprof.hooks.patching import RAISED, Args, Kwargs, Patches

Token = tuple[list[Collective], Wait | None, Any]


def _stops_only_a_side_stream(span: Collective) -> bool:
    device = recorder.device
    return bool(device and device.on_side_stream() and not span.group.blocks_host)


def _begin(spans: list[Collective], work: Any) -> Token:
    if spans[0].start_mark and _stops_only_a_side_stream(spans[0]):
        return spans, None, work
    start, mark, wait = now(), recorder.border(), None
    if on_timeline():
        # Of a batch, a receive is what can take long.
        target = next((span for span in spans if span.name == schema.RECV), spans[-1])
        wait = recorder.begin_wait(target, sites.find(_getframe(2), recorder.top), start, mark)
    for span in spans:
        span.waited_at, span.waited_mark = start, mark
    return spans, wait, work


def _end(token: Token, result: object) -> None:
    spans, wait, work = token
    mark = None
    for span in spans:
        if result is RAISED:
            span.failed = True
        elif span.seq is None:
            span.peer = span.group.global_rank(work._source_rank())
            span.seq = span.group.take_seq((span.name, span.peer))
        if not span.end:
            mark = finish(span, mark)
            span.latest = span.end
    if wait:
        wait.end_mark = (
            mark if mark and wait.start_mark and mark.stream == wait.start_mark.stream else recorder.border()
        )
        wait.end = now()


def _wait_on_work(args: Args, kwargs: Kwargs) -> Token | None:
    spans = recorder.works.claim(args[0])
    if not spans:
        return None
    return _begin(spans, args[0]) if spans[0].is_async else (spans, None, args[0])


def _wait_on_tensor(args: Args, on_gpu: bool) -> Token | None:
    span = recorder.works.claim_output(storage_of(args[0]))
    return _begin([span], None) if span else None


def _start_batch(args: Args, result: object) -> None:
    if result is not RAISED:
        recorder.works.batch = []


def _end_batch(args: Args, work: object) -> None:
    """NCCL launches a batch here, and gives one Work for all of it."""
    spans, recorder.works.batch = recorder.works.batch, None
    if spans and work is not None and work is not RAISED:
        for span in spans:
            span.is_async = True
        recorder.works.link(work, spans)
        return
    for span in spans or ():
        finish(span)


def install(patches: Patches) -> None:
    for kind in (Work, *Work.__subclasses__()):
        if "wait" in vars(kind) and kind.__module__.startswith("torch."):
            patches.bracket(kind, "wait", _wait_on_work, _end)
    patches.after(ProcessGroup, "_start_coalescing", _start_batch)
    patches.after(ProcessGroup, "_end_coalescing", _end_batch)
    intercept(patches, torch.ops._c10d_functional.wait_tensor.default, _wait_on_tensor, _end)
