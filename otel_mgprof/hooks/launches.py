"""What a call of a `c10d` operator is: its group and size, who made it, and whether they go on without waiting."""

import weakref
from functools import partial
from sys import _getframe
from types import FrameType

from torch import Tensor, distributed
from torch._C._distributed_c10d import Reducer
from torch.distributed import ProcessGroup, distributed_c10d

from otel_mgprof import schema
from otel_mgprof.capture.recorder import recorder
from otel_mgprof.capture.sites import sites
from otel_mgprof.capture.spans import Collective, Group, Site
from otel_mgprof.hooks import model_facts, process_groups
from otel_mgprof.hooks.operations import Operation, first_tensor, size_of
from otel_mgprof.hooks.patching import Args, Patches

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
_unbox_group = ProcessGroup.unbox


def identify(operation: Operation, args: Args) -> tuple[Group, int, str, Site | None, bool]:
    """Group, bytes, launcher, call site, and whether it is async."""
    process_group = _unbox_group(args[operation.group_at])
    group = recorder.groups.get(process_group.group_name) or process_groups.add(process_group)
    tensors = [] if operation.sized_at is None else args[operation.sized_at]
    size, top = size_of(tensors), recorder.top
    if size > recorder.largest[operation.name] and top and top.name in (schema.FORWARD, schema.BACKWARD):
        model_facts.describe_message(operation.name, size, first_tensor(tensors))
    caller: FrameType | None
    try:
        caller = _getframe(3)
        launcher = _launchers.get(file := caller.f_code.co_filename) or _learn_launcher(file)
    except ValueError:  # the engine's thread runs no Python of its own
        caller, launcher = None, REDUCER
    if launcher is REDUCER:
        if recorder.uses_ddp and operation.name == schema.ALL_REDUCE:
            _remember_bucket(operation, tensors[0], group, size)
            return group, size, REDUCER, recorder.backward_site, True
        launcher, is_async = FUNCTIONAL, True  # the backward of one
    elif launcher is PUBLIC and caller:
        at = operation.async_at
        # A trailing default is left out.
        is_async = _is_async(operation, caller) if at is None else len(args) <= at or args[at] is True
    elif launcher is DDP:
        is_async = _note_ddp(operation)
    else:
        is_async = not operation.blocks
    site = sites.find(caller, top) or (recorder.backward_site if recorder.backward else None)
    return group, size, launcher, site, is_async


def _remember_bucket(operation: Operation, tensor: Tensor, group: Group, size: int) -> None:
    """DDP launches the same tensors in every step, so torch is asked about each only once."""
    if operation.may_be_bucket and not tensor.is_sparse:
        known = recorder.known_buckets
        known[id(tensor)] = group, size, weakref.ref(tensor, partial(known.pop, id(tensor)))


def _learn_launcher(file: str) -> str:
    return _launchers.setdefault(file, _LAUNCHERS.get(file.removeprefix(sites.torch_folder), OTHER))


def _is_async(operation: Operation, caller: FrameType) -> bool:
    """For a function of torch.distributed whose operator has no argument that says so."""
    if operation.is_message:
        outer = caller.f_back
        return not (outer and outer.f_code.co_filename == C10D_FILE and outer.f_code.co_name in ("send", "recv"))
    return not operation.blocks and bool(caller.f_locals.get("async_op", False))


def _note_ddp(operation: Operation) -> bool:
    """Returns whether DDP goes on without waiting."""
    recorder.uses_ddp = True
    if type(earlier := recorder.recent) is Collective and earlier.is_watched and not earlier.end:
        earlier.is_async = True  # DDP keeps two broadcasts in flight
    return operation.name == schema.ALL_REDUCE


def install(patches: Patches) -> None:
    for owner, rerouting in ((distributed, "_register_comm_hook"), (Reducer, "_update_process_group")):
        patches.before(owner, rerouting, lambda *_: recorder.known_buckets.clear())
