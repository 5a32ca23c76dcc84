import json
import subprocess
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn

from otel_mgprof import schema
from otel_mgprof.bench.overhead import measure_overhead
from otel_mgprof.bench.overhead_workloads import one_rank
from tests.capture.loops import train
from tests.capture.traces import assert_well_formed, read, run

pytestmark = pytest.mark.gpu


def heavy_parts():
    """Kernels so long that the device never waits for the host."""
    model = nn.Sequential(*(nn.Linear(4096, 4096) for _ in range(6))).cuda()
    return model, torch.optim.SGD(model.parameters(), lr=0), torch.ones(4096, 4096, device="cuda")


def test_phases_agree_with_torch_profiler(captured, tmp_path):
    model, optimizer, inputs = heavy_parts()
    train(model, optimizer, 3, inputs)
    with torch.profiler.profile() as profiler:
        train(model, optimizer, 1, inputs)  # puts the host ahead
        for _ in range(5):
            with torch.profiler.record_function("measured forward"):
                outputs = model(inputs)
            outputs.sum().backward()
            optimizer.step()
        torch.cuda.synchronize()
    profiler.export_chrome_trace(str(tmp_path / "kineto.json"))
    events = json.loads((tmp_path / "kineto.json").read_text())["traceEvents"]
    theirs = sorted(
        (event["ts"], event["dur"])
        for event in events
        if event.get("cat") == "gpu_user_annotation" and event["name"] == "measured forward"
    )
    spans = captured()
    assert_well_formed(spans)
    forwards, steps = spans.named("forward")[-5:], spans.named("step")[-5:-1]
    assert sum(span.seconds for span in forwards) == pytest.approx(sum(length for _, length in theirs) / 1e6, rel=0.02)
    assert sum(step.seconds for step in steps) == pytest.approx((theirs[-1][0] - theirs[0][0]) / 1e6, rel=0.02)


def test_capture_never_synchronizes_and_sees_copies_and_reads(captured):
    model, optimizer, inputs = heavy_parts()
    train(model, optimizer, 2, inputs)
    torch.cuda.set_sync_debug_mode("error")
    try:
        train(model, optimizer, 2, inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.ones(4).cuda().sum().item()
    torch.cuda.synchronize()
    train(model, optimizer, 1, inputs)
    torch.cuda.synchronize()
    assert captured().of_step(4).names()[:4] == ["step", "h2d", "device_sync", "device_sync"]


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
def test_collectives_on_one_rank(captured, backend):
    with one_rank(backend):
        model, optimizer, inputs = heavy_parts()
        model = nn.parallel.DistributedDataParallel(model)
        for _ in range(4):
            dist.all_reduce(inputs)
            dist.broadcast(inputs, 0, async_op=True).wait()
            train(model, optimizer, 1, inputs)
        torch.cuda.synchronize()
        spans = captured().of_step(3)
    assert sum(spans.named("all_reduce").values(schema.COMM_BYTES)) == inputs.nbytes + 6 * 4097 * 4096 * 4
    assert len(spans.named("grad_sync")) == len(spans.named("comm_wait")) == 1


def test_two_nccl_ranks_wait_for_the_late_one(tmp_path):
    run(tmp_path, Path(__file__).with_name("two_ranks.py"))
    spans = read(tmp_path).of_step(3)
    early, late = (spans.of_rank(rank).named("all_reduce")[0] for rank in range(2))
    assert early[schema.COMM_SEQ] == late[schema.COMM_SEQ]
    assert early.end > spans.of_rank(1).named("late")[0].end > early.start
    assert len(spans.named("send")) == len(spans.named("recv")) == 2


def test_a_captured_graph_replays_as_it_does_without_us(captured):
    model, optimizer, inputs = heavy_parts()
    train(model, optimizer, 2, inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        expected = model(inputs)
        with torch.cuda.graph(graph):
            for _ in range(200):  # long enough for the writer to wake
                outputs = model(inputs)
    graph.replay()
    train(model, optimizer, 1, inputs)
    assert torch.equal(outputs, expected)
    assert len(captured().named("step")) == 3


def test_nvml_agrees_with_nvidia_smi(captured, tmp_path):
    model, optimizer, inputs = heavy_parts()
    for _ in range(60):
        train(model, optimizer, 1, inputs)
        torch.cuda.synchronize()
    device = captured().facts()[schema.DEVICE_ID]
    query = ["nvidia-smi", f"--id={device}", "--query-gpu=memory.total,power.limit,temperature.gpu"]
    memory, power, temperature = map(
        float, subprocess.check_output([*query, "--format=csv,noheader,nounits"]).split(b",")
    )
    last = {
        metric["name"]: metric["gauge"]["dataPoints"][0]["asDouble"]
        for line in (tmp_path / "traces.metrics.jsonl").read_text().splitlines()
        for metric in json.loads(line)["resourceMetrics"][0]["scopeMetrics"][0]["metrics"]
        if "gauge" in metric
    }
    assert last[schema.GPU_MEMORY_LIMIT] == pytest.approx(memory * 2**20, rel=0.02)
    assert last[schema.GPU_POWER_LIMIT] == pytest.approx(power, rel=0.01)
    assert last[schema.GPU_TEMPERATURE] == pytest.approx(temperature, abs=10)


def test_overhead_on_a_transformer_is_measured(capsys):
    """Timings are judged by `python -m benchmarks.overhead gpu`, which takes enough rounds."""
    (row,) = [row for row in measure_overhead(10) if "transformer" in row.workload]
    with capsys.disabled():
        print(f"\n{row.workload}: {row.baseline_s * 1e3:.1f} ms, {row.added_share:+.3%} (the target is 0.1%)")
    assert row.baseline_s > 0
