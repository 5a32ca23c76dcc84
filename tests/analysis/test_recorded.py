"""Jobs recorded on an H100 with torch 2.11, with paths and the host's name replaced. Two ranks shared the card."""

from pathlib import Path

from pytest import approx

from mgprof_analyzer import analyze

RECORDED = Path(__file__).with_name("recorded")


def test_fsdp_over_a_slow_link_waits_for_its_side_streams():
    report = analyze(RECORDED / "fsdp_two_ranks.jsonl.gz")
    first = report.findings[0]
    assert (first.kind, first.phase, report.run.strategy) == (
        "communication_bound",
        "comm_wait",
        "sharded data parallel ×2",
    )
    assert first.lost_share > 0.9 and report.what_if.replay_error_share < 0.1


def test_the_rank_that_slept_through_an_nccl_all_reduce_is_named():
    report = analyze(RECORDED / "hang.jsonl.gz")
    first = report.findings[0]
    assert (first.kind, first.ranks, first.location) == ("hang", (1,), "/job/hang.py:5")
    assert report.scores.gpu is None  # its steps were over before NVML had measured any


def test_the_gain_of_loader_workers_is_that_of_the_rerun():
    first = analyze(RECORDED / "lightning_no_workers.jsonl.gz").findings[0]
    assert (first.kind, first.recommendation.expected_speedup) == ("input_bound", approx(3.72, rel=0.1))
