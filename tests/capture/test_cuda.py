import time

import pytest
import torch
import torch.distributed as dist
from torch import nn

import otel_mgprof
from otel_mgprof import schema
from otel_mgprof.bench.overhead_workloads import one_rank
from otel_mgprof.capture.spans import Group
from otel_mgprof.clock.cuda import CudaClock
from otel_mgprof.hooks import collectives, dispatcher
from tests.capture.fake_gpu import Gpu
from tests.capture.loops import loader, train
from tests.capture.traces import assert_well_formed, read, wait_for


@pytest.fixture
def gpu(monkeypatch):
    torch.optim.SGD(nn.Linear(1, 1).parameters())  # imports what reads the real torch.cuda
    return Gpu(monkeypatch)


@pytest.fixture
def group(monkeypatch):
    """One rank, whose tensors the dispatcher takes for a GPU's."""
    route = dispatcher._route
    monkeypatch.setattr(dispatcher, "_route", lambda keys: (*route(keys)[:2], True))
    with one_rank():
        yield


def ahead(gpu, parts):
    """Lets the host run a second ahead, so that the device never idles and its times are exact."""
    train(*parts)
    gpu.main.run(1)
    train(*parts)


def test_phases_have_the_devices_times_and_the_host_never_waits(gpu, captured):
    model, optimizer = gpu.model(0.01, 0.02)
    started = time.time_ns()
    ahead(gpu, (model, optimizer))
    for (inputs,) in loader(3):
        with otel_mgprof.region("augment"):
            gpu.main.run(0.005)
        train(model, optimizer, inputs=inputs)
    assert gpu.synchronizations == 0
    gpu.main.synchronize()
    spans = captured()
    assert_well_formed(spans)
    expected = {"step": 0.035, "data": 0, "augment": 0.005, "forward": 0.01, "backward": 0.02, "optimizer": 0}
    assert {span.name: span.seconds for span in spans.of_step(3) if span.name != "gc"} == pytest.approx(
        expected, abs=1e-4
    )
    assert started < spans.named("step")[0].start < spans.named("step")[-1].end < time.time_ns()
    facts = spans.facts()
    assert (facts[schema.CLOCK], facts[schema.DEVICE_ID], facts[schema.DEVICE_SMS]) == ("cuda_events", "GPU-1", 2)


@pytest.mark.parametrize(("clock", "synchronizes"), [("sync", True), ("host", False)])
def test_the_other_clocks(gpu, instrumented, clock, synchronizes):
    end = instrumented(clock=clock)
    train(*gpu.model(0.01, 0.01), steps=2)
    assert (gpu.synchronizations > 0, gpu.events > 0) == (synchronizes, synchronizes)
    assert len(end().named("step")) == 2


def test_events_are_reused_and_a_drifting_device_is_held_to_the_host(gpu):
    clock = CudaClock(0, synchronize=False)
    for gpu.rate in (0.5, 2.0):
        for _ in range(50):
            before, mark = time.perf_counter_ns(), clock.border()
            clock.read()
            assert before <= mark.time <= time.perf_counter_ns()
    assert gpu.events <= 3


def test_no_event_is_touched_during_a_graph_capture(gpu, captured):
    parts = gpu.model(0, 0)
    train(*parts)
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    train(*parts)
    time.sleep(0.6)
    graph.capture_end()
    train(*parts)
    assert len(captured().named("step")) == 3
    assert gpu.spoiled_captures == 0


def test_copies_and_reads_have_spans_and_change_nothing(gpu, captured):
    parts, to = gpu.model(0, 0), torch.Tensor.to
    train(*parts)
    value = gpu.tensor()
    assert (value.item(), float(value), bool(value), value.cpu().shape, torch.ones(1).item()) == (1, 1, True, (1,), 1)
    value.to(torch.float16)
    torch._C._cuda_synchronize()
    with pytest.raises((AssertionError, RuntimeError)):
        torch.ones(3).to("cuda:99")
    assert torch.Tensor.to is to
    nn.LazyLinear(1).to("cpu")
    compiled = torch.compile(lambda x: x.to(torch.float64).cpu() + 1, backend="eager", fullgraph=True)
    assert compiled(torch.ones(1)).item() == 2
    train(*parts)
    spans = captured()
    assert spans.of_step(1).named("device_sync").values(schema.TRANSFER_BYTES) == [None, None, None, 4, None]
    (copy,) = spans.named("h2d")
    assert (copy[schema.TRANSFER_BYTES], spans.site_of(copy)[schema.CODE_FILE]) == (12, __file__)
    assert "item" not in vars(torch.Tensor)


