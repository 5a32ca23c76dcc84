"""Finds the line of the user's code behind a call."""

import os
import re
from types import FrameType

from otel_mgprof.capture.spans import Site, Span

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\](\w+)")
_GENERATED = re.compile(r"^<(?:frozen|eval_with_key)|torchinductor_")
_PLUMBING = {
    "torch", "accelerate", "lightning", "lightning_fabric", "lightning_utilities", "pytorch_lightning", "torchmetrics",
    "tqdm", "typing_extensions", "wrapt",
}  # fmt: skip
_LIBRARY, _USER, _FSDP = 1, 2, 3


def is_ours(file: str) -> bool:
    return file.startswith(_OURS) and not file.startswith(_OURS + "bench")


class Sites:
    """Remembers for each file whose it is."""

    def __init__(self) -> None:
        self.torch_folder = _OURS  # set with the hooks: a source build lies outside site-packages
        self._owners: dict[str, int] = {}
        self._sharded: tuple[Span | None, Site | None] = None, None

    def _learn(self, file: str) -> int:
        if installed := _INSTALLED.search(file):
            plumbing = installed[1] in _PLUMBING or is_ours(file)
        else:
            plumbing = is_ours(file) or file.startswith((_STANDARD_LIBRARY, self.torch_folder))
        if file.startswith(os.path.join(self.torch_folder, "distributed", "fsdp", "")):
            owner = _FSDP
        else:
            owner = _LIBRARY if plumbing or _GENERATED.search(file) else _USER
        self._owners[file] = owner
        return owner

    def find(self, frame: FrameType | None, phase: Span | None = None) -> Site | None:
        """FSDP's calls are many and lie deep, so all those of one `phase` get the site of the first."""
        owners = self._owners
        while frame:
            file = frame.f_code.co_filename
            owner = owners.get(file) or self._learn(file)
            if owner == _USER:
                return file, frame.f_lineno, frame.f_code.co_name
            if owner == _FSDP and phase:
                if phase is not self._sharded[0]:
                    self._sharded = phase, self.find(frame)
                return self._sharded[1]
            frame = frame.f_back
        return None


sites = Sites()
