"""`occupancy`: important kernels that cannot fill the device."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from mgprof_analyzer.detectors.kernel_gains import Advice, opportunity, shortened, with_kernels
from mgprof_analyzer.detectors.suspicion import Suspicion
from mgprof_analyzer.kernels import merging
from mgprof_analyzer.measure.measurements import Measurements

_BATCH = "Give each kernel more work: a larger batch, or one batched call (`torch.bmm`) for many small ones."


def detect(measurements: Measurements) -> Iterator[Suspicion]:
    ranks = with_kernels(measurements)
    launches = merging.launches(ranks)
    own_kernel = next((each.example for each in merging.savings(ranks) if each.cause == "block_size"), None)
    resize = tuple(
        f"Launch `{shortened(each.name)}` with {each.better_threads} threads per block in place of {each.threads} "
        f"(in Triton, through `num_warps`): its limit is {each.limit}, at {each.occupancy_share:.0%} occupancy."
        for each in launches
        if each.name == own_kernel and each.better_threads
    )
    advice = {
        "small_grid": Advice("kernels with fewer blocks than the GPU has SMs", (_BATCH,), 4),
        "block_size": Advice("kernels whose block size leaves warps unused", resize[:1], 5),
    }
    for suspicion in opportunity(
        measurements, "occupancy", "time falls in proportion to the SMs or warps used", advice
    ):
        kernel = suspicion.evidence["costliest_kernel"]
        evidence = suspicion.evidence | {"sms": ranks[0].device.sms}
        if launch := next((e for e in launches if e.name == kernel and (e.limit == "grid" or e.better_threads)), None):
            evidence |= {"blocks": launch.blocks, "threads": launch.threads, "occupancy_share": launch.occupancy_share}
        yield replace(
            suspicion, evidence=evidence, fix_type="batch_size" if suspicion.actions[0] == _BATCH else "compute"
        )