def test_a_collective_on_the_current_stream_takes_the_devices_time(gpu, group, captured, monkeypatch):
    parts = gpu.model(0, 0)
    ahead(gpu, parts)
    monkeypatch.setattr(collectives, "_unbox_work", lambda work: gpu.current.run(0.03))  # NCCL gives no Work
    dist.all_reduce(torch.ones(1))
    with gpu.use(torch.cuda.Stream()):
        dist.all_reduce(torch.ones(1))
    train(*parts)
    gpu.main.synchronize()
    blocking, aside = sorted(captured().named("all_reduce"), key=lambda span: span[schema.COMM_SEQ])
    assert blocking.seconds == pytest.approx(0.03, abs=1e-4)
    assert (blocking[schema.COMM_ASYNC], aside[schema.COMM_ASYNC]) == (None, True)


def test_the_training_streams_wait_for_a_side_stream_is_a_comm_wait(gpu, group, captured, monkeypatch):
    parts = gpu.model(0, 0)
    ahead(gpu, parts)
    monkeypatch.setattr(Group, "blocks_host", False)
    monkeypatch.setattr(collectives, "_unbox_work", lambda work: gpu.current.run(0.03))
    side, other, ready, done = torch.cuda.Stream(), torch.cuda.Stream(), torch.cuda.Event(), torch.cuda.Event()
    for overlapping_s in (0.01, 0.05):
        ready.record()
        with gpu.use(side):
            ready.wait()
            dist.all_reduce(torch.ones(1))
            done.record()
        done.wait(other)
        gpu.main.run(overlapping_s)
        done.wait()
        done.wait(gpu.main)
    train(*parts)
    gpu.main.synchronize()
    spans = captured()
    assert_well_formed(spans)
    reduces, waits = spans.named("all_reduce"), spans.named("comm_wait")
    assert [span.seconds for span in reduces + waits] == pytest.approx([0.03, 0.03, 0.02, 0], abs=1e-4)
    assert waits.values(schema.WAIT_SEQ) == reduces.values(schema.COMM_SEQ)
    assert not any(reduces.values(schema.COMM_END_IS_BOUND))


def test_an_async_collective_that_is_over_before_its_wait_is_a_bound(gpu, group, captured, monkeypatch):
    parts = gpu.model(0, 0)
    ahead(gpu, parts)
    unbox = collectives._unbox_work

    def done_at_launch(boxed):
        unbox(boxed).get_future().wait()
        return unbox(boxed)

    monkeypatch.setattr(collectives, "_unbox_work", done_at_launch)
    work = dist.all_reduce(torch.ones(1), async_op=True)
    gpu.main.run(0.02)
    work.wait()
    train(*parts)
    gpu.main.synchronize()
    (span,) = captured().named("all_reduce")
    assert span[schema.COMM_END_IS_BOUND] and span.seconds == pytest.approx(0.02, abs=1e-4)


def test_a_stuck_device_shows_the_phase_it_is_in_though_the_host_has_moved_on(gpu, instrumented, tmp_path):
    end = instrumented(stall_seconds=0.2)
    model, optimizer = gpu.model(0, 0)
    train(model, optimizer, steps=2)
    model.bias.register_hook(lambda _: gpu.main.run(3600))
    train(model, optimizer, steps=2)
    path = tmp_path / "traces.jsonl"
    stalled = wait_for(lambda: path.exists() and [span for span in read(path) if span[schema.OPEN]])
    assert {(span.name, span.step) for span in stalled} == {("step", 2), ("backward", 2)}
    assert end().named(schema.DROPPED_RECORD)
