"""Spans always carry host times. On a GPU each border also gets a mark, whose device time is read later."""

from typing import Any, Protocol

from msgspec import Struct


class Mark(Struct, gc=False, eq=False):
    event: Any
    stream: int
    queued: int  # host time
    time: int = 0  # when the device got here, on the host's clock; 0 until known


class DeviceClock(Protocol):
    training_stream: int

    def current_stream(self) -> int: ...

    def follow(self) -> None:
        """Takes the current stream as the one that training runs on."""

    def border(self) -> Mark | None:
        """Marks a phase border on the training stream."""

    def mark(self) -> Mark | None:
        """Marks the current stream."""

    def mark_after(self, future: Any) -> Mark | None:
        """Marks the completion of a future that is done on the host, but not yet on the device."""

    def on_side_stream(self) -> bool: ...

    def is_capturing(self) -> bool:
        """Whether work is going into a CUDA graph rather than to the device."""

    def synchronize(self) -> None:
        """Waits for the training stream."""

    def read(self) -> None:
        """Fills in the marks that the device has passed. Never waits for it."""
