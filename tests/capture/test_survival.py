import json
import os
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mgprof_analyzer import analyze
from otel_mgprof import schema
from otel_mgprof.capture import recorder as recording
from otel_mgprof.export.linefile import LineFile
from otel_mgprof.export.thinning import stride
from tests.capture.loops import model_and_optimizer, train
from tests.capture.traces import finish, read, run, start, wait_for

FATES = ("SIGKILL", "SIGTERM", "out of memory", "full disk", "filled disk", "hung disk", "no folder")


@pytest.fixture(scope="module")
def fates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fates")
    process = start(folder, "endless.py", *FATES, instrumented=False)
    try:
        for name in FATES[:2]:
            progress = folder / name / "progress"
            wait_for(lambda progress=progress: progress.exists() and progress.read_text().count("\n") > 200)
            os.kill(int(progress.read_text().split()[0]), getattr(signal, name))
    finally:
        finished = finish(process)
    return folder, dict(line.split("=") for line in finished.stdout.splitlines()), finished.stderr


def test_exit_statuses_are_the_programs_own(fates):
    assert fates[1] == dict(zip(FATES, ("-9", "-15", "1", "0", "0", "0", "0"), strict=True))


@pytest.mark.parametrize("name", FATES[:2])
def test_a_killed_run_has_all_but_its_last_moments(fates, name):
    done = (fates[0] / name / "progress").read_text().count("\n")
    steps = read(fates[0] / name).named("step").values(schema.ITERATION)
    assert steps == list(range(len(steps)))
    assert len(steps) >= done - 100  # a step takes at least 10 ms


def test_an_uncaught_error_loses_nothing(fates):
    spans = read(fates[0] / "out of memory")
    assert len(spans.named("step")) == 21 and spans.of_step(21).names() == ["forward"]
    assert spans.named(schema.END_RECORD).values(schema.ERROR_TYPE) == ["RuntimeError"]


def test_what_a_full_disk_cost_is_stated_once_there_is_room(fates):
    path = fates[0] / "full disk" / "traces.jsonl"
    lines = path.read_text().splitlines()
    whole = [line for line in lines if line.endswith("]}]}]}")]
    assert len(lines) - len(whole) == 1
    path.write_text("\n".join(whole) + "\n")
    spans = read(path)
    dropped = sum(spans.named(schema.DROPPED_RECORD).values(schema.DROPPED_SPANS))
    assert dropped > 0 and dropped + len(spans.named("step", *schema.PHASES)) in range(4 * 200, 4 * 200 + 5)
    assert spans.facts()[schema.MODEL_PARAMETERS] == 2
    assert spans.site_of(spans.named("forward")[-8])


def test_the_report_says_what_a_disk_that_stayed_full_cost(fates):
    path = fates[0] / "filled disk" / "traces.jsonl"
    spans = read(path)
    (dropped,) = spans.named(schema.DROPPED_RECORD).values(schema.DROPPED_SPANS)
    assert dropped + len(spans.named("step", *schema.PHASES)) in range(4 * 200, 4 * 200 + 5)
    assert any(f"dropped {dropped} spans (the file could not be written" in note for note in analyze(path).notes)


def test_an_unwritable_folder_is_said_once_with_the_loss(fates):
    assert fates[2].count("progress/traces") == 1
    assert fates[2].count("spans were dropped") == 2  # and by the run whose disk stayed full


def test_a_torn_last_line_is_not_continued(tmp_path):
    path = tmp_path / "traces.jsonl"
    path.write_text('{"whole":1}\n{"torn')
    assert LineFile(path).append(b'{"next":2}')
    assert json.loads(path.read_text().splitlines()[2]) == {"next": 2}


def test_a_full_queue_drops_the_oldest_and_counts_them(instrumented, monkeypatch):
    monkeypatch.setattr(recording, "MAX_QUEUED", 16)
    recording.recorder.forget()
    end = instrumented()
    train(*model_and_optimizer(), steps=300)
    spans = end()
    dropped = sum(spans.named(schema.DROPPED_RECORD).values(schema.DROPPED_SPANS))
    monkeypatch.undo()
    recording.recorder.forget()
    assert dropped > 0 and dropped + len(spans.named(*schema.PHASES)) in range(895, 910)


def test_past_the_limit_all_ranks_keep_the_same_whole_steps(tmp_path):
    run(tmp_path, "ddp.py", "--ranks", 2, "--steps", 900, OTEL_PYTHON_MGPROF_THIN_AFTER_MB=1)
    spans = read(tmp_path)
    kept = [spans.of_rank(rank).named("step").values(schema.ITERATION) for rank in range(2)]
    assert kept[0] == kept[1] and kept[0][-1] > 899 - 70 and len(kept[0]) < 700
    for rank in range(2):
        own = spans.of_rank(rank)
        for name in ("augment", "backward", "all_reduce"):
            assert own.named(name).values(schema.ITERATION) == kept[0]
        totals = own.named(schema.THINNED_RECORD)
        assert sum(totals.values(schema.THINNED_STEPS)) == 900 - len(kept[0])
        assert sum(totals.values(schema.THINNED_SAMPLES)) == 4 * (900 - len(kept[0]))


@given(st.integers(50, 500), st.integers(0, 6))
def test_each_doubling_of_the_run_adds_an_eighth_of_the_limit(since, doublings):
    steps = range(since << doublings, since << (doublings + 1))
    assert 0 < sum(number % stride(number, since) == 0 for number in steps) <= since / 8 + 1


def test_the_standard_sampler_keeps_whole_steps(instrumented, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.25")
    end = instrumented()
    train(*model_and_optimizer(), steps=200)
    spans = end()
    assert 30 < len(spans.named("step")) < 70
    assert spans.named("forward").values(schema.ITERATION) == spans.named("step").values(schema.ITERATION)
