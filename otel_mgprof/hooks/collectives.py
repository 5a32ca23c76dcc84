"""A span for each collective, from its launch to its completion."""

from functools import partial
from itertools import starmap
from threading import get_ident, get_native_id
from types import MethodType
from typing import Any

import torch
from torch.distributed import Work

from otel_mgprof import schema
from otel_mgprof.capture.recorder import recorder
from otel_mgprof.capture.spans import Collective, now
from otel_mgprof.clock import Mark
from otel_mgprof.hooks import launches, model_facts
from otel_mgprof.hooks.backward import on_timeline
from otel_mgprof.hooks.dispatcher import intercept
from otel_mgprof.hooks.launches import DDP, FUNCTIONAL, OTHER, PUBLIC, REDUCER, identify
from otel_mgprof.hooks.operations import OPERATORS, Operation, first_tensor, storage_of
from otel_mgprof.hooks.patching import RAISED, Args, Patches

_futureless: set[tuple[str, str]] = set()  # operation and backend; asking again would cost an exception each time
_unbox_work = Work.unbox

Token = tuple[Collective, Operation, str, Args]


def _launch(operation: Operation, args: Args, on_gpu: bool) -> Token | None:
    """Runs with cold caches, hundreds of times in a step, so the usual path makes few calls."""
    if not (thread := recorder.thread):
        return None
    bucket = recorder.known_buckets.get(id(args[0][0])) if operation.may_be_bucket else None
    if bucket is not None and recorder.backward is not None:
        group, size, _ = bucket
        launcher, site, is_async = REDUCER, recorder.backward_site, True
    else:
        group, size, launcher, site, is_async = identify(operation, args)
    span = Collective(
        next(recorder.ids), operation.name, recorder.top, site, now(), None, False, 0, None, None,
        group, None, size, is_async, launcher is REDUCER,
    )  # fmt: skip
    if on_gpu and not _mark(span, args):
        return None
    if operation.peer_at is not None or operation.is_message:
        _address(span, operation, args)
    if not operation.is_message:
        span.seq = group.take_seq(None)
    if thread != get_ident() and not on_timeline():
        span.parent, span.is_async, span.attributes = None, True, {schema.THREAD_ID: get_native_id()}
    recorder.recent = span
    recorder.put(span)
    return span, operation, launcher, args


def _address(span: Collective, operation: Operation, args: Args) -> None:
    """For messages, and for operations with a root."""
    if operation.peer_at is not None:
        span.peer = span.group.global_rank(args[operation.peer_at])
    if operation.size_is_per_rank and span.bytes:
        span.bytes *= span.group.size
    if operation.is_message:
        recorder.batches.pipelined = recorder.batches.may_count = True
        if span.peer is not None:
            span.seq = span.group.take_seq((span.name, span.peer))


def _mark(span: Collective, args: Args) -> bool:
    """Returns False while a CUDA graph is being captured, when nothing really runs."""
    if not recorder.device and span.bytes and (tensor := first_tensor(args[0])) is not None:
        model_facts.notice_device([tensor])
    if device := recorder.device:
        if device.is_capturing():
            return False
        span.start_mark = device.mark()
        span.is_async = span.is_async or device.on_side_stream()
    return True


def finish(span: Collective, mark: Mark | None = None) -> Mark | None:
    """Returns the mark of its end, which whatever else ends here can share."""
    if span.start_mark and (device := recorder.device):
        mark = span.end_mark = mark or device.mark()
        if mark and mark.stream != device.training_stream and not span.group.blocks_host:
            recorder.works.aside[mark.stream] = span
    span.end = now()
    return mark


def _launched(token: Token, result: Any) -> None:
    span, operation, launcher, args = token
    if result is RAISED:
        _refused(span, operation)
        return
    is_bucket = recorder.backward is not None and recorder.uses_ddp and span.is_async and launcher is not FUNCTIONAL
    if is_bucket:
        recorder.buckets.append(span)
        if span.by_reducer and span.group.size == 1:
            finish(span, span.start_mark)  # there is nobody to send to or to wait for
            return
    works = recorder.works
    if span.start_mark and works.batch is not None:
        works.batch.append(span)
        return
    work = None if result is None else _unbox_work(result[1] if type(result) is tuple else result)
    if work is None:
        if is_bucket:
            recorder.buckets.remove(span)
        finish(span)  # NCCL has run it on the current stream
        return
    if not operation.is_message and (span.is_async or launcher is not PUBLIC):
        _watch(span, work, is_bucket or launcher is DDP)
    if launcher is PUBLIC or launcher is OTHER:
        works.link(work, [span])
    elif launcher is FUNCTIONAL:
        if (output := first_tensor(args[0])) is not None:
            works.link_output(storage_of(output), span)
    elif not span.is_watched and not is_bucket:
        finish(span)


def _refused(span: Collective, operation: Operation) -> None:
    span.failed = True
    span.end = now()
    if not operation.blocks and span.seq is not None:
        # It never started, so it takes no number that the other ranks lack.
        span.group.counts[(span.name, span.peer) if operation.is_message else None] = span.seq
        span.name = ""


def _watch(span: Collective, work: Any, is_ddps: bool) -> None:
    """Arranges to learn of the completion even if nobody waits in Python."""
    kind = (span.name, span.group.backend)
    if kind in _futureless:
        return
    try:
        future = work.get_future()
    except RuntimeError:
        _futureless.add(kind)
        return
    if span.start_mark and recorder.device and future.done():
        # NCCL's futures are done at launch. Watching one delays the reuse of its buffers, which DDP keeps anyway.
        if is_ddps and (mark := recorder.device.mark_after(future)):
            span.is_watched, span.end_mark, span.end = True, mark, now()
        return
    span.is_watched, recorder.works.last_watched = True, span
    # Sets `span.end` to the time of the call. Made of built-ins, because a Python frame on gloo's thread is costly.
    future.add_done_callback(partial(next, map(partial(setattr, span, "end"), starmap(now, [()]))))


def install(patches: Patches) -> None:
    launches.install(patches)
    for name in OPERATORS:
        operator = getattr(torch.ops.c10d, name).default
        intercept(patches, operator, MethodType(_launch, Operation.of(operator)), _launched)
