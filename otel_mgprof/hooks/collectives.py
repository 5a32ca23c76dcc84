"""A span for each collective, from its launch to its completion."""

from functools import partial
from itertools import starmap
from sys import _getframe
from threading import get_ident, get_native_id
from types import FrameType, MethodType
from typing import Any

import torch
from torch.distributed import ProcessGroup, Work, distributed_c10d

from otel_mgprof import schema
from otel_mgprof.capture.recorder import recorder
from otel_mgprof.capture.sites import sites
from otel_mgprof.capture.spans import Collective, now
from otel_mgprof.clock import Mark
from otel_mgprof.hooks import model_facts, process_groups
from otel_mgprof.hooks.backward import on_timeline
from otel_mgprof.hooks.dispatcher import intercept
from otel_mgprof.hooks.operations import OPERATORS, Operation, first_tensor, size_of, storage_of
from otel_mgprof.hooks.patching import RAISED, Args, Patches

C10D_FILE = distributed_c10d.__file__

# Who launched a collective tells who will wait for it.
PUBLIC = "public"  # a function of torch.distributed: Python waits on the Work
REDUCER = "reducer"  # DDP's buckets: C++ waits, at the end of backward
DDP = "ddp"  # DDP's broadcasts and checks: C++ waits, at once
FUNCTIONAL = "functional"  # `wait_tensor` waits on the output
OTHER = "other"  # a method of the group, called directly

_LAUNCHERS = {
    "distributed/distributed_c10d.py": PUBLIC,
    "autograd/graph.py": REDUCER,
    "nn/parallel/distributed.py": DDP,
    "distributed/utils.py": DDP,
    "_ops.py": FUNCTIONAL,
}
_launchers: dict[str, str] = {}  # by the caller's whole path
_futureless: set[tuple[str, str]] = set()  # operation and backend; asking again would cost an exception each time
_unbox_group, _unbox_work = ProcessGroup.unbox, Work.unbox
_name_of = vars(ProcessGroup)["group_name"].fget

Token = tuple[Collective, Operation, str, Args]


def _learn_launcher(file: str) -> str:
    return _launchers.setdefault(file, _LAUNCHERS.get(file.removeprefix(sites.torch_folder), OTHER))


def _is_async(operation: Operation, caller: FrameType) -> bool:
    """For a function of torch.distributed whose operator has no argument that says so."""
    if operation.is_message:
        outer = caller.f_back
        return not (outer and outer.f_code.co_filename == C10D_FILE and outer.f_code.co_name in ("send", "recv"))
    return not operation.blocks and bool(caller.f_locals.get("async_op", False))


def _launch(operation: Operation, args: Args, on_gpu: bool) -> Token | None:
    """Runs with cold caches, hundreds of times in a step, so the usual path makes few calls."""
    if not (thread := recorder.thread):
        return None
    process_group = _unbox_group(args[operation.group_at])
    group = recorder.groups.get(_name_of(process_group)) or process_groups.add(process_group)
    tensors = [] if operation.sized_at is None else args[operation.sized_at]
    size = size_of(tensors)
    caller: FrameType | None
    try:
        caller = _getframe(2)
        launcher = _launchers.get(file := caller.f_code.co_filename) or _learn_launcher(file)
    except ValueError:  # the engine's thread runs no Python of its own
        caller, launcher = None, REDUCER
    name, top = operation.name, recorder.top
    if by_reducer := launcher is REDUCER and recorder.uses_ddp and name == schema.ALL_REDUCE:
        site, is_async = recorder.backward_site, True
    else:
        site = sites.find(caller, top) or (recorder.backward_site if recorder.backward else None)
        if launcher is REDUCER:
            launcher, is_async = FUNCTIONAL, True  # the backward of one
        elif launcher is PUBLIC and caller:
            at = operation.async_at
            # A trailing default is left out.
            is_async = _is_async(operation, caller) if at is None else len(args) <= at or args[at] is True
        elif launcher is DDP:
            is_async = _note_ddp(operation)
        else:
            is_async = not operation.blocks
    if size > recorder.largest[name] and top and top.name in (schema.FORWARD, schema.BACKWARD):
        model_facts.describe_message(name, size, first_tensor(tensors))
    span = Collective(
        next(recorder.ids), name, top, site, now(), None, False, 0, None, None, group, None, size, is_async, by_reducer
    )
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


def _note_ddp(operation: Operation) -> bool:
    """Returns whether DDP goes on without waiting."""
    recorder.uses_ddp = True
    if type(earlier := recorder.recent) is Collective and earlier.is_watched and not earlier.end:
        earlier.is_async = True  # DDP keeps two broadcasts in flight
    return operation.name == schema.ALL_REDUCE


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
    for name in OPERATORS:
        operator = getattr(torch.ops.c10d, name).default
        intercept(patches, operator, MethodType(_launch, Operation.of(operator)), _launched)
