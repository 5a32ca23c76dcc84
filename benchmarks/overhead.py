"""What capture costs, beside torch.profiler, TraceML and the stock OpenTelemetry SDK.

    python -m benchmarks.overhead [small] [fsdp] [burst] [threads] [spinning] [startup] [memory] [gpu] [--rounds N]

TraceML is measured where `traceml-ai` 0.5 is installed.
"""

import argparse
import contextlib
import importlib.util
import itertools
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from torch.distributed.fsdp._fully_shard import _fsdp_collectives as fsdp_collectives
from torch.optim import optimizer as optimizers

from otel_mgprof.bench import overhead_workloads as workloads
from otel_mgprof.bench.overhead import compare, mgprof, steps_per_round
from otel_mgprof.bench.overhead_workloads import one_rank

CPU = torch.device("cpu")
FSDP_LAYERS = 70
ROUND_S = 1.0  # holds one sample of the metrics
INSTRUMENT = str(Path(sys.executable).with_name("opentelemetry-instrument"))
LOOP = """
import sys, psutil, torch
model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0)
inputs = torch.ones(1)
steps = int(sys.argv[1])
for step in range(1, steps + 1):
    model(inputs).backward()
    optimizer.step()
    if step % (steps // 4) == 0:
        print(psutil.Process().memory_info().rss / 2**20)
"""


@contextlib.contextmanager
def torch_profiler(workload):
    """Its stop and its export, which cost far more than its steps, are not counted."""
    with torch.profiler.profile():
        yield workload.step, lambda: None


@contextlib.contextmanager
def traceml_tool():
    """TraceML cannot be turned off, so its patches are swapped in and out. Its aggregator's CPU is not counted."""
    import traceml_ai as traceml
    from traceml_ai.runtime import lifecycle

    patched = [
        (torch.nn.Module, "__call__"),
        (torch.Tensor, "to"),
        (torch.Tensor, "backward"),
        (torch.autograd, "backward"),
        (torch.utils.data.DataLoader, "__iter__"),
    ]
    hooks = (optimizers._global_optimizer_pre_hooks, optimizers._global_optimizer_post_hooks)

    def snapshot():
        return [getattr(*place) for place in patched], [dict(table) for table in hooks]

    def restore(state):
        for place, value in zip(patched, state[0], strict=True):
            setattr(*place, value)
        for table, entries in zip(hooks, state[1], strict=True):
            table.clear()
            table.update(entries)

    @contextlib.contextmanager
    def tool(workload):
        nonlocal on

        def step():
            with traceml.trace_step(workload.model):
                workload.step()

        restore(on)
        yield step, lifecycle.get_active_runtime_handle().runtime._tick
        on = snapshot()
        restore(off)

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        serve = ["serve", "--aggregator-bind-host", "127.0.0.1", "--aggregator-port", str(port), "--logs-dir", folder]
        command = [sys.executable, "-c", "from traceml_ai.launcher.cli import main; main()", *serve]
        aggregator = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            off = snapshot()
            # Its sampler is ticked once a round, by `drain`, so that its work falls into no other tool's round.
            traceml.init(aggregator_port=port, logs_dir=folder, interval=3600, on_missing_aggregator="raise")
            on = snapshot()
            restore(off)
            yield tool
            lifecycle.get_active_runtime_handle().stop()
        finally:
            aggregator.kill()
            aggregator.wait()


def installed_traceml(stack):
    return {"TraceML": stack.enter_context(traceml_tool())} if importlib.util.find_spec("traceml_ai") else {}


@contextlib.contextmanager
def stock_sdk():
    """Gives what starts a span with a collective's attributes, and what drains the batch processor and its encoder."""
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

    class Encode(SpanExporter):
        def export(self, spans):
            encode_spans(spans).SerializeToString()
            return SpanExportResult.SUCCESS

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(Encode()))
    tracer, seqs = provider.get_tracer("benchmark"), itertools.count()

    def start_span():
        attributes = {"dl.iteration": 1, "group": "world", "group_size": 2, "seq": next(seqs), "bytes": 1024, "site": 1}
        return tracer.start_span("all_gather", attributes=attributes)

    yield start_span, provider.force_flush
    provider.shutdown()


def sdk_span_cpu_s(count=2048):
    """In a loop that does nothing else, and so with warm caches."""
    with stock_sdk() as (start_span, drain):
        started = time.process_time()
        for _ in range(count):
            start_span().end()
        drain()
        return (time.process_time() - started) / count


@contextlib.contextmanager
def sdk_spans(workload):
    """A stock span around each of FSDP's collectives, put there in the cheapest way, and with no call site."""

    def traced(collective):
        def call(*args, **kwargs):
            span = start_span()
            result = collective(*args, **kwargs)
            span.end()
            return result

        return call

    with stock_sdk() as (start_span, drain), contextlib.ExitStack() as patches:
        for kind in (fsdp_collectives.DefaultAllGather, fsdp_collectives.DefaultReduceScatter):
            patches.enter_context(mock.patch.object(kind, "__call__", traced(kind.__call__)))
        yield workload.step, drain


