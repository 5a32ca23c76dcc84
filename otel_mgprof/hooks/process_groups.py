"""Joins the shared run when the default process group appears, and names groups."""

import time
from collections import Counter
from typing import Any

from torch.distributed import distributed_c10d as c10d

from otel_mgprof.capture.recorder import recorder
from otel_mgprof.capture.spans import Group
from otel_mgprof.hooks.patching import Args, Kwargs, Patches
from otel_mgprof.lifecycle import lifecycle

SETTLE_S, SETTLE_TRIES = 0.05, 4

_uses: Counter[str] = Counter()  # torch reuses names after `destroy_process_group`


def add(group: Any) -> Group:
    ranks = c10d._world.pg_group_ranks.get(group, {})
    members = sorted(ranks, key=ranks.__getitem__)
    description = "" if group.group_desc in ("undefined", "default_pg") else group.group_desc
    if group is c10d._world.default_pg:
        name = "world"
    else:
        # Disjoint groups made by one call can share torch's name, but not their first member.
        name = f"{description or 'group'}.{group.group_name[:8]}@{min(members, default=0)}"
    _uses[name] += 1
    if _uses[name] > 1:
        name += f"#{_uses[name]}"
    backend = str(c10d._world.pg_map.get(group, ("",))[0])
    return recorder.groups.setdefault(group.group_name, Group(name, group.size(), members, backend, description))


def _default_changed(args: Args = (), result: object = None) -> None:
    group = c10d._world.default_pg
    if group is None:
        recorder.groups.clear()
        recorder.known_buckets.clear()
        return
    backend, store = c10d._world.pg_map[group]
    # These two have only a placeholder for a store.
    if lifecycle.join(None if backend in ("mpi", "fake") else store, group.rank(), group.size()):
        _uses.clear()


def _let_workers_finish(args: Args, kwargs: Kwargs) -> None:
    """Gloo's destructor holds the GIL while it joins its threads, so one that still needs the GIL would hang it."""
    span, recorder.works.last_watched = recorder.works.last_watched, None
    if span is None:
        return
    for _ in range(SETTLE_TRIES):
        was_over = span.end  # its thread then still has to free it
        time.sleep(SETTLE_S)
        if was_over:
            return


def install(patches: Patches) -> None:
    patches.before(c10d.ProcessGroup, "shutdown", _let_workers_finish)
    patches.after(c10d, "_update_default_pg", _default_changed)
    _default_changed()
