"""Planted faults in simulated jobs, and the two real jobs with published results."""

import itertools
import json
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from benchmarks.fault_lab import generated
from benchmarks.synthetic.job import Fault, Job
from mgprof_analyzer import pipeline
from tests.analysis.traces import close_to, report_of


@pytest.mark.parametrize("name", generated.NAMES)
def test_the_first_finding_is_the_planted_fault(name, tmp_path):
    outcome = generated.run_case(name, 8, 7, tmp_path)
    assert outcome.is_right and not outcome.false_alarm, outcome.detail
    assert (outcome.speedup_error or 0) < 0.05, outcome.detail


def test_one_slow_rank_among_a_thousand(tmp_path):
    first = report_of(Job(1024, 12, faults=(Fault("slow_forward", 0.055, 777),), noise=0.01), tmp_path).findings[0]
    assert (first.kind, first.ranks, first.phase) == ("straggler", (777,), "forward")


@given(
    ranks=st.sampled_from([2, 4, 16, 64]),
    noise=st.floats(0, 0.08),
    layout=st.sampled_from(["ddp", "tensor"]),
    seed=st.integers(0, 10**6),
)
def test_a_healthy_run_has_no_warning(tmp_path_factory, ranks, noise, layout, seed):
    report = report_of(Job(ranks, 30, layout, noise=noise, seed=seed, metrics=True), tmp_path_factory.mktemp("healthy"))
    assert [each.summary for each in report.findings if each.severity != "info"] == []
    assert sum(report.step.phases.values()) + report.step.uncovered_s == approx(report.step.mean_s)


@pytest.mark.parametrize(
    ("layout", "fault"), [("ddp", "slow_data"), ("pipeline", "heavy_stage"), ("ddp", "throttling")]
)
def test_clocks_and_rank_numbers_change_nothing(tmp_path, layout, fault):
    job, chance = Job(8, 20, layout, (Fault(fault, 0.3, 5),)), np.random.default_rng(0)
    plain = report_of(job, tmp_path / "plain", clock_offsets_s=np.zeros(8))
    assert close_to(plain) == msgspec.to_builtins(
        report_of(job, tmp_path / "moved", clock_offsets_s=chance.uniform(-1e5, 1e5, 8))
    )

    numbers = chance.permutation(8)
    renumbered = report_of(job, tmp_path / "renumbered", renumbering=numbers)
    assert renumbered.findings[0].ranks == tuple(sorted(numbers[list(plain.findings[0].ranks)]))
    for part in (lambda report: report.step, lambda report: report.what_if, lambda report: report.collectives):
        assert close_to(part(plain)) == msgspec.to_builtins(part(renumbered))
    assert [each.lost_share for each in renumbered.findings] == approx([each.lost_share for each in plain.findings])


def test_two_stragglers_do_not_hide_each_other(tmp_path):
    faults = (Fault("slow_data", 0.3, 1), Fault("slow_backward", 0.28, 2))
    findings = report_of(Job(faults=faults, noise=0.005), tmp_path).findings[:2]
    assert [(each.ranks, each.phase, each.severity) for each in findings] == [
        ((1,), "data", "warning"),
        ((2,), "backward", "warning"),
    ]
    assert findings[0].recommendation.expected_speedup < 1.03
    assert sum(each.lost_share for each in findings) == approx(0.3 / 1.3, abs=0.015)


def test_a_slow_loader_and_a_slower_rank_share_no_time(tmp_path):
    findings = report_of(Job(faults=(Fault("slow_loader", 0.5), Fault("slow_data", 0.25, 3))), tmp_path).findings
    assert {each.kind: each.lost_share for each in findings} == approx(
        {"input_bound": 0.5 / 1.75, "straggler": 0.25 / 1.75}, abs=0.015
    )


def test_a_slowdown_names_its_step(tmp_path):
    report = report_of(Job(faults=(Fault("sudden_slowdown", 0.2),)), tmp_path)
    trend = next(each for each in report.trends if each.metric == "step_time")
    assert (trend.direction, trend.since_step, trend.is_sudden) == ("rising", 30, True)
    assert trend.change_share == approx(0.4, abs=0.03)


