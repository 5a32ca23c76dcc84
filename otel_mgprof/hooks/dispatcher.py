"""Kernels in torch's dispatcher, the one place that every collective passes. All of this is private API."""

from collections.abc import Callable
from typing import Any

import torch

from otel_mgprof.guard import log_error
from otel_mgprof.hooks.patching import RAISED, Args, Leave, Patches, uncompiled

_KEYS = torch._C.DispatchKey
_BELOW_OURS = torch._C._dispatch_keyset_full_after(_KEYS.BackendSelect)
_raw_repr = torch._C.DispatchKeySet.raw_repr


def _route(keys: Any) -> tuple[Any, bool, bool]:
    """The keys to go on with, whether the tensors are real, and whether they are on a GPU."""
    return keys & _BELOW_OURS, not keys.has(_KEYS.Meta), keys.has(_KEYS.CUDA) or keys.has(_KEYS.SparseCUDA)


def intercept(patches: Patches, operator: Any, enter: Callable[[Args, bool], Any], leave: Leave) -> None:
    """As `bracket`, for an operator. `enter` gets the arguments, less trailing defaults, and whether on a GPU."""
    redispatch = operator._handle.redispatch_boxed
    routes: dict[int, tuple[Any, bool, bool]] = {}

    @uncompiled
    def kernel(keys: Any, *args: Any) -> Any:
        raw = _raw_repr(keys)
        below, is_real, on_gpu = routes.get(raw) or routes.setdefault(raw, _route(keys))
        token = None
        if is_real:
            try:
                token = enter(args, on_gpu)
            except Exception:
                log_error()
        if token is None:
            return redispatch(below, *args)
        result = RAISED
        try:
            result = redispatch(below, *args)
            return result
        finally:
            try:
                leave(token, result)
            except Exception:
                log_error()

    # An error in the kernel's own first lines would reach the user, so they are tried here.
    _route(probe := torch._C.DispatchKeySet(_KEYS.CPU))
    _raw_repr(probe)
    library = torch.library.Library(operator.namespace, "IMPL")
    patches.callback(library._destroy)
    library.impl(operator, kernel, "BackendSelect", with_keyset=True)
