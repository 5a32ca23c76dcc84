"""The `hang` finding: the collective that never completed, and the ranks that never entered it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Protocol

from msgspec.structs import replace

from mgprof_analyzer import units
from mgprof_analyzer.detectors import words
from mgprof_analyzer.detectors.suspicion import Suspicion
from mgprof_analyzer.hangs.blame import Hang, find_hang
from mgprof_analyzer.hangs.job import Job, RankState
from mgprof_analyzer.model.hang import Pending, Place, RankProgress
from mgprof_analyzer.model.report import Evidence
from otel_mgprof import schema

_FRAME = re.compile(r'File "([^"\n]+)", line (\d+)')
_LIBRARY = re.compile(r"[/\\](site|dist)-packages[/\\]|[/\\]lib[/\\]python3|[/\\]otel_mgprof[/\\]|^<")
_STACK_LINES = 24
# Evaluation, checkpoints, compilation and the user's own code may rightly take very long.
_BRIEF_PHASES = (schema.DATA, schema.H2D, schema.FORWARD, schema.BACKWARD, schema.OPTIMIZER, schema.DEVICE_SYNC)
_LONG_PHASES = (schema.CHECKPOINT, schema.COMPILE)
_LONG_PHASE_S = 300


class Measured(Protocol):
    @property
    def progress(self) -> Sequence[RankProgress]: ...
    @property
    def world_size(self) -> int | None: ...


def detect(measurements: Measured) -> Iterator[Suspicion]:
    for source in ("spans", "dump"):
        progress = [piece for piece in measurements.progress if piece.source == source]
        if any(piece.pending or any(place.is_stall for place in piece.places) for piece in progress):
            job = Job(progress, measurements.world_size)
            hang = find_hang(job)
            if suspicion := _of_collective(job, hang) if hang else _of_whole_job(job):
                yield suspicion
                return


def _of_collective(job: Job, hang: Hang) -> Suspicion:
    operation = hang.blockage.operation
    known = [rank for rank in sorted(hang.culprits) if rank in job.ranks]
    shown = max(known, key=lambda rank: _is_stalled(job.ranks[rank]), default=None)
    state = job.ranks[min(hang.blockage.waiting) if shown is None else shown]
    place = state.place if shown is not None or not hang.culprits else None
    stack = place.stack if place else None
    if job.is_from_dumps and place and state.pending:
        stack = state.pending[0].stack
    location = _location(stack)
    evidence: Evidence = {
        "collective": operation.op,
        "group": operation.group,
        "group_description": job.description(operation.group),
        "seq": operation.seq,
        "waited_s": operation.waited_s,
        "waiting": units.ranks(hang.victims) if hang.victims else None,
        "also_silent": units.ranks(hang.unknown) if hang.unknown and hang.culprits else None,
        "host": None if shown is None else state.host,
        "stack": _trimmed(stack),
    }
    is_inferred = operation.outcome == "unknown" or hang.cause != "absence" or len(known) < len(hang.culprits)
    suspicion = Suspicion(
        kind="hang",
        summary=" ".join(_sentences(job, hang, shown, location)),
        evidence={name: value for name, value in evidence.items() if value is not None},
        fix_type="hardware" if hang.cause == "transport" else "communication",
        complexity=5,
        actions=_actions(job, hang, shown, location),
        ranks=tuple(sorted(hang.culprits)),
        phase=place.name if place and place.is_stall else None,
        location=location,
        step=operation.step,
        severity="critical",
        confidence=0.75 if is_inferred else 0.95,
    )
    return _as_a_wait(job, hang, suspicion) if _may_yet_go_on(job, hang) else suspicion


def _may_yet_go_on(job: Job, hang: Hang) -> bool:
    """Nothing has timed out, and the others wait only for ranks that are saving or compiling."""
    operation = hang.blockage.operation
    if hang.cause != "absence" or operation.outcome != "open" or (operation.waited_s or 0) > _LONG_PHASE_S:
        return False
    states = map(job.ranks.get, hang.culprits)
    return all(
        state and state.place and _is_stalled(state) and not state.has_exited and state.place.name in _LONG_PHASES
        for state in states
    )


def _as_a_wait(job: Job, hang: Hang, certain: Suspicion) -> Suspicion:
    operation, culprits = hang.blockage.operation, units.ranks(hang.culprits)
    place = _whereabouts(job, job.ranks[min(hang.culprits)], certain.location)
    return replace(
        certain,
        summary=f"{units.ranks(hang.victims).capitalize()} had waited {units.seconds(operation.waited_s)} for "
        f"{culprits} in {_named(job, operation)}. Rank {min(hang.culprits)} {place}, which can take that long.",
        actions=(f"If the job still runs, look again: it hangs only if {culprits} cannot finish.", certain.actions[0]),
        severity="warning",
        confidence=0.5,
    )


def _sentences(job: Job, hang: Hang, shown: int | None, location: str | None) -> Iterator[str]:
    blockage = hang.blockage
    what = _named(job, blockage.operation)
    if hang.cause == "transport":
        yield f"Every member entered {what}, but it never completed."
        return
    if hang.cause == "death":
        yield f"One or more of {units.ranks(hang.unknown)} died before entering {what}, which then failed."
        return
    culprits = units.ranks(hang.culprits)
    if hang.cause == "deadlock" and blockage.waiting <= hang.culprits:
        yield f"{culprits.capitalize()} wait for each other: {units.ranks(blockage.waiting)} in {what}."
    else:
        if blockage.operation.op in (schema.SEND, schema.RECV):
            what = f"the other side of rank {min(blockage.waiting)}'s {what}"
        verb = "never reached" if hang.culprits <= blockage.queued else "never entered"
        wait = words.verb(hang.victims, "wait") if blockage.operation.outcome == "open" else "waited in vain"
        yield f"{culprits.capitalize()} {verb} {what}; {units.ranks(hang.victims)} {wait}."
    if shown is not None:
        yield f"Rank {shown} {_whereabouts(job, job.ranks[shown], location)}."
    if silent := hang.culprits - job.ranks.keys():
        yield f"{units.ranks(silent).capitalize()} wrote {'no dump' if job.is_from_dumps else 'nothing'}."


def _whereabouts(job: Job, state: RankState, location: str | None) -> str:
    at = f" at {location}" if location else ""
    place = state.place
    if state.has_exited and not _is_stalled(state):
        return f"exited with {state.error}" if state.error else "had already exited"
    if state.pending and state.pending[0].is_waited_for and state.pending[0].outcome == "open":
        return f"was stuck in {_named(job, state.pending[0])}{at}"
    if place is None:
        return "has recorded nothing"
    if place.is_stall:
        return f"was in {_in_step(place)}{at}"
    return f"last launched {place.name}{at}" if job.is_from_dumps else f"fell silent after {_in_step(place)}"


def _actions(job: Job, hang: Hang, shown: int | None, location: str | None) -> tuple[str, ...]:
    if hang.cause == "transport":
        return (
            "Check that all members pass the same sizes and dtypes to it.",
            "Check the links between their hosts, and rerun with NCCL_DEBUG=INFO.",
        )
    same_order = "Make every member call the same collectives in the same order"
    if hang.cause == "deadlock":
        return (f"{same_order}, and pair each send with its receive.", "Rerun with TORCH_DISTRIBUTED_DEBUG=DETAIL.")
    culprits = units.ranks(hang.culprits or hang.unknown)
    state = None if shown is None else job.ranks[shown]
    if state and state.has_exited and not state.error:
        return (f"Give {culprits} as many batches as the others, or wrap the loop in DDP's `join()`.", f"{same_order}.")
    if state and _is_stalled(state):
        return (
            f"Find what blocks {culprits}" + (f" at {location}." if location else "; `py-spy dump` shows its stack."),
            f"{same_order}: look for a branch that only some ranks take.",
        )
    return (
        f"Read the log of {culprits}, and `dmesg` on the host, for a crash, an out-of-memory kill or a GPU Xid error.",
        "If the host is at fault, restart the job without it.",
    )


def _of_whole_job(job: Job) -> Suspicion | None:
    """Every rank is stalled in a phase that is normally brief, and none waits for another."""
    places = [state.place for state in job.ranks.values() if state.place and _is_stalled(state)]
    if not places or len(places) < len(job.ranks) or any(place.name not in _BRIEF_PHASES for place in places):
        return None
    [(phase, _)] = Counter(place.name for place in places).most_common(1)
    place = next(place for place in places if place.name == phase)
    location = _location(place.stack)
    at = f" at {location}" if location else ""
    return Suspicion(
        kind="hang",
        summary=f"The job stopped in {_in_step(place)}{at}; no rank waits for another.",
        evidence={"stalled_s": place.stalled_s, "stack": _trimmed(place.stack)},
        fix_type="input_pipeline" if phase == schema.DATA else "compute",
        complexity=5,
        actions=(f"Find what blocks {phase}{at}: a file system, a loader worker, a lock or the device.",),
        phase=phase,
        location=location,
        step=place.step,
        severity="critical",
        confidence=0.6,
    )


def _is_stalled(state: RankState) -> bool:
    has_exited_well = state.has_exited and state.error is None and not state.pending
    return state.place is not None and state.place.is_stall and not has_exited_well


def _named(job: Job, operation: Pending) -> str:
    number = "" if operation.seq is None else f" #{operation.seq}"
    towards = {schema.SEND: "to", schema.RECV: "from"}.get(operation.op)
    peer = f" {towards} rank {operation.peer}" if towards and operation.peer is not None else ""
    description = job.description(operation.group)
    described = f" ({description})" if description and description != operation.group else ""
    return f"{operation.op}{number}{peer} of group {operation.group}{described}"


def _in_step(place: Place) -> str:
    if place.step is None:
        return "code outside any step" if place.name == schema.OUTSIDE_STEPS else place.name
    return f"step {place.step}" if place.name == schema.STEP else f"{place.name} of step {place.step}"


def _location(stack: str | None) -> str | None:
    """The innermost frame of the user's own code."""
    frames = _FRAME.findall(stack or "")
    own = [frame for frame in frames if not _LIBRARY.search(frame[0])]
    return ":".join((own or frames)[-1]) if frames else None


def _trimmed(stack: str | None) -> str | None:
    return stack and "\n".join(stack.splitlines()[-_STACK_LINES:])
