"""Four ranks run every kind of collective and of parallelism, each inside a region of its name.

Its argument is the backend. With `nccl` the tensors are on a GPU.
"""

import gc
import json
import os
import sys
import tempfile
import threading
import time
import weakref

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed import all_reduce as imported_early
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

from otel_mgprof import region

WORLD = 4
BACKEND = sys.argv[1]
DEVICE = "cuda" if BACKEND == "nccl" else "cpu"


def ones(*shape):
    return torch.ones(shape or 8, device=DEVICE)


def layers():
    return nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)).to(DEVICE)


def train(name, model, steps=2, before=None):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(steps + 1):  # the first settles DDP's buckets and compiles
        with region(name if step == steps else "warm-up"):
            if before:
                before()
            model(ones(2, 8)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def every_kind(rank):
    with region("every kind"):
        imported_early(ones())
        dist.all_gather([ones() for _ in range(WORLD)], ones())
        dist.all_gather_into_tensor(ones(32), ones())
        dist.reduce_scatter_tensor(ones(), ones(32))
        dist.all_to_all_single(ones(), ones())
        dist.broadcast(ones(), src=1)
        dist.reduce(ones(), dst=2)
        dist.gather(ones(), [ones() for _ in range(WORLD)] if rank == 3 else None, dst=3)
        dist.scatter(ones(), [ones() for _ in range(WORLD)] if rank == 0 else None, src=0)
        dist.barrier()
    if BACKEND == "gloo":
        with region("only gloo"):
            dist.monitored_barrier()
            dist.all_reduce(ones().to_sparse())
    with region("objects"):
        dist.all_gather_object([None] * WORLD, {"rank": rank, "tensor": ones()})
        dist.broadcast_object_list([rank], src=0)


def asynchronous(rank):
    dist.barrier()
    with region("blocked"):
        time.sleep(0.4 * (rank == 3))
        dist.all_reduce(ones(), async_op=True).wait()
    with region("overlapped"):
        works = [dist.all_reduce(ones(), async_op=True) for _ in range(2)]
        while not all(work.is_completed() for work in works):
            time.sleep(0.01)
        time.sleep(0.3)
        for work in works:
            work.wait()
    with region("functional"):
        functional.all_reduce(ones(), "sum", dist.group.WORLD).wait()
    with region("other thread"):
        thread = threading.Thread(target=dist.barrier)
        thread.start()
        thread.join()


def messages(rank):
    following, previous = (rank + 1) % WORLD, (rank - 1) % WORLD
    with region("ring"):
        for _ in range(2):
            batch = [dist.P2POp(dist.isend, ones(), following), dist.P2POp(dist.irecv, ones(), previous)]
            for work in dist.batch_isend_irecv(batch):
                work.wait()
    with region("any source"):
        if rank == 0:
            dist.recv(ones(3), None if BACKEND == "gloo" else 3)
        elif rank == 3:
            dist.send(ones(3), 0)


def subgroups(rank):
    evens = dist.new_group([0, 2])
    mesh = init_device_mesh(DEVICE, (2, 2), mesh_dim_names=("dp", "tp"))
    with region("subgroup"):
        if rank in (0, 2):
            dist.broadcast(ones(), src=2, group=evens)
    with region("mesh"):
        dist.all_reduce(ones(), group=mesh.get_group("dp"))
        dist.all_reduce(ones(), group=mesh.get_group("tp"))
    return mesh


def data_parallel():
    model = DistributedDataParallel(layers(), bucket_cap_mb=0.0002)
    train("ddp", model)

    def accumulate():
        with model.no_sync():
            model(ones(2, 8)).sum().backward()

    train("no_sync", model, before=accumulate)
    hooked = DistributedDataParallel(layers())
    hooked.register_comm_hook(None, fp16_compress_hook)
    train("comm hook", hooked)


def sharded(mesh):
    model, world = layers(), init_device_mesh(DEVICE, (WORLD,))
    for module in (*model, model):
        fully_shard(module, mesh=world)
    train("fsdp", model)
    with region("sharded checkpoint"):
        dcp.save(model.state_dict(), checkpoint_id="checkpoint")
    plan = {"0": ColwiseParallel(), "1": RowwiseParallel()}
    train("tensor parallel", parallelize_module(layers(), mesh["tp"], plan))
    train("compiled", torch.compile(parallelize_module(layers(), mesh["tp"], plan), backend="aot_eager"))


def pipeline(rank):
    module = nn.Linear(8, 8, device=DEVICE)
    schedule = ScheduleGPipe(PipelineStage(module, rank, WORLD, module.weight.device), 4, loss_fn=nn.MSELoss())
    optimizer = torch.optim.SGD(module.parameters(), lr=0.01)
    for name in ("warm-up", "pipeline"):
        with region(name):
            schedule.step(*[ones(8, 8)] * (rank == 0), target=ones(8, 8) if rank == WORLD - 1 else None)
        optimizer.step()


def untouched():
    """What capture must not change: the errors that calls raise, and how long tensors live."""
    try:
        dist.all_gather([ones()], ones()) if BACKEND == "gloo" else dist.all_gather_into_tensor(ones(), ones())
    except Exception as error:
        refusal = f"{type(error).__name__}: {error}".splitlines()[0]
    freed = []
    for launch in (dist.all_reduce, lambda tensor: dist.all_reduce(tensor, async_op=True).wait()):
        tensor = ones()
        storage = weakref.ref(tensor.untyped_storage())
        launch(tensor)
        del tensor
        deadline = time.monotonic() + 5
        while storage() and time.monotonic() < deadline:  # gloo's thread lets go a moment later
            time.sleep(0.001)
        freed.append(storage() is None)
    return {"refusal": refusal, "freed": freed}


def main(rank, store):
    if DEVICE == "cuda":
        torch.cuda.set_device(rank % torch.cuda.device_count())
        if torch.cuda.device_count() < WORLD:  # NCCL lets ranks share a card only if they pose as separate hosts
            os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    dist.init_process_group(BACKEND, init_method=f"file://{store}", rank=rank, world_size=WORLD)
    every_kind(rank)
    observed = untouched()
    asynchronous(rank)
    messages(rank)
    mesh = subgroups(rank)
    data_parallel()
    sharded(mesh)
    gc.collect()
    pipeline(rank)
    dist.barrier()
    if rank == 0:
        print(json.dumps(observed), flush=True)
    dist.destroy_process_group()
    dist.init_process_group(BACKEND, init_method=f"file://{store}2", rank=rank, world_size=WORLD)
    with region("second world"):
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        method = "fork" if DEVICE == "cpu" else "spawn"
        torch.multiprocessing.start_processes(main, (f"{folder}/store",), WORLD, start_method=method)
