"""How every command ends: on unusable input, on a signal, and when its reader goes away."""

from __future__ import annotations

import atexit
import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import click

from mgprof_analyzer.errors import InputError
from mgprof_analyzer.units import printable

GATE_FAILED = 1
UNUSABLE = 2
BROKEN_PIPE = 141  # what a shell reports for SIGPIPE; Click's 1 would pass for a failed gate
YOUNG_OBJECTS = 100_000
CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


def example(*lines: str) -> str:
    """An epilog of command lines, which Click leaves unwrapped."""
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


class Unusable(click.ClickException):
    exit_code = UNUSABLE


class Command(click.Command):
    """A command in which Ctrl-C and SIGTERM raise KeyboardInterrupt, so that `with` blocks clean up."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.context_settings = {**CONTEXT_SETTINGS, **self.context_settings}

    def invoke(self, ctx: click.Context) -> Any:
        # Collecting garbage during the imports and again at exit would take a tenth of a short analysis.
        gc.set_threshold(YOUNG_OBJECTS)
        atexit.register(gc.freeze)
        try:
            with _exit_on_signal():
                return super().invoke(ctx)
        except InputError as error:
            raise Unusable(printable(str(error))) from None
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
            sys.exit(BROKEN_PIPE)


@contextmanager
def _exit_on_signal() -> Iterator[None]:
    received: list[int] = []

    def interrupt(number: int, frame: FrameType | None) -> None:
        received.append(number)
        raise KeyboardInterrupt

    previous = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    except (KeyboardInterrupt, Exception):  # DuckDB turns an interrupt into an error of its own
        if not received:
            raise
        sys.exit(128 + received[0])
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
