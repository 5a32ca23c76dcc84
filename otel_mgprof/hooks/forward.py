"""`forward` and `eval`: each outermost call of a module that has parameters or children.

`Module.__call__` is replaced by an equal that first tests one flag. That adds no frame to inner modules, puts nothing
into a model that could be pickled or scripted, and never changes afterwards, so nothing recompiles.
"""

import functools
from sys import _getframe
from threading import get_ident
from typing import Any

import torch
from torch import is_grad_enabled
from torch.compiler import is_dynamo_compiling

from otel_mgprof import schema
from otel_mgprof.capture.recorder import enter, leave, recorder
from otel_mgprof.capture.sites import sites
from otel_mgprof.capture.spans import Span
from otel_mgprof.hooks import model_facts
from otel_mgprof.hooks.inputs import measure
from otel_mgprof.hooks.patching import Args, Kwargs, Patches, bracket, uncompiled

MERGE_AFTER = 16  # a loop over layers or time steps becomes one span, not thousands


def _enter(args: Args, kwargs: Kwargs) -> Span | None:
    module = args[0]
    if recorder.thread != get_ident() or not (module._modules or module._parameters):
        return None
    learning = is_grad_enabled()
    steps, batches = recorder.steps, recorder.batches
    trained = recorder.models.get(id(module))
    if trained is None or (learning and not trained and steps.locating):
        trained = model_facts.meet(module, learning)
    recorder.forwards += 1
    merging = recorder.forwards > MERGE_AFTER and learning == batches.learned and not batches.pipelined
    if merging and (span := recorder.reopen(schema.FORWARD)):
        return span
    if recorder.device is not None:
        recorder.device.follow()
    size = (
        learning
        and batches.may_count
        and ((len(args) > 1 and measure(args[1])) or measure(args[2:]) or measure(kwargs))
    )
    span = enter(schema.FORWARD, sites.find(_getframe(2)) if steps.locating else None)
    if learning:
        batches.learn()
        step = steps.current or steps.begin(span.start, span.start_mark)
        if size:
            batches.count(step, id(module), size)
    else:
        batches.infer(span, not module.training and (trained or (not recorder.has_trained and not steps.has_optimizer)))
    return span


def install(patches: Patches) -> None:
    original = torch.nn.Module.__call__
    outermost = bracket(original, _enter, leave)
    known = original.__code__.co_names == ("_compiled_call_impl", "_call_impl")

    def known_call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_dynamo_compiling() and not recorder.opaque:
            return outermost(self, *args, **kwargs)
        if self._compiled_call_impl is not None:
            return self._compiled_call_impl(*args, **kwargs)
        return self._call_impl(*args, **kwargs)

    def foreign_call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_dynamo_compiling() and not recorder.opaque:
            return outermost(self, *args, **kwargs)
        return original(self, *args, **kwargs)

    call = uncompiled(known_call if known else foreign_call, with_callees=False)
    patches.set(torch.nn.Module, "__call__", functools.update_wrapper(call, original))
    patches.callback(model_facts.device_patches.close)
