"""Profile each job, follow the report's recommendation, rerun, and print the table of docs/walkthrough.md.

python -m benchmarks.real_models
"""

from __future__ import annotations

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import click
import torch

from mgprof_analyzer import analyze

HERE = Path(__file__).parent
GPUS = torch.cuda.device_count()


@dataclass(frozen=True)
class Case:
    name: str
    job: str
    kind: str  # of the finding that should come first
    action: str  # a pattern; what it captures goes into `fix`
    fix: str  # arguments that override the job's
    ranks: int = 1


WORKERS = r"`num_workers` from 0 to (\d+)", "--workers {}"
TRANSFORMER = "loop.py transformer --bf16 --batch 24"
FEWER_LAUNCHES = "--compile reduce-overhead --fused"
SHARDED = "loop.py transformer --fsdp --compile default --batch 2"
CASES = (
    Case("lightning", "with_lightning.py", "input_bound", *WORKERS),
    Case("augmentation", "loop.py cnn --bf16 --batch 64", "input_bound", *WORKERS),
    Case(
        "checkpoint",
        f"{TRANSFORMER} --batch 4 --steps 85 --save-every 20",
        "checkpoint_stall",
        "less often",
        "--save-every 0",
    ),
    Case("logging", f"{TRANSFORMER} --log-every 1 --steps 65", "synchronization_bound", "log them", "--log-every 0"),
    Case("launches", f"{TRANSFORMER} --batch 2 --steps 125", "host_bound", "fewer kernels", FEWER_LAUNCHES),
    Case("trainer", "with_trainer.py", "communication_bound", "accumulate", "--accumulate 4", ranks=2),
    Case("fsdp_bf16", SHARDED, "communication_bound", "bfloat16", "--bf16", ranks=2),
    Case("fsdp_gathered", SHARDED, "communication_bound", "reshard", "--keep-gathered", ranks=2),
    Case("late_rank", "loop.py transformer --late-s 0.04", "straggler", "", "--late-s 0", ranks=2),
)
NEED_A_GPU = ("checkpoint", "logging", "launches")  # the small models save at once, and have no device to wait for


def samples_per_s(folder: Path, job: str, ranks: int) -> float:
    """As the job measures it. A run that is already in `folder` is not repeated."""
    if not (folder / "speed.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        script, *arguments = job.split()
        torchrun = f"-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node {ranks}".split()
        python = [Path(sys.executable).with_name("opentelemetry-instrument"), "--", sys.executable]
        with (folder / "log").open("w") as log:
            command = [*python, *(torchrun if ranks > 1 else []), HERE / script, *arguments]
            variables = os.environ | {"OMP_NUM_THREADS": "1"}
            subprocess.run(command, cwd=folder, env=variables, stdout=log, stderr=log, check=True)
        (folder / "model.pt").unlink(missing_ok=True)
    return json.loads((folder / "speed.json").read_text())


def predicted_and_real(case: Case, folder: Path) -> tuple[str, float | None, float]:
    before = samples_per_s(folder / "before", case.job, case.ranks)
    findings = analyze(folder / "before" / "traces.jsonl").findings
    predicted, captured = None, ("4",)
    for advice in (each.recommendation for each in findings if each.kind == case.kind):
        if found := next(filter(None, (re.search(case.action, action) for action in advice.actions)), None):
            own = re.search(r"about ([\d.]+)×", found.string)
            predicted, captured = float(own[1]) if own else advice.expected_speedup, found.groups()
    after = samples_per_s(folder / "after", f"{case.job} {case.fix.format(*captured)}", case.ranks)
    return findings[0].kind if findings else "none", predicted, after / before


@click.command(help=__doc__)
@click.option("--rounds", default=3, help="The table has medians.")
@click.option("--only", multiple=True, type=click.Choice([case.name for case in CASES]))
@click.option("--keep", type=click.Path(path_type=Path, file_okay=False), help="Keep the runs here, and reuse them.")
def main(rounds: int, only: tuple[str, ...], keep: Path | None) -> None:
    # Ranks that share a card slow each other down.
    possible = [case.name for case in CASES if (case.ranks <= GPUS if GPUS else case.name not in NEED_A_GPU)]
    click.echo("| Job | First finding | Predicted | Real | Error |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for case in (case for case in CASES if case.name in (only or possible)):
            folders = [(keep or Path(scratch)).absolute() / f"{case.name}-{number}" for number in range(rounds)]
            kinds, predictions, reals = zip(*(predicted_and_real(case, folder) for folder in folders), strict=True)
            real, known = statistics.median(reals), list(filter(None, predictions))
            predicted = statistics.median(known) if known else 1
            cells = (
                case.name,
                ", ".join(f"`{kind}`" for kind in dict.fromkeys(kinds)),
                f"{predicted:.2f}×" if known else "none",
                f"{real:.2f}× ({min(reals):.2f}–{max(reals):.2f})",
                f"{predicted / real - 1:+.0%}",
            )
            click.echo(f"| {' | '.join(cells)} |")


main()
