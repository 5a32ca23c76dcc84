"""The search, and the reruns that confirm its result."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

from msgspec import Struct

from mgprof_analyzer import units
from mgprof_analyzer.errors import InputError
from mgprof_analyzer.tuning.hints import BATCH, plays
from mgprof_analyzer.tuning.history import History, job_key, open_history
from mgprof_analyzer.tuning.proposals import propose
from mgprof_analyzer.tuning.results import Choice, Metric, Source, Trial, Tuning, common_metric
from mgprof_analyzer.tuning.sampler import Ask, open_sampler
from mgprof_analyzer.tuning.space import Params, Space, describe
from mgprof_analyzer.tuning.trial import Runner

DEFAULT_TRIALS = range(8, 31)  # a third of the grid, within these
LEAST_NOISE = 0.02


class Limits(Struct, frozen=True):
    trials: int | None  # with those in the history
    reruns: int
    timeout_s: float
    warmup_steps: int


def tune(
    space: Space, limits: Limits, metric: Metric | None, history: Path, fresh: bool, say: Callable[[str], None]
) -> Tuning:
    runner = Runner(space, limits.timeout_s, limits.warmup_steps, say)
    with open_sampler() as ask, open_history(history, job_key(space)) as stored:
        search = Search(space, runner, metric, say)
        search.resume(stored, fresh)
        default = min(max(space.size // 3, DEFAULT_TRIALS[0]), DEFAULT_TRIALS[-1])
        search.explore(min(limits.trials or default, space.size), stored, ask)
    return search.conclude(limits.reruns)


class Search:
    def __init__(self, space: Space, runner: Runner, metric: Metric | None, say: Callable[[str], None]) -> None:
        self.space, self.runner, self.asked_metric, self.say = space, runner, metric, say
        self.trials: list[Trial] = []

    @property
    def metric(self) -> Metric:
        """Refuses to go on with one that would pick the wrong setting."""
        done = [trial for trial in self.trials if trial.status == "ok"]
        metric = self.asked_metric or common_metric(done)
        if not all(trial.throughput(metric) for trial in done):
            raise InputError(f"the trace does not count {metric}; choose another --metric")
        if metric == "steps" and not self.asked_metric:
            for parameter in self.space.parameters:
                if plays(parameter, BATCH, self.space):
                    raise InputError(
                        f"the trace counts no samples, and steps per second favour the smallest {parameter.name}; "
                        "let the job report its samples (docs/api.md), or give --metric steps"
                    )
        return metric

    def resume(self, history: History, fresh: bool) -> None:
        stored = {self.space.place(each.params): each for each in history.trials() if self.space.holds(each.params)}
        # Where everything failed, the cause lay outside the parameters, and the user has likely mended it.
        if fresh or not any(trial.status == "ok" for trial in stored.values()):
            history.start_search()
        else:
            self.trials = list(stored.values())
            self.say(f"Resuming after {units.plural(len(stored), 'finished trial')}; --fresh starts again")

    def explore(self, count: int, history: History, ask: Ask) -> None:
        while len(self.trials) < count or not self._trial_of(self.space.baseline):
            params, source = propose(self.space, self.trials, self.metric, ask)
            trial = self._run(f"Trial {len(self.trials) + 1} of {count} ({source})", params, source)
            history.add(trial)
            self.trials.append(trial)

    def _trial_of(self, params: Params) -> Trial | None:
        return next((trial for trial in self.trials if trial.params == params), None)

    def _run(self, label: str, params: Params, source: Source) -> Trial:
        self.say(f"{label}: {describe(params)}")
        trial = self.runner.run(params, source)
        if trial.status == "ok":
            metric = self.asked_metric or common_metric([trial])
            self.say(f"  {units.number(trial.throughput(metric))} {metric}/s, {units.seconds(trial.step_s)} a step")
        else:
            self.say(f"  {trial.status.replace('_', ' ')}: {trial.reason}")
        return trial

    def conclude(self, rounds: int) -> Tuning:
        metric, baseline = self.metric, self._trial_of(self.space.baseline)
        assert baseline
        best = max(self.trials, key=lambda trial: trial.throughput(metric) or 0)
        if best.status != "ok":
            raise InputError(f"no trial succeeded; the baseline {baseline.status.replace('_', ' ')}: {baseline.reason}")
        # The fastest of many noisy trials was partly lucky, so only new runs can tell the gain.
        pair = [] if best is baseline else [baseline, best] if baseline.status == "ok" else [best]
        order = [trial for index in range(rounds) for trial in (pair[::-1] if index % 2 else pair)]
        reruns = [self._run("Rerun", trial.params, "rerun") for trial in order]
        old, new = ([each for each in reruns if each.params == trial.params] for trial in (baseline, best))
        before, after = _rate(old or [baseline], metric), _rate(new or [best], metric)
        speedup = after / before if after and before else None
        noise = _noise(baseline, old, new, metric)
        verdict = _verdict(best is baseline, before, after, noise)
        if best is not baseline and before and (not after or after <= before):
            best, after, speedup = baseline, before, 1.0
        return Tuning(
            verdict=verdict,
            metric=metric,
            best=Choice(params=best.params, throughput=after, command=self.space.command_line(best.params)),
            baseline=Choice(
                params=baseline.params, throughput=before, command=self.space.command_line(baseline.params)
            ),
            speedup=speedup,
            confirmed=speedup is not None and speedup > 1 + noise,
            settings=self.space.size,
            trials=tuple(self.trials),
            reruns=tuple(reruns),
        )


def _rate(runs: Sequence[Trial], metric: Metric) -> float | None:
    rates = [run.throughput(metric) or 0.0 for run in runs]
    return fmean(rates) if all(rates) else None


def _noise(baseline: Trial, old: Sequence[Trial], new: Sequence[Trial], metric: Metric) -> float:
    """The larger of two standard errors within the reruns, and of how far the baseline's own runs lie apart."""
    within = 2 * math.hypot(*((run.error_share or 0) / len(runs) for runs in (old, new) for run in runs))
    rates = [rate for run in (baseline, *old) if (rate := run.throughput(metric))]
    return max(LEAST_NOISE, within, max(rates) / min(rates) - 1 if rates else 0)


def _verdict(is_baseline: bool, before: float | None, after: float | None, noise: float) -> str:
    if is_baseline:
        return "No setting was faster than the baseline."
    if not after:
        return "The best setting failed when it was run again" + (", so keep the baseline." if before else ".")
    if not before:
        return "The baseline failed, so there is no gain to state; the best setting ran again."
    gain = f"{after / before:.2f}× the baseline's throughput"
    if after <= before:
        return f"Run again, the best setting had {gain}, so keep the baseline."
    if after / before <= 1 + noise:
        return f"Not confirmed: run again, the best setting had {gain}, within the noise of {noise:.0%}."
    return f"Confirmed: run again, the best setting has {gain}."