def test_scores_and_use_follow_the_metrics(tmp_path):
    report = report_of(Job(faults=(Fault("throttling", 0.2, 2), Fault("device_full", rank=3))), tmp_path)
    scores = report.scores
    assert scores.overall == approx(0.4 * scores.gpu + 0.3 * scores.communication + 0.3 * scores.training)
    assert scores.gpu == approx(97 - (100 - scores.communication), abs=1)
    assert [scores.per_gpu[rank].thermal for rank in "0123"] == approx([100, 100, 80, 100], abs=1)
    assert [scores.per_gpu[rank].memory for rank in "0123"] == approx([100, 100, 100, 37.5])
    assert report.usage.energy_per_step_j == approx(4 * 620 * report.step.mean_s, rel=1e-3)
    assert report.usage.cpu_cores == approx(1.1, rel=1e-3)


def test_without_metrics_the_gpu_score_is_unknown_with_a_reason(tmp_path):
    report = report_of(Job(), tmp_path)
    assert report.scores.gpu is None
    assert "NVML" in report.unknown["scores.gpu"]
    assert report.scores.overall == approx((report.scores.communication + report.scores.training) / 2)


@pytest.mark.parametrize(
    ("layout", "strategy"),
    [
        ("ddp", "data parallel ×8"),
        ("tensor", "data parallel ×8, tensor parallel ×2"),
        ("pipeline", "data parallel ×2, pipeline parallel ×4"),
    ],
)
def test_the_strategy_is_recognised(tmp_path, layout, strategy):
    assert report_of(replace(Job(8, 5), layout=layout), tmp_path).run.strategy == strategy


@pytest.mark.parametrize("name", ["heavy_last_stage.jsonl.gz", "uneven_sequences.jsonl.gz"])
def test_published_straggler_jobs(shared_data, name):
    expected = json.loads((shared_data / "stragglers" / "expected.json").read_text())[name]
    report = pipeline.analyze([shared_data / "stragglers" / name])
    assert (len(report.ranks), report.run.steps, report.input.spans) == tuple(
        expected[key] for key in ("ranks", "steps", "spans")
    )
    assert report.what_if.balanced_speedup == approx(expected["balanced_speedup"], rel=0.005)
    assert report.what_if.replay_error_share < 0.01
    assert (report.findings[0].kind, list(report.findings[0].ranks)) == (
        expected["kind"],
        expected["culprit_ranks"] or [],
    )
    assert "straggler" not in [each.kind for each in report.findings]
    assert report.run.warmup_steps == 0
    assert {each.direction for each in report.trends} == {"flat"}


def lockstep(trace, forward_ms, steps=24):
    """A job whose ranks take `forward_ms(rank, step)`, 60 ms of backward, and a 1 ms all-reduce."""
    start, ranks = 0, range(trace.world_size)
    for step in range(steps):
        end = start + max(forward_ms(rank, step) for rank in ranks) + 61
        for rank in ranks:
            middle = start + forward_ms(rank, step)
            trace.span(rank, "step", start, end, step=step)
            trace.span(rank, "forward", start, middle, step=step)
            trace.span(rank, "backward", middle, middle + 60, step=step)
            trace.span(rank, "all_reduce", middle + 60, end, step=step, group="g", size=len(ranks), seq=step)
        start = end
    return trace.report().findings


@pytest.mark.parametrize(
    ("forward_ms", "kind", "ranks", "lost_ms"),
    [
        (lambda rank, step: 30 + 16 * (rank == step % 8), "load_imbalance", (), 14),
        (lambda rank, step: 30 + 5 * rank, "load_imbalance", (6, 7), 17.5),
        (lambda rank, step: 30 + 40 * (rank > 1), "load_imbalance", (2, 3, 4, 5, 6, 7), 10),
        (lambda rank, step: 30 + 40 * (rank > 3), "straggler", (4, 5, 6, 7), 40),
        (lambda rank, step: 30 + 80 * (rank == 2 and step % 4 == 3), "straggler", (2,), 20),
        (lambda rank, step: 30 + 40 * (rank == 2 and step >= 12), "straggler", (2,), 20),
    ],
    ids=["in turn", "graded", "most", "half", "now and then", "from a step on"],
)
def test_shapes_of_lateness(trace, forward_ms, kind, ranks, lost_ms):
    trace.world_size = 8
    [first] = [each for each in lockstep(trace, forward_ms) if each.severity != "info"]
    step_ms = 61 + np.mean([max(forward_ms(rank, step) for rank in range(8)) for step in range(24)])
    assert (first.kind, first.ranks, first.phase, first.lost_share) == (
        kind,
        ranks,
        "forward",
        approx(lost_ms / step_ms),
    )


