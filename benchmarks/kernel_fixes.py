"""Checks three predictions against the real fix, on a CUDA device: autocast, channels_last and torch.compile.

    python -m benchmarks.kernel_fixes

Each model is profiled as it is, the finding's bound is read from the report, and then the fix is timed.
`--device cpu --scale 16` only shows that the script runs: without kernels there is nothing to predict.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import torch
from torch import nn

from mgprof_analyzer.pipeline import analyze

WARM_UP, PROFILED, TIMED = 5, 5, 20


class Gated(nn.Module):
    """A layer with the runs of elementwise kernels that handwritten norms and gates bring."""

    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, width)

    def forward(self, x):
        normed = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        y = self.linear(normed)
        return x + 0.5 * y * (1 + torch.tanh(0.8 * (y + 0.04 * y * y * y)))


def perceptron(scale):
    width = 4096 // scale
    return nn.Sequential(*(nn.Linear(width, width) for _ in range(6))), torch.randn(width, width)


def convolutions(scale):
    channels = 128 // scale
    layers = [(nn.Conv2d(channels, channels, 3, padding=1), nn.BatchNorm2d(channels), nn.ReLU()) for _ in range(8)]
    return nn.Sequential(*(each for layer in layers for each in layer)), torch.randn(128 // scale, channels, 56, 56)


def gates(scale):
    return nn.Sequential(*(Gated(1024 // scale) for _ in range(4))), torch.randn(32768 // scale, 1024 // scale)


# The fix, the finding that should advise it, the model, and the options before and after.
CASES = (
    ("autocast", "precision", perceptron, {}, {"autocast": True}),
    ("`channels_last`", "layout", convolutions, {"autocast": True}, {"autocast": True, "channels_last": True}),
    ("`torch.compile`", "fusion", gates, {"autocast": True}, {"autocast": True, "compiled": True}),
)


def training_step(build, device, scale, autocast=False, channels_last=False, compiled=False):
    layout = {"memory_format": torch.channels_last} if channels_last else {}
    model, batch = (each.to(device, **layout) for each in build(scale))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    forward = torch.compile(model) if compiled else model
    is_old = device == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False)

    def step():
        with torch.autocast(device, torch.float16 if is_old else torch.bfloat16, enabled=autocast):
            loss = forward(batch).float().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        getattr(torch, device).synchronize()

    return step


def median_s(step):
    times = []
    for _ in range(WARM_UP + TIMED):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times[WARM_UP:])


def predicted_speedup(step, kind, keep):
    with tempfile.TemporaryDirectory() as folder:
        with torch.profiler.profile(
            record_shapes=True,
            schedule=torch.profiler.schedule(wait=0, warmup=WARM_UP, active=PROFILED, repeat=1),
            on_trace_ready=lambda done: done.export_chrome_trace(str(Path(folder, "trace.json"))),
        ) as profiler:
            for _ in range(WARM_UP + PROFILED):
                step()
                profiler.step()
        findings = analyze([folder]).findings
        if keep:
            shutil.copytree(folder, keep / kind)
    return next((each.recommendation.expected_speedup for each in findings if each.kind == kind), None)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--scale", type=int, default=1, help="divides the models' sizes")
    parser.add_argument("--keep", type=Path, help="a folder for the profiles")
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no CUDA device")
    # All timing comes first, since a job can stay slower once it has been profiled.
    speedups = []
    for _, _, build, *variants in CASES:
        before, after = (median_s(training_step(build, arguments.device, arguments.scale, **each)) for each in variants)
        speedups.append(before / after)
    print("| Fix | Finding | Predicted | Real |\n|---|---|---|---|")
    for (fix, kind, build, options, _), real in zip(CASES, speedups, strict=True):
        bound = predicted_speedup(
            training_step(build, arguments.device, arguments.scale, **options), kind, arguments.keep
        )
        print(f"| {fix} | `{kind}` | {f'{bound:.2f}×' if bound else 'none'} | {real:.2f}× |")


if __name__ == "__main__":
    main()
