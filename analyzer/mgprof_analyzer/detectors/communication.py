"""Time lost to communication itself. Each collective counts towards one finding only."""

from __future__ import annotations

from collections.abc import Iterator

from mgprof_analyzer import units
from mgprof_analyzer.detectors.culprits import Culprits, all_fixed
from mgprof_analyzer.detectors.exposed import communication_bound
from mgprof_analyzer.detectors.links import slow_link
from mgprof_analyzer.detectors.suspicion import LEAST_SHARE, Suspicion
from mgprof_analyzer.measure.arrays import take
from mgprof_analyzer.measure.measurements import Steady
from mgprof_analyzer.measure.strategy import SHARDED, TENSOR, parallel_degrees
from mgprof_analyzer.measure.traffic import Traffic
from mgprof_analyzer.measure.vocabulary import WAITING
from mgprof_analyzer.model.scenario import Remove, Scenario, Selection, SetTransfer
from mgprof_analyzer.replay.costs import selected
from otel_mgprof import schema

_BARRIERS = Selection(ops=(schema.BARRIER,))
_SMALL = Selection(max_bytes=2**17 - 1, outside=(Selection(ops=(schema.BARRIER, schema.SEND)),))
_MANY = 16  # a step, on a rank


def detect(steady: Steady, culprits: list[Culprits]) -> Iterator[Suspicion]:
    if steady.share(*WAITING) < LEAST_SHARE or not (steady.summary.traffic.size != 1).any():
        return
    claimed = [_BARRIERS]
    if len(barriers := _traffic(steady, _BARRIERS)):
        yield _barriers(steady, barriers, all_fixed(culprits))
    if steady.per_rank_step((small := _traffic(steady, _SMALL)).members) >= _MANY:
        claimed.append(_SMALL)
        yield _small_collectives(steady, small, all_fixed(culprits))
    if link := slow_link(steady):
        yield link
    if len(rest := _traffic(steady, Selection(outside=tuple(claimed)))):
        yield communication_bound(steady, rest, SetTransfer(outside=tuple(claimed)), link.fix if link else ())


def _traffic(steady: Steady, selection: Selection) -> Traffic:
    traffic = steady.summary.traffic
    return take(traffic, selected(selection, traffic, traffic.mean_bytes, steady.vocabulary))


def _heaviest(steady: Steady, traffic: Traffic) -> tuple[str, str | None]:
    """The operation and the call site that take most time."""
    sites = traffic.by("op", "site")
    row = (sites.exposed_s + sites.transfer_s).argmax()
    return steady.vocabulary.names[sites.op[row]], steady.facts.sites.get(int(sites.site[row]))


def _barriers(steady: Steady, barriers: Traffic, given: Scenario) -> Suspicion:
    count, seconds = steady.per_rank_step(barriers.members), steady.share(schema.BARRIER) * steady.step_s
    return Suspicion(
        kind="synchronization_bound",
        summary=f"Each rank passes {count:.3g} barriers a step, and stands in them for {units.seconds(seconds)}.",
        evidence={"barriers_per_step": round(count, 2), "barrier_s": seconds},
        fix_type="communication",
        complexity=1,
        actions=(
            "Remove `dist.barrier()` from the training loop: collectives already keep the ranks in order.",
            "Keep one only where a rank reads a file that another wrote.",
        ),
        phase=schema.BARRIER,
        location=_heaviest(steady, barriers)[1],
        fix=(Remove(ops=_BARRIERS.ops),),
        given=given,
    )


def _small_collectives(steady: Steady, small: Traffic, given: Scenario) -> Suspicion:
    count, mean_bytes = steady.per_rank_step(small.members), float(small.bytes.sum() / small.count.sum())
    each_s = float(small.transfer_s.sum() / small.count.sum())
    op, location = _heaviest(steady, small)
    degrees = parallel_degrees(steady)
    if op in (schema.ALL_GATHER, schema.REDUCE_SCATTER) and SHARDED in degrees:
        first = "Shard larger units: call `fully_shard` on whole blocks or lists of them, not on single layers."
    elif TENSOR in degrees:
        first = "Use fewer tensor-parallel ranks, or larger micro-batches, so that each message carries more."
    else:
        first = f"Put the tensors into one buffer (`torch.cat`) and call `{op}` once."
    return Suspicion(
        kind="small_collectives",
        summary=(
            f"Each rank makes {count:.0f} small collective calls a step, mostly {op}. At {units.size(mean_bytes)} and "
            f"{units.seconds(each_s)} each, they pay for latency, not for bytes."
        ),
        evidence={"calls_per_step": round(count, 1), "message_bytes": mean_bytes, "transfer_s": each_s},
        fix_type="communication",
        complexity=3,
        actions=(first, "Reduce metrics only in the steps that log them."),
        phase=op,
        location=location,
        fix=(Remove(max_bytes=_SMALL.max_bytes, outside=_SMALL.outside, keep_last=True),),
        given=given,
    )
