"""How much of the device each launch can fill, and what keeps it from more."""

from __future__ import annotations

from math import prod
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct

from mgprof_analyzer.kernels import classes
from mgprof_analyzer.kernels.totals import KEPT
from mgprof_analyzer.kernels.work import Work
from mgprof_analyzer.model.kernels import Launch, Saving
from mgprof_analyzer.model.timeline import KERNEL

_Size = Annotated[int, Meta(ge=1, lt=1 << 32)]
_Amount = Annotated[int, Meta(ge=0, lt=1 << 32)]
# From the CUDA C++ Programming Guide, "Compute Capabilities". Other capabilities hold 32 blocks.
_BLOCKS_PER_SM = {(7, 5): 16, (8, 6): 16, (8, 7): 16, (8, 9): 24}
_REGISTER_UNIT = 256  # a warp gets registers in multiples of this
_SCHEDULERS = 4  # each owns a quarter of the registers
_BLOCK_SIZES = (256, 128, 512, 64, 1024, 192, 384, 96)  # the most usual first
_LOW_SHARE = 0.5
_IMPORTANT_SHARE = 0.01  # of kernel time
_LIBRARIES = ("at::native", "at_cuda_detail", "cudnn", "cublas", "cutlass", "cub::", "fbgemm")


class _Config(Struct):
    grid: tuple[_Size, _Size, _Size]
    block: tuple[_Size, _Size, _Size]
    registers: _Amount
    shared_bytes: _Amount


_DECODER = msgspec.json.Decoder(_Config)


class Multiprocessor(Struct, frozen=True):
    count: int
    threads: int
    warp: int
    registers: int
    shared_bytes: int
    blocks: int

    def occupancy(self, threads: int, registers: int, shared_bytes: int) -> tuple[float, str]:
        """The share of its warps that such blocks can fill, and what limits that."""
        warps = -(-threads // self.warp)
        per_warp = -(-registers * self.warp // _REGISTER_UNIT) * _REGISTER_UNIT
        blocks = {
            "block size": min(self.threads // self.warp // warps, self.blocks),
            "registers": self.registers // _SCHEDULERS // max(per_warp, 1) * _SCHEDULERS // warps,
            "shared memory": self.shared_bytes // max(shared_bytes, 1),
        }
        limit = min(blocks, key=blocks.__getitem__)
        return blocks[limit] * warps * self.warp / self.threads, limit


def multiprocessor(limits: dict[str, int]) -> Multiprocessor | None:
    keys = ("numSms", "maxThreadsPerMultiprocessor", "warpSize", "regsPerMultiprocessor", "sharedMemPerMultiprocessor")
    count, threads, warp, registers, shared_bytes = (limits.get(key, 0) for key in keys)
    blocks = _BLOCKS_PER_SM.get((limits.get("computeMajor", 0), limits.get("computeMinor", 0)), 32)
    is_known = count and threads and warp and registers and shared_bytes
    return Multiprocessor(count, threads, warp, registers, shared_bytes, blocks) if is_known else None


def occupancy(work: Work, limits: dict[str, int]) -> tuple[tuple[Launch, ...], list[Saving | None]]:
    gpu, texts = work.recording.gpu, work.recording.texts
    rows = np.flatnonzero((gpu.kind == KERNEL) & work.is_measured & (gpu.config > 0))
    if not (sm := multiprocessor(limits)) or not len(rows):
        return (), []
    name_ns = np.bincount(gpu.name[rows], work.duration_ns[rows])
    rows = rows[name_ns[gpu.name[rows]] >= _IMPORTANT_SHARE * name_ns.sum()]
    keys, key = np.unique(gpu.name[rows].astype(np.int64) * len(texts) + gpu.config[rows], return_inverse=True)
    counts, total_ns = np.bincount(key), np.bincount(key, work.duration_ns[rows])

    launches = []
    filled, resident = np.ones(len(keys)), np.ones(len(keys))  # shares of what a better launch would reach
    for index, each in enumerate(keys.tolist()):
        try:
            config = _DECODER.decode(texts[each % len(texts)])
        except (msgspec.MsgspecError, RecursionError):
            continue
        blocks, threads = prod(config.grid), prod(config.block)
        share, limit = sm.occupancy(threads, config.registers, config.shared_bytes)
        better = None
        if blocks < sm.count:
            filled[index] = blocks / sm.count
            share, limit = min(share, -(-threads // sm.warp) * sm.warp / sm.threads) * filled[index], "grid"
        elif 0 < share < _LOW_SHARE:
            shares = {size: sm.occupancy(size, config.registers, config.shared_bytes)[0] for size in _BLOCK_SIZES}
            if shares[best := max(shares, key=shares.__getitem__)] > share:
                better, resident[index] = best, share / shares[best]
        launches.append(
            Launch(
                name=texts[each // len(texts)],
                count=int(counts[index]),
                total_s=float(total_ns[index]) / 1e9,
                blocks=blocks,
                threads=threads,
                registers=config.registers,
                shared_bytes=config.shared_bytes,
                occupancy_share=float(share),
                limit=limit if share < 1 else None,
                better_threads=better,
            )
        )

    # No kernel gets shorter than the trace's shortest.
    above_floor = work.duration_ns - work.duration_ns[gpu.kind == KERNEL].min()
    unfilled, unused = np.zeros((2, len(gpu.kind)))
    unfilled[rows], unused[rows] = 1 - filled[key], 1 - resident[key]
    # Libraries trade occupancy for registers on purpose, and a user cannot set their block size.
    is_own = ~np.isin(work.kind, classes.MATRIX_CLASSES) & ~work.recording.text_has(gpu.name, *_LIBRARIES)
    savings = [
        work.saving("small_grid", unfilled > 0, above_floor * unfilled),
        work.saving("block_size", (unused > 0) & is_own, above_floor * unused),
    ]
    return tuple(sorted(launches, key=lambda launch: -launch.total_s)[:KEPT]), savings
