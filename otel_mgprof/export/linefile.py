"""An append-only file of lines, shared by the ranks of a node."""

import os
import time
from contextlib import suppress
from pathlib import Path

from otel_mgprof.guard import warn_once


class LineFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.error = ""  # why the last failed write failed
        self.end = 0  # the offset after the last line written here

    def append(self, *parts: bytes) -> bool:
        """One write per line, so that processes never interleave. Opened anew, so that the file can be rotated."""
        try:
            try:
                descriptor = self._open()
            except FileNotFoundError:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                descriptor = self._open()
            try:
                line = (b"\n" if _is_torn(descriptor) else b"", *parts, b"\n")
                if os.writev(descriptor, line) < sum(map(len, line)):
                    raise OSError("no space left for a whole line")
                with suppress(OSError):  # a pipe has none
                    self.end = os.lseek(descriptor, 0, os.SEEK_CUR)
            finally:
                os.close(descriptor)
        except OSError as error:
            self.error = error.strerror or str(error)
            warn_once("cannot write %s (%s); training goes on", self._path, self.error)
            return False
        return True

    def overwrite(self, offset: int, old: bytes, new: bytes) -> None:
        """Needs no free space. Does nothing unless `old` is still there, since the file may have been rotated."""
        with suppress(OSError), open(self._path, "r+b", buffering=0) as file:
            if len(new) <= len(old) and os.pread(file.fileno(), len(old), offset) == old:
                os.pwrite(file.fileno(), new, offset)

    def _open(self) -> int:
        return os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)


def _is_torn(descriptor: int) -> bool:
    size = os.fstat(descriptor).st_size
    if size == 0 or os.pread(descriptor, 1, size - 1) == b"\n":
        return False
    # Another rank may be in mid-write, or about to mend the same line.
    time.sleep(0.01 + os.getpid() % 16 * 0.002)
    return os.fstat(descriptor).st_size == size
