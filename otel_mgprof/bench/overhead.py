"""What capture costs: one workload, run in turns with it off and on."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from otel_mgprof.bench.overhead_workloads import Workload

ROUND_S = 0.25  # as long as the writer's period

Action = Callable[[], None]
# Turns a profiler on, and gives the step to run under it and what finishes its background work.
Tool = Callable[["Workload"], contextlib.AbstractContextManager[tuple[Action, Action]]]


@dataclass(frozen=True)
class Overhead:
    """Per step: medians over rounds, each compared with the round without a profiler beside it."""

    workload: str
    baseline_s: float
    added_s: float
    added_share: float
    added_cpu_s: float  # of all threads, the background work left at the end of a round included


@contextlib.contextmanager
def no_profiler(workload: "Workload") -> Iterator[tuple[Action, Action]]:
    yield workload.step, lambda: None


@contextlib.contextmanager
def mgprof(workload: "Workload") -> Iterator[tuple[Action, Action]]:
    from otel_mgprof import api
    from otel_mgprof.lifecycle import lifecycle

    with tempfile.TemporaryDirectory() as folder:
        api.instrument(folder)
        try:
            assert lifecycle.session, "capture did not start"
            yield workload.step, lifecycle.session.flush
        finally:
            api.uninstrument()


def _round(workload: "Workload", tool: Tool, steps: int) -> tuple[float, float]:
    import torch

    def run(step: Action, count: int) -> None:
        for _ in range(count):
            step()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()

    with tool(workload) as (step, drain):
        run(step, max(2, steps // 8))
        drain()
        wall, cpu = time.perf_counter(), time.process_time()
        run(step, steps)
        wall = time.perf_counter() - wall
        drain()
        return wall / steps, (time.process_time() - cpu) / steps


def steps_per_round(workload: "Workload", seconds: float = ROUND_S) -> int:
    return max(2, round(seconds / _round(workload, no_profiler, 8)[0]))


def compare(workload: "Workload", tools: Mapping[str, Tool], rounds: int, steps: int) -> dict[str, Overhead]:
    order = [no_profiler, *tools.values()]
    results: dict[Tool, list[tuple[float, float]]] = {tool: [] for tool in order}
    for _ in range(rounds):
        for tool in order:
            results[tool].append(_round(workload, tool, steps))
        order.reverse()  # so that a drifting machine favours none
    baseline = statistics.median(wall for wall, _ in results[no_profiler])

    def added(tool: Tool, kind: int) -> float:
        return statistics.median(
            on[kind] - off[kind] for on, off in zip(results[tool], results[no_profiler], strict=True)
        )

    return {
        name: Overhead(workload.name, baseline, added(tool, 0), added(tool, 0) / baseline, added(tool, 1))
        for name, tool in tools.items()
    }


def measure_overhead(seconds: float = 5.0) -> list[Overhead]:
    """Measures for about `seconds`, in a process of its own that no OTEL_* setting or launcher's variable reaches."""
    unwanted = ("OTEL_", "MGPROF_", "TORCHELASTIC_", "RANK", "WORLD_SIZE", "LOCAL_", "GROUP_RANK")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
    environment["OTEL_PYTHON_DISABLED_INSTRUMENTATIONS"] = "*"
    command = [sys.executable, "-m", __name__, str(seconds)]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if finished.returncode:
        raise RuntimeError(f"the overhead workloads failed: {finished.stderr.strip().rpartition(chr(10))[2]}")
    return [Overhead(**row) for row in json.loads(finished.stdout.splitlines()[-1])]


def _main(seconds: float) -> None:
    import torch

    from otel_mgprof.bench import overhead_workloads as workloads

    on_gpu = torch.cuda.is_available()
    device = torch.device("cuda", 0) if on_gpu else torch.device("cpu")
    torch.set_num_threads(1)
    rounds, rows = max(1, round(seconds / ROUND_S / 9)), []
    with workloads.one_rank("nccl" if on_gpu else "gloo"):
        for make in (workloads.small_ddp, workloads.burst, workloads.transformer if on_gpu else workloads.large_ddp):
            workload = make(device)
            rows.append(asdict(compare(workload, {"mgprof": mgprof}, rounds, steps_per_round(workload))["mgprof"]))
    print(json.dumps(rows))


if __name__ == "__main__":
    _main(float(sys.argv[1]))
