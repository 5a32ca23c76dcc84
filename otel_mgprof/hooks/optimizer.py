"""`optimizer`, and with it the end of each step."""

import gc
import types
from collections.abc import Iterator
from sys import _getframe
from threading import get_ident
from typing import Any

import torch
from torch.optim import Optimizer

from otel_mgprof import schema
from otel_mgprof.capture.recorder import enter, leave, recorder
from otel_mgprof.capture.sites import sites
from otel_mgprof.capture.spans import Span, now
from otel_mgprof.hooks import model_facts
from otel_mgprof.hooks.patching import RAISED, Args, Kwargs, Patches, bracket


def _enter(args: Args, kwargs: Kwargs) -> tuple[Span, Optimizer] | None:
    optimizer, steps = args[0], recorder.steps
    if recorder.backward:
        steps.ends_with_backward = True  # one optimizer per parameter, run by gradient hooks
        return None
    if recorder.thread != get_ident() and not recorder.offer_thread():
        return None
    if recorder.optimizing:
        steps.note_optimizer(optimizer)  # `super().step()`, or one that another wraps
        return None
    if steps.undecided:
        steps.before_optimizer(optimizer)
    if steps.current is None or steps.current.number == 0:
        _describe(optimizer)
    # Not opaque: a closure runs forward and backward in here.
    span = enter(schema.OPTIMIZER, sites.find(_getframe(2)) if steps.locating else None, False)
    recorder.optimizing = recorder.optimizer_ran = True
    if steps.current is None:
        steps.begin(span.start, span.start_mark)
    return span, optimizer


def _leave(token: tuple[Span, Optimizer], result: object) -> None:
    span, optimizer = token
    recorder.optimizing = False
    leave(span)
    if result is not RAISED:
        recorder.steps.after_optimizer(optimizer, span.end, span.end_mark)


def _describe(optimizer: Optimizer) -> None:
    recorder.note_training()
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    model_facts.notice_device(parameters)
    model_facts.describe(parameters)
    recorder.state({schema.OPTIMIZER_CLASS: type(optimizer).__name__})


def _enter_scaler(args: Args, kwargs: Kwargs) -> Any:
    if recorder.thread != get_ident() or recorder.optimizing:
        return None
    recorder.optimizer_ran = False
    return args[1] if len(args) > 1 else kwargs.get("optimizer")


def _leave_scaler(optimizer: Optimizer, result: object) -> None:
    """After an overflow GradScaler skips the optimizer, but the iteration is over all the same."""
    if not recorder.optimizer_ran and result is not RAISED:
        recorder.steps.before_optimizer(optimizer)
        recorder.steps.after_optimizer(optimizer, now(), recorder.border())


def _subclasses(base: type[Optimizer]) -> Iterator[type[Optimizer]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def install(patches: Patches) -> None:
    ours: set[object] = set()

    def wrap_step(kind: Any) -> None:
        if kind.step not in ours:
            patches.bracket(kind, "step", _enter, _leave)
            ours.add(kind.step)

    def created(args: Args, _: object) -> None:
        """Torch wraps the class's `step` here, for each optimizer made or unpickled; ours goes around that."""
        wrap_step(type(args[0]))
        if recorder.thread == get_ident() or recorder.offer_thread():
            if not recorder.has_trained:
                recorder.steps.back_to_setup()
            recorder.steps.expect(args[0])
            recorder.note_work()

    patches.after(Optimizer, "_patch_step_function", created)
    patches.bracket(torch.amp.GradScaler, "step", _enter_scaler, _leave_scaler)
    in_use = [kind for kind in _subclasses(Optimizer) if hasattr(kind.step, "hooked")]
    for kind in in_use:
        wrap_step(kind)
    # Instrumented late. A scheduler has put the unwrapped `step` into its optimizer, which only a search finds.
    kinds = set(map(id, in_use))
    for optimizer in [item for item in gc.get_objects() if id(type(item)) in kinds] if kinds else ():
        recorder.steps.expect(optimizer)
        if "step" in vars(optimizer):
            patches.set(optimizer, "step", _bound(optimizer, optimizer.step))


def _bound(optimizer: Optimizer, step: Any) -> types.MethodType:
    def unbound(_: Optimizer, *args: Any, **kwargs: Any) -> Any:
        return step(*args, **kwargs)

    vars(unbound).update(vars(step))  # the scheduler's mark, whose absence it warns of
    return types.MethodType(bracket(unbound, _enter, _leave), optimizer)
