"""How many samples and tokens a batch holds, from its shapes alone."""

from collections import UserDict
from typing import Any

import torch
from torch import Tensor

_TOKEN_TYPES = (torch.int64, torch.int32)
_MAX_DEPTH = 3
_MAX_ITEMS = 8


def measure(batch: Any, depth: int = 0) -> tuple[int, int] | None:
    """By `input_ids`, else by the first tensor. A matrix of integers is taken for tokens."""
    if isinstance(batch, Tensor):
        try:
            shape = batch.shape
        except RuntimeError:  # a nested tensor
            return batch.size(0), 0
        if not shape or type(samples := shape[0]) is not int:
            return None
        return samples, samples * shape[1] if len(shape) == 2 and batch.dtype in _TOKEN_TYPES else 0
    if not isinstance(batch, (list, tuple)):
        if not isinstance(batch, (dict, UserDict)):  # tokenizers return the latter
            return None
        items = batch if isinstance(batch, dict) else batch.data
        batch = [items["input_ids"]] if "input_ids" in items else list(items.values())
    if depth < _MAX_DEPTH:
        for item in batch[:_MAX_ITEMS]:
            if size := measure(item, depth + 1):
                return size
    return None