def test_one_slow_step_is_no_warning(trace):
    assert [each.severity for each in lockstep(trace, lambda rank, step: 30 + 200 * (rank == 1 and step == 9))] == []


def actions_on_gradients(trace, **facts):
    bucket = ("all_reduce", 50, 80, {"group": "world", "size": 2, "seq": 0, "bytes": 2**28, "is_async": True})
    phases = [("data", 4, 5), ("forward", 10, 30), ("backward", 30, 80), ("grad_sync", 50, 80), ("optimizer", 86, 100)]
    trace.repeat(12, 100, dict.fromkeys((0, 1), (*phases, bucket))).span(0, "mgprof.run", 0, 0, **facts)
    return " ".join(trace.report().findings[0].recommendation.actions)


@pytest.mark.parametrize(("dtype", "is_advised"), [("float32", True), ("bfloat16", False)])
def test_half_precision_is_advised_only_for_wide_messages(trace, dtype, is_advised):
    assert ("bf16_compress_hook" in actions_on_gradients(trace, **{"mgprof.dtype.all_reduce": dtype})) == is_advised


def test_accumulation_spreads_all_that_lies_outside_the_batches(trace):
    once_ms = 4 + 30 + 6 + 14
    assert f"about {400 / (4 * (100 - once_ms) + once_ms):.2f}× the samples" in actions_on_gradients(trace)


@pytest.mark.parametrize(("gap_ms", "lost_ms"), [(0.1, 50 * 0.05 + 49 * 0.1), (0.5, 50 * 0.05)])
def test_short_gaps_between_reads_of_the_device_are_the_reads_cost(trace, gap_ms, lost_ms):
    reads = [("device_sync", start, start + 0.05) for start in 10 + np.arange(50) * (0.05 + gap_ms)]
    findings = trace.repeat(8, 40, {0: [("forward", 0, 10), *reads]}).report().findings
    assert (findings[0].kind, findings[0].lost_share) == ("synchronization_bound", approx(lost_ms / 40, rel=1e-3))


@pytest.mark.parametrize(("steps", "expected"), [(5, None), (30, 0.9)])
def test_a_utilisation_that_nvml_measured_before_the_steps_is_not_theirs(trace, steps, expected):
    trace.repeat(steps, 100, {0: [("forward", 0, 100)]})
    trace.gauge(0, "hw.gpu.utilization", {-800: 0.0, 200: 0.1, 1200: 0.9, 2200: 0.9})
    assert trace.report().usage.gpu_utilization_share == (expected and approx(expected))


@pytest.mark.parametrize(("backend", "is_imbalance"), [("gloo", False), ("nccl", True)])
def test_a_backward_that_shares_its_cores_with_transfers_may_vary(trace, backend, is_imbalance):
    for step, rank in itertools.product(range(24), range(2)):
        start, done = step * 200, 190 - 20 * (rank == step % 2)
        bucket = {"step": step, "group": "world", "size": 2, "is_async": True}
        for name, begin, end in (("step", 0, 200), ("forward", 0, 50), ("backward", 50, 200), ("grad_sync", done, 200)):
            trace.span(rank, name, start + begin, start + end, step=step)
        trace.span(rank, "all_reduce", start + 60, start + 140, seq=2 * step, **bucket)
        trace.span(rank, "all_reduce", start + done, start + 200, seq=2 * step + 1, **bucket)
    trace.span(0, "mgprof.group", 0, 0, group="world", **{"mgprof.group.backend": backend})
    assert ("load_imbalance" in [each.kind for each in trace.report().findings]) == is_imbalance
