"""`communication_bound`: transfers that no compute covers."""

from __future__ import annotations

from msgspec.structs import replace

from mgprof_analyzer import units
from mgprof_analyzer.detectors.suspicion import Suspicion
from mgprof_analyzer.measure.arrays import take
from mgprof_analyzer.measure.measurements import Steady
from mgprof_analyzer.measure.strategy import SHARDED, TENSOR, group_roles
from mgprof_analyzer.measure.traffic import Traffic
from mgprof_analyzer.measure.vocabulary import WAITING
from mgprof_analyzer.model.bandwidth import bus_factor
from mgprof_analyzer.model.report import Evidence
from mgprof_analyzer.model.scenario import Scenario, SetTransfer
from otel_mgprof import schema

_WIDE = ("float32", "float64")
_LARGER_BATCH = "Do more compute between exchanges: a larger batch on each rank, or gradient accumulation."


def communication_bound(steady: Steady, traffic: Traffic, fix: SetTransfer, given: Scenario) -> Suspicion:
    kinds = traffic.by("op", "size")
    exposed = kinds.exposed_transfer_s * kinds.members / kinds.count
    exposed_s = steady.per_rank_step(exposed)
    top = take(kinds, exposed.argmax(keepdims=True))
    sites = take(traffic, (traffic.op == top.op) & (traffic.size == top.size)).by("site")
    op, size, mean_bytes = steady.vocabulary.names[top.op[0]], int(top.size[0]), float(top.mean_bytes[0])
    # The rank that waits least waits only for transfers, so its waiting shows where they are exposed.
    is_present = steady.summary.totals.steps > 0
    phase = max((op, *schema.WAITS), key=lambda name: steady.rank_s(name)[is_present].min())
    calls = steady.per_rank_step(top.members)
    evidence: Evidence = {"op": op, "exposed_s": exposed_s, "calls_per_step": round(calls, 1)}
    summary = f"Transfers that no compute covers take {units.seconds(exposed_s)} a step, mostly {op}"
    if mean_bytes > 0:
        evidence["volume_per_step_bytes"] = mean_bytes * calls
        summary += f" of {units.size(mean_bytes * calls)}"
        if size > 1:
            evidence["bus_bandwidth_bytes_per_s"] = busbw = float(top.bytes[0] / top.transfer_s[0]) * bus_factor(
                op, size
            )
            summary += f" at a bus bandwidth of {units.rate(busbw)}"
    if best_s := steady.machine and steady.machine.transfer_s(op, size, int(mean_bytes) if mean_bytes > 0 else None):
        evidence["link_share"] = link_share = best_s * float(top.count[0] / top.transfer_s[0])
        summary += f", {link_share:.0%} of what the link can do"

    actions = _actions(steady, top, phase, fix)
    if is_partial := traffic.partial.sum() > traffic.count.sum() / 2:
        summary += ". Any part of that may be waiting for ranks whose traces are missing"
        actions = {"Analyse the traces of all ranks together, to tell a late rank from a slow transfer.": (), **actions}
    elif (waiting_s := steady.share(*WAITING) * steady.step_s - exposed_s) > exposed_s / 4:
        summary += f". Another {units.seconds(waiting_s)} go to waiting for later ranks, and to handling the results"
    return Suspicion(
        kind="communication_bound",
        summary=f"{summary}.",
        evidence=evidence,
        fix_type="communication",
        complexity=4,
        actions=tuple(actions),
        action_fixes=tuple(actions.values()),
        phase=phase,
        location=steady.facts.sites.get(int(sites.site[sites.exposed_transfer_s.argmax()])),
        fix=(fix,),
        given=given,
        model="replay with transfers that take no time",
        is_measured=True,
        warning_share=0.15,  # some communication is a necessary cost
        critical_share=0.3,
        max_severity="warning" if is_partial else "critical",
    )


def _actions(steady: Steady, top: Traffic, phase: str, fix: SetTransfer) -> dict[str, Scenario]:
    """Each with what it would change, where the replay can say."""
    op, role = steady.vocabulary.names[top.op[0]], group_roles(steady).get(steady.group_name(top.group[0]))

    def shrunk(factor: float, *ops: str) -> Scenario:
        return (replace(fix, factor=factor, ops=ops),)

    def halved(action: str, *ops: str) -> dict[str, Scenario]:
        """Nothing, where the messages are known to be narrow already."""
        dtypes = {each: steady.facts.settings.get(schema.OP_DTYPE + each, _WIDE[0]) for each in ops or (op,)}
        wide = [schema.SEND if each == schema.RECV else each for each, dtype in dtypes.items() if dtype in _WIDE]
        return {action: shrunk(0.5, *wide)} if wide else {}

    actions: dict[str, Scenario] = {}
    if phase == schema.GRAD_SYNC:
        syncs, waiting = steady.calls_per_step(schema.GRAD_SYNC), steady.share(schema.GRAD_SYNC)
        if syncs > 1.5:
            actions[
                f"Gradients are reduced {syncs:.0f} times a step: run all but the last backward under `no_sync()` "
                f"(about {1 / (1 - waiting * (1 - 1 / syncs)):.2f}×)."
            ] = ()
        # Accumulating spreads what is paid once a step over more samples.
        per_sample = 1 / (1 - steady.per_rank_step(steady.summary.totals.once_s) / steady.step_s * 3 / 4)
        return actions | {
            "If a larger global batch is acceptable, accumulate gradients over four times as many batches under "
            f"`no_sync()` (about {per_sample:.2f}× the samples a second).": (),
            **halved("Halve the bytes with `register_comm_hook(None, bf16_compress_hook)`."),
            "Lower `bucket_cap_mb` if one large bucket comes last, so that reducing starts earlier in backward.": (),
        }
    if op in (schema.SEND, schema.RECV):
        actions["Post sends and receives ahead of their use with `batch_isend_irecv`."] = ()
        actions |= halved("Send activations in half precision.")
    elif role == SHARDED:
        traffic = steady.summary.traffic
        gathers = take(traffic, traffic.op == steady.vocabulary.code(schema.ALL_GATHER))
        actions |= halved(
            "Communicate in bfloat16, with `MixedPrecisionPolicy`.", schema.ALL_GATHER, schema.REDUCE_SCATTER
        )
        kept = float((gathers.transfer_s * gathers.in_forward / gathers.count).sum() / gathers.transfer_s.sum())
        if 0 < kept < 0.9:
            reshard = "Set `reshard_after_forward=False` if memory allows, which saves the all-gathers of backward."
            actions[reshard] = shrunk(kept, schema.ALL_GATHER)
        if len(set(steady.facts.hosts.values())) > 1:
            actions["Shard only inside a host, and replicate across hosts (HSDP)."] = ()
    elif role == TENSOR:
        actions["Keep each tensor-parallel group inside one host, or use fewer ranks for it and shard the rest."] = ()
    else:
        actions[f"Launch the {op} with `async_op=True`, and wait only where its result is needed."] = ()
        actions |= halved("Send it in half precision.")
    return actions | {_LARGER_BATCH: ()}
