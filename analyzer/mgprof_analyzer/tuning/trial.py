"""Run the command once under instrumentation, for as long as it takes to know its step time."""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
from msgspec import Struct
from msgspec.structs import replace

from mgprof_analyzer import pipeline
from mgprof_analyzer.errors import InputError
from mgprof_analyzer.keeper import kept
from mgprof_analyzer.model.options import Options
from mgprof_analyzer.tuning.results import Source, Status, Trial
from mgprof_analyzer.tuning.space import Params, Space
from mgprof_analyzer.tuning.steadiness import StepFeed, Window, window

LAUNCHER = "opentelemetry-instrument"
POLL_S = 0.2
LEAST_PATIENCE_S = 15.0
IDLE_CORES = 0.1
LOG_TAIL_BYTES = 2**16

_OUT_OF_MEMORY = re.compile(r"out of memory|OutOfMemoryError|MemoryError|can't allocate memory|bad_alloc", re.I)
_PYTHON_ERROR = re.compile(r"^(?:\[rank\d+\]: )?([\w.]+(?:Error|Exception)\b.*)$", re.M)


class _Failure(Struct, frozen=True):
    status: Status
    reason: str


class Runner:
    def __init__(self, space: Space, timeout_s: float, warmup_steps: int, say: Callable[[str], None]) -> None:
        self._space, self._timeout_s, self._warmup_steps, self._say = space, timeout_s, warmup_steps, say
        self._longest_silence_s = 0.0  # that any trial has come back from, start-up included
        program = space.arguments(space.baseline)[:1] or [""]
        if not shutil.which(program[0]):
            raise InputError(f"cannot run {program[0]!r}: no such program. The command runs without a shell")
        launcher = shutil.which(LAUNCHER, path=sysconfig.get_path("scripts")) or shutil.which(LAUNCHER)
        if launcher is None:
            raise InputError(f"{LAUNCHER} is not on PATH")
        self._prefix = [] if Path(program[0]).name == LAUNCHER else [launcher, "--"]  # or it reads the script's flags

    def run(self, params: Params, source: Source) -> Trial:
        started = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="mgprof-") as folder:
            trace, log = Path(folder, "traces.jsonl"), Path(folder, "output.log")
            trace.touch()
            environment = os.environ | self._space.environment(params) | {"OTEL_PYTHON_MGPROF_FILE": str(trace)}
            command = [*self._prefix, *self._space.arguments(params)]
            with log.open("wb") as output, kept(command, environment, output) as job:
                outcome = self._follow(job, StepFeed(trace))
                said = _tail(log)  # before the job complains of being ended
            trial = Trial(params=params, source=source, status="ok", wall_s=time.monotonic() - started)
            return (
                self._explain(trial, outcome, said)
                if isinstance(outcome, _Failure)
                else _measure(trial, outcome, trace)
            )

    def _follow(self, job: subprocess.Popen[bytes], feed: StepFeed) -> Window | _Failure:
        last_step = last_work = time.monotonic()
        cpu_s = 0.0
        while True:
            with suppress(subprocess.TimeoutExpired):
                job.wait(POLL_S)
            now = time.monotonic()
            if job.returncode:
                return _Failure("crashed", _ending(job.returncode))
            if feed.read():
                self._longest_silence_s = max(self._longest_silence_s, now - last_step)
                last_step = last_work = now
            steps = window(feed.ends, max(self._warmup_steps, feed.loader_steps))
            if steps and (steps.is_enough or job.returncode == 0):
                return steps
            if job.returncode == 0:
                return _Failure("no_steps", "it ended before its second training step")
            if now - last_step > self._timeout_s:
                return _Failure("hung", f"no step for {self._timeout_s:g} s (--timeout)")
            if now - last_step > 1 and abs((used := _cpu_seconds(job.pid)) - cpu_s) > IDLE_CORES * (
                now - last_work + 5
            ):
                cpu_s, last_work = used, now
            # A busy job may be compiling, and the first start may wait in a queue: those get the whole timeout.
            patience_s = max(LEAST_PATIENCE_S, 2 * self._longest_silence_s)
            if self._longest_silence_s and now - last_work > patience_s:
                return _Failure("hung", f"no step and no CPU use for {patience_s:.0f} s")

    def _explain(self, trial: Trial, failure: _Failure, text: str) -> Trial:
        """The job's own words are shown and not stored, since they may hold secrets."""
        errors = _PYTHON_ERROR.findall(text) if failure.status == "crashed" else []
        if last_words := errors[:1] or text.strip().splitlines()[-1:]:
            self._say(f"  it said: {last_words[0][:300]}")
        is_full = failure.status != "no_steps" and _OUT_OF_MEMORY.search(text)
        return replace(trial, status="out_of_memory" if is_full else failure.status, reason=failure.reason)


def _tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - LOG_TAIL_BYTES))
        return file.read().decode(errors="replace")


def _ending(status: int) -> str:
    if status - 128 == signal.SIGKILL:
        return "killed, as the kernel does when memory runs out"
    return f"exit status {status}"


def _cpu_seconds(keeper: int) -> float:
    total = 0.0
    with suppress(psutil.Error):
        for process in psutil.Process(keeper).children(recursive=True):
            with suppress(psutil.Error):
                total += sum(process.cpu_times()[:4])  # with its finished children, such as compilers
    return total


def _measure(trial: Trial, steps: Window, trace: Path) -> Trial:
    try:
        report = pipeline.analyze([trace], Options(first_step=steps.first_step, end_step=steps.end_step))
    except InputError as error:
        return replace(trial, status="no_steps", reason=str(error))
    if not report.step.mean_s:
        return replace(trial, status="no_steps", reason="no step was finished by all ranks")
    return replace(
        trial,
        steps=report.run.measured_steps,
        step_s=report.step.mean_s,
        error_share=steps.error_share,
        samples_per_s=report.step.samples_per_s,
        tokens_per_s=report.step.tokens_per_s,
        findings=tuple(dict.fromkeys(finding.kind for finding in report.findings if finding.kind != "hang")),
    )
