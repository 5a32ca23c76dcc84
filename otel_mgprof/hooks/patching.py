"""Reversible patches, and wrappers that torch.compile does not notice."""

import functools
import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import ModuleType
from typing import Any, TypeVar

import wrapt
from torch._C._dynamo import eval_frame
from torch.compiler import is_dynamo_compiling

from otel_mgprof.guard import guard, log_error

F = TypeVar("F", bound=Callable[..., Any])
Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Enter = Callable[[Args, Kwargs], Any]
Leave = Callable[[Any, Any], None]

RAISED = object()  # the result of a call that raised
_ABSENT = object()


def uncompiled(function: F, *, with_callees: bool = True) -> F:
    """Keeps Dynamo from compiling this function when a compiled region calls it."""
    frames: Any = eval_frame
    skip, default = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
    strategy = frames._FrameExecStrategy(skip, skip if with_callees else default)
    frames.set_code_exec_strategy(function.__code__, strategy)
    return function


def bracket(original: Callable[..., Any], enter: Enter, leave: Leave) -> Callable[..., Any]:
    """Calls `enter` before `original`, and, unless that returned None, `leave` with its token and the result."""
    uncompiled(enter)
    uncompiled(leave)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return original(*args, **kwargs)
        try:
            token = enter(args, kwargs)
        except Exception:
            token = None
            log_error()
        if token is None:
            return original(*args, **kwargs)
        result = RAISED
        try:
            result = original(*args, **kwargs)
            return result
        finally:
            try:
                leave(token, result)
            except Exception:
                log_error()

    return uncompiled(wrapper, with_callees=False)


def _always(args: Args, kwargs: Kwargs) -> Args:
    return args


def _never(token: object, result: object) -> None:
    pass


class Patches(ExitStack):
    """Undoes on `close` whatever was done through it."""

    def __init__(self) -> None:
        super().__init__()
        self._open = True
        self.callback(setattr, self, "_open", False)

    def set(self, owner: object, name: str, value: object) -> None:
        before = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)

        def restore() -> None:
            if vars(owner).get(name) is not value:
                return  # someone has wrapped ours since; it stays, and records nothing
            if before is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, before)

        self.callback(restore)

    def bracket(self, owner: object, name: str, enter: Enter, leave: Leave) -> None:
        self.set(owner, name, bracket(getattr(owner, name), enter, leave))

    def before(self, owner: object, name: str, action: Callable[[Args, Kwargs], None]) -> None:
        self.bracket(owner, name, action, _never)

    def after(self, owner: object, name: str, action: Callable[[Args, Any], None]) -> None:
        """Calls `action` with the positional arguments and the result."""
        self.bracket(owner, name, _always, action)

    def when_imported(self, module: str, install: Callable[[ModuleType], None]) -> None:
        def hook(imported: ModuleType) -> None:
            if self._open:
                with guard():
                    install(imported)

        if module in sys.modules:
            hook(sys.modules[module])
        else:
            wrapt.register_post_import_hook(hook, module)
