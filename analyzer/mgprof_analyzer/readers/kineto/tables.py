"""Writes one trace into the store."""

from __future__ import annotations

import json

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import asdict

from mgprof_analyzer.model.timeline import Array, GpuEvents, HostEvents, Segments, pick
from mgprof_analyzer.readers.kineto.header import Header
from mgprof_analyzer.readers.kineto.spans import Layout
from mgprof_analyzer.readers.kineto.steps import PROFILER_STEP
from mgprof_analyzer.readers.kineto.trace import Trace
from mgprof_analyzer.readers.rows import insert_columns, insert_rows, objects, sql_text
from mgprof_analyzer.store import Store
from otel_mgprof import schema

_TEXT_COLUMNS = ("inputs", "config")  # they number details, which follow the names in kineto_texts


class Identity(Struct, frozen=True):
    trace: int
    file: str
    run: str
    rank: int
    is_capture: bool
    zero_ns: int


def write_events(
    store: Store,
    who: Identity,
    trace: Trace,
    header: Header,
    layout: Layout,
    counters: dict[tuple[str, str], list[float]],
) -> None:
    host, gpu = trace.host, trace.gpu
    names = trace.names.keys()
    texts = objects([*names, *map(_compact, trace.details.keys())])
    insert_columns(store, "kineto_texts", {"id": np.arange(len(texts)), "text": texts}, f"{who.trace} AS trace, *")
    for table, rows in (("kineto_gpu", gpu), ("kineto_ops", host), ("kineto_segments", layout.segments)):
        _insert(store, table, who, rows, len(names))
    insert_rows(
        store,
        "kineto_counters",
        [
            {"trace": who.trace, "kernel": kernel, "name": name, "value": sum(values) / len(values)}
            for (kernel, name), values in counters.items()
        ],
    )
    is_step = trace.named(PROFILER_STEP)
    numbers = layout.step[layout.step >= 0]
    row = {
        "trace": who.trace,
        "file": who.file,
        "run": who.run,
        "rank": who.rank,
        "is_capture": who.is_capture,
        "steps": is_step.sum(),
        "steps_ns": (host.end_ns - host.start_ns)[is_step].sum(),
        "first_step": numbers.min() if len(numbers) else None,
        "last_step": numbers.max() if len(numbers) else None,
        "start_ns": who.zero_ns,
        "end_ns": who.zero_ns + int(max(host.end_ns.max(initial=0), gpu.end_ns.max(initial=0))),
        "device": _device(header, gpu),
    }
    insert_rows(store, "kineto_traces", [row])


def write_spans(store: Store, who: Identity, trace: Trace, header: Header, layout: Layout) -> int:
    names, found = objects(trace.names.keys()), layout.collectives
    op, group = objects(each.op for each in found), objects(each.group for each in found)
    step, start, end, size, seq, peer, size_bytes = (
        np.array([(c.step, c.launch_ns, c.end_ns, c.group_size, c.seq, c.peer, c.bytes) for c in found], np.int64)
        .reshape(-1, 7)
        .T
    )
    # Collectives follow the other spans; `own` and `awaited` are rows among the collectives.
    own = np.append(np.full(len(layout.name), -1), np.arange(len(found)))
    awaited = np.append(layout.awaited, np.full(len(found), -1))
    is_pair = (op == schema.SEND) | (op == schema.RECV)
    columns = {
        "name": np.append(names[layout.name], op),
        "step": np.append(layout.step, step),
        "start_ns": np.append(layout.start_ns, start) + who.zero_ns,
        "end_ns": np.append(layout.end_ns, end) + who.zero_ns,
        "comm_group": pick(group, own, None),
        "group_size": pick(size, own),
        "seq": pick(seq, own),
        "peer": pick(peer, own),
        "bytes": pick(size_bytes, own),
        "wait_group": pick(group, awaited, None),
        "wait_seq": pick(seq, awaited),
        "wait_peer": pick(peer, awaited),
        "wait_op": pick(np.where(is_pair, op, None), awaited, None),  # type: ignore[call-overload]
    }
    optional = ("step", "group_size", "seq", "peer", "bytes", "wait_seq", "wait_peer")
    select = (
        f"* REPLACE ({', '.join(f'nullif({name}, -1) AS {name}' for name in optional)}), "
        f"{sql_text(who.run)} AS run, {who.rank} AS rank, nullif(seq >= 0, false) AS is_async, "
        f"hash({who.rank}, name, start_ns, end_ns, seq, peer) AS key"
    )
    insert_columns(store, "spans", columns, select)
    resource = {"run": who.run, "rank": who.rank, "world_size": header.world_size, "host": header.host}
    insert_rows(store, "resources", [resource | {"source": "kineto"}])
    return len(own)


def _insert(store: Store, table: str, who: Identity, rows: GpuEvents | HostEvents | Segments, names: int) -> None:
    columns: dict[str, Array] = {"id": np.arange(len(rows.start_ns), dtype=np.int32)}
    for name, column in asdict(rows).items():
        if name.endswith("_ns"):
            column = np.where(column >= 0, column + who.zero_ns, -1)
        elif name in _TEXT_COLUMNS:
            column = np.where(column > 0, column + names, 0)
        columns[name] = column
    insert_columns(store, table, columns, f"{who.trace} AS trace, *")


def _compact(detail: bytes) -> str:
    return (msgspec.json.format(detail, indent=-1) if b"\n" in detail else detail).decode(errors="replace")


def _device(header: Header, gpu: GpuEvents) -> str | None:
    if not len(gpu.device) or not header.devices:
        return None
    used = int(gpu.device[np.append(gpu.on_compute_stream(), 0)[0]])
    device = next((each for each in header.devices if each.get("id") == used), header.devices[0])
    plain = {key: value for key, value in device.items() if isinstance(value, int | str)}
    return json.dumps(plain, ensure_ascii=False).encode(errors="replace").decode()