def show(title, results):
    print(f"{title}: {next(iter(results.values())).baseline_s * 1e3:.2f} ms")
    for name, result in results.items():
        wall, cpu = result.added_s * 1e6, result.added_cpu_s * 1e6
        print(f"  {name:15} {wall:+9.1f} µs ({result.added_share:+.2%})   CPU of all threads {cpu:+9.1f} µs")


def small(rounds):
    with one_rank(), contextlib.ExitStack() as stack:
        tools = {"mgprof": mgprof, "torch.profiler": torch_profiler} | installed_traceml(stack)
        workload = workloads.small_ddp(CPU)
        results = compare(workload, tools, rounds, steps_per_round(workload, ROUND_S))
    show(workload.name, results)
    lightest = min(result.added_cpu_s for name, result in results.items() if name != "mgprof")
    print(f"  mgprof / lightest peer, by CPU: {results['mgprof'].added_cpu_s / lightest:.2f}")


def fsdp(rounds):
    """On torch's backend that sends nothing, because the jitter of real transfers is larger than what is measured."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    workload = workloads.fsdp(CPU, FSDP_LAYERS)
    results = compare(workload, {"mgprof": mgprof, "stock SDK": sdk_spans}, rounds, steps_per_round(workload, ROUND_S))
    dist.destroy_process_group()
    show(f"FSDP step with {3 * FSDP_LAYERS} collectives", results)
    ours, in_step = (result.added_cpu_s / (3 * FSDP_LAYERS) for result in results.values())
    in_loop = statistics.median(sdk_span_cpu_s() for _ in range(24))
    for where, span_s in (("in the same step", in_step), ("in a bare loop", in_loop)):
        print(f"  per collective {ours * 1e6:.1f} µs, an SDK span {where} {span_s * 1e6:.1f} µs: {ours / span_s:.2f}")


def burst(rounds):
    with one_rank():
        workload = workloads.burst(CPU)
        show(workload.name, compare(workload, {"mgprof": mgprof}, rounds, steps_per_round(workload, ROUND_S)))


def _large(title, make_threads, rounds, steps):
    with one_rank():
        workload = workloads.large_ddp(CPU)
        with workloads.beside(make_threads):
            show(f"{workload.name} beside {title}", compare(workload, {"mgprof": mgprof}, rounds, steps))


def threads(rounds):
    _large("a prefetcher and a logger", workloads.usual_threads, rounds, steps=4)


def spinning(rounds):
    _large("a spinning thread", workloads.spinning_thread, max(3, rounds // 6), steps=2)


def gpu(rounds):
    """torch.profiler comes last, because a process can stay slower once it has been profiled."""
    if not torch.cuda.is_available():
        return
    with one_rank("nccl"), contextlib.ExitStack() as stack:
        tools = {"mgprof": mgprof} | installed_traceml(stack)
        loops = [make(torch.device("cuda", 0)) for make in (workloads.transformer, workloads.small_ddp)]
        for loop in loops:
            steps_per_round(loop)  # loads the kernels
        steps = [steps_per_round(loop, ROUND_S) for loop in loops]
        for loop, count in zip(loops, steps, strict=True):
            show(f"{loop.name} on a GPU", compare(loop, tools, rounds, count))
        for loop, count in zip(loops, steps, strict=True):
            show(f"{loop.name} on a GPU", compare(loop, {"torch.profiler": torch_profiler}, 3, min(count, 40)))


def _loop(prefix, steps):
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        output = subprocess.check_output([*prefix, sys.executable, "-c", LOOP, str(steps)], cwd=folder, text=True)
        return time.perf_counter() - started, [float(line) for line in output.split()]


def startup(rounds):
    pairs = [(_loop([], 4), _loop([INSTRUMENT], 4)) for _ in range(max(3, rounds // 6))]
    seconds = statistics.median(on[0] - off[0] for off, on in pairs)
    memory = statistics.median(on[1][-1] - off[1][-1] for off, on in pairs)
    print(f"start-up and exit, the launcher included: {seconds:+.2f} s, {memory:+.1f} MiB")


def memory(rounds):
    off, on = _loop([], 4)[1][-1], _loop([INSTRUMENT], 1_000_000)[1]
    print("added MiB at each quarter of a million steps:", ", ".join(f"{size - off:.1f}" for size in on))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (small, fsdp, burst, threads, spinning, startup, memory, gpu)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--rounds", type=int, default=30)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for name in arguments.parts:
        parts[name](arguments.rounds)
