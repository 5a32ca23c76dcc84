"""From an analysis to a Plan."""

from __future__ import annotations

from mgprof_analyzer import units
from mgprof_analyzer.analysis import Analysis
from mgprof_analyzer.errors import InputError
from mgprof_analyzer.planning.balance import balance_batches, split_stages
from mgprof_analyzer.planning.layouts import model_shape, plan_layouts
from mgprof_analyzer.planning.memory import largest_batch, model_memory
from mgprof_analyzer.planning.predictor import Predictor
from mgprof_analyzer.planning.recording import Recording
from mgprof_analyzer.planning.request import Caveats, Request
from mgprof_analyzer.planning.results import Plan
from mgprof_analyzer.planning.scaling import Scaling, plan_scaling
from mgprof_analyzer.planning.what_if import plan_changes


def make_plan(analysis: Analysis, request: Request) -> Plan:
    recording, caveats = Recording(analysis, request), Caveats()
    target = request.world_size or recording.world_size
    if target % recording.replica_size:
        raise InputError(
            f"one replica of this model takes {recording.replica_size} ranks ({recording.report.run.strategy}), "
            "so --world-size must be a multiple of that"
        )
    predictor = Predictor(recording, request, caveats)
    scaling = plan_scaling(predictor, target)
    shape = model_shape(predictor)
    memory = model_memory(predictor, shape.layers)
    return Plan(
        verdict=_verdict(scaling, caveats),
        recorded=scaling.recorded,
        prediction=scaling.prediction,
        replay_error_share=recording.report.what_if.replay_error_share,
        scaling=scaling.growing_batch,
        fixed_batch_scaling=scaling.fixed_batch,
        limits=scaling.limits,
        layouts=plan_layouts(predictor, scaling.prediction, shape, memory),
        balance=balance_batches(predictor),
        split=split_stages(predictor),
        largest_batch=largest_batch(predictor, memory),
        what_if=plan_changes(predictor, scaling.prediction),
        links=tuple(predictor.links.describe()),
        assumptions=tuple(caveats.assumptions),
        unknown=caveats.unknown,
        notes=recording.report.notes,
    )


def _verdict(scaling: Scaling, caveats: Caveats) -> str:
    row, ranks = scaling.prediction, units.plural(scaling.prediction.world_size, "rank")
    if row.step_s is None:
        return f"The step on {ranks} is unknown: {caveats.unknown['scaling']}."
    if row.world_size == scaling.recorded.world_size:
        return f"On the recorded {ranks} a step takes {units.seconds(row.step_s)}."
    return (
        f"On {ranks} a step would take {units.seconds(row.step_s)}: {units.ratio(row.speedup)} the throughput of the "
        f"recorded {scaling.recorded.world_size:,}, at {units.share(row.efficiency)} efficiency"
        f"{' (extrapolated)' if row.extrapolated else ''}."
    )
