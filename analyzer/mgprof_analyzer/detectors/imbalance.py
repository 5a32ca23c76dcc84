"""`load_imbalance`: work is uneven, although no few ranks are at fault."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mgprof_analyzer import units
from mgprof_analyzer.detectors import words
from mgprof_analyzer.detectors.culprits import Culprits, all_fixed
from mgprof_analyzer.detectors.stages import bubble, heavy_stage
from mgprof_analyzer.detectors.suspicion import LEAST_SHARE, Suspicion
from mgprof_analyzer.measure.arrays import ratio
from mgprof_analyzer.measure.measurements import Steady
from mgprof_analyzer.measure.peers import peer_values
from mgprof_analyzer.measure.summary import VARYING
from mgprof_analyzer.model.scenario import Equalise, EvenSpans, Scenario
from otel_mgprof import schema

_LEAST_STEPS = 8
_LEAST_SPREAD = 0.06  # of a rank's compute from step to step; less is the jitter of any machine
_LEAST_RANK_SPREAD = 0.04  # from rank to rank; less is how equal devices differ
_OUTLIER = 8  # each step's largest excess over its median one; normal noise on thousands of ranks gives 5.5
_CONFINED = 4  # one phase's relative spread over that of the rest
_EVEN_OUT = (
    "Give all ranks equal work in each step: pack sequences to a fixed number of tokens, or batch by length.",
    "Accumulate gradients over several micro-batches, so that their differences average out.",
)
_QUIETEN = ("Give each rank cores of its own (`OMP_NUM_THREADS`, `taskset`), and keep other work off the hosts.",)


def detect(steady: Steady, culprits: list[Culprits]) -> Iterator[Suspicion]:
    given = all_fixed(culprits)
    if suspicion := _lasting(steady, culprits, given) or _varying(steady, given):
        given += suspicion.fix
        yield suspicion
    for find in (heavy_stage, bubble):
        if suspicion := find(steady, given):
            given += suspicion.fix
            yield suspicion


def _spread_s(steady: Steady) -> float:
    """The standard deviation of a rank's compute against its peers', from step to step."""
    totals, index = steady.summary.totals, VARYING.index("compute")
    return float(np.sqrt(totals.covariance[index, index] / totals.steps.sum()))


def _lasting(steady: Steady, culprits: list[Culprits], given: Scenario) -> Suspicion | None:
    """So many ranks differ, step after step, that none stands out as a straggler."""
    compute = steady.vocabulary.compute_names
    own = np.where(steady.summary.totals.steps > 0, steady.rank_s(*compute), np.nan)
    for late in culprits:
        own[late.indexes] = np.nan
    mean = peer_values(own[None], steady.summary.stage, "mean")[0]
    over = np.nan_to_num(own - mean)
    spread_s = float(np.sqrt(np.square(over).mean()))
    by_chance_s = _spread_s(steady) * (1 + 3 / np.sqrt(steady.count))
    if steady.count < _LEAST_STEPS or spread_s <= max(_LEAST_RANK_SPREAD * mean.mean(), by_chance_s):
        return None
    heavy, worst = np.flatnonzero(over >= over.max() / 2), int(over.argmax())
    ranks = steady.global_ranks(heavy)
    return Suspicion(
        kind="load_imbalance",
        summary=(
            f"In step after step, {units.ranks(ranks)} {words.verb(ranks, 'compute')} for up to "
            f"{units.seconds(own[worst])}, against a mean of {units.seconds(mean[worst])}, and the others wait."
        ),
        evidence={"compute_s": float(own[worst]), "mean_s": float(mean[worst]), "least_s": float(np.nanmin(own))},
        fix_type="load_balancing",
        complexity=4,
        actions=(
            "If their data differs, shuffle it across ranks, so that no shard has the longer samples.",
            "If their devices differ, size each rank's batch to its speed; `mgprof plan` gives the fractions.",
        ),
        ranks=ranks,
        phase=max(compute, key=lambda name: steady.rank_s(name)[heavy].mean() - steady.rank_s(name).mean()),
        fix=(Equalise(compute, "mean"),),
        given=given,
    )


def _varying(steady: Steady, given: Scenario) -> Suspicion | None:
    """The late rank changes from step to step."""
    totals, compute = steady.summary.totals, steady.vocabulary.compute_names
    names = [name for name in (*compute, *([] if steady.hides_waiting else [schema.STEP])) if steady.share(name)]
    if steady.count < _LEAST_STEPS or not names:
        return None
    variance = (totals.excess_squares - totals.excess_s * steady.excess_s).sum(axis=0).clip(0)
    variances = {name: float(variance[steady.vocabulary.code(name)]) for name in names}
    phase = max(names, key=lambda name: variances[name])
    largest_s, median_s = totals.spread / steady.count
    spread = float(ratio(np.array(_spread_s(steady)), steady.rank_s(*compute).mean()))
    # Noise strikes all phases, but one at a time. A larger batch lengthens forward and backward together.
    needed = max(0.5, 4 / np.sqrt(steady.count * (len(totals.steps) - 1) + 1))
    is_wide = spread >= _LEAST_SPREAD or largest_s > _OUTLIER * median_s
    actions: tuple[str, ...] = _EVEN_OUT
    evened, is_work = compute, True
    if steady.correlation("compute", "batch") > needed:
        cause = "That follows the size of its batch."
    elif is_wide and steady.correlation("forward", "backward") > needed:
        cause = "Forward and backward grow together, as they do when batches differ in size."
    elif (lead_s := _recurring_lead_s(steady, phase, variances)) > _contested_s(steady, phase):
        cause, evened, largest_s = f"Only {words.phase(phase)} varies.", (phase,), lead_s
        actions = (
            f"Find what in {words.phase(phase)} depends on the data, or falls to the ranks in turn.",
            _EVEN_OUT[0],
        )
    elif is_wide:
        cause = "Forward and backward vary apart, which points to noise on the hosts more than to batch sizes."
        actions, is_work = _QUIETEN + _EVEN_OUT[:1], False
    else:
        return None
    if largest_s < LEAST_SHARE * steady.step_s:
        return None
    micro_batches = (EvenSpans((schema.FORWARD, schema.BACKWARD)),) if steady.summary.stage.any() else ()
    hidden = (Equalise((schema.STEP,), "least"),) if steady.hides_waiting else ()
    return Suspicion(
        kind="load_imbalance",
        summary=(
            f"The late rank changes from step to step; it takes {units.seconds(largest_s)} longer than its peers. "
            + cause
        ),
        evidence={
            "compute_spread_share": spread,
            "forward_backward_correlation": round(steady.correlation("forward", "backward"), 2),
            "batch_correlation": round(steady.correlation("compute", "batch"), 2) or None,
        },
        fix_type="load_balancing",
        complexity=5,
        actions=actions,
        phase=phase if phase in evened else max(compute, key=lambda name: variances.get(name, 0)),
        fix=(Equalise(evened, "mean"), *micro_batches, *hidden),
        given=given,
        least_share=LEAST_SHARE if is_work else 0.2,
        critical_share=0.2 if is_work else 0.4,
    )


def _recurring_lead_s(steady: Steady, phase: str, variances: dict[str, float]) -> float:
    """How far the slowest rank exceeds the mean in `phase`, if it does so often and no other phase varies; else 0."""
    others = [name for name in variances if name != phase]
    length, others_length = steady.share(phase), steady.share(*others)
    # Noise grows with a phase's length or with its root, so the phase has to stand out on both scales.
    scale = max(length / others_length, (length / others_length) ** 2) if others_length > 0.05 else np.inf
    is_confined = variances[phase] / scale > _CONFINED**2 * sum(variances[name] for name in others)
    lead = steady.worst_s(phase) - steady.steps.own[:, steady.vocabulary.code(phase)]
    return float(lead.mean()) if is_confined and np.quantile(lead, 0.85) >= lead.mean() else 0.0


def _contested_s(steady: Steady, phase: str) -> float:
    """Gloo's transfers use the cores that backward runs on, so it varies by as much as it covers of them."""
    if phase != schema.BACKWARD or steady.facts.backends != {"gloo"}:
        return 0.0
    traffic = steady.summary.traffic
    covered = np.maximum(traffic.transfer_s - traffic.exposed_transfer_s, 0) * ratio(traffic.members, traffic.count)
    return steady.per_rank_step(covered)
