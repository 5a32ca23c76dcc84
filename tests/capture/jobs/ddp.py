"""Trains with DDP under any launcher, and prints what a profiler must not change."""

import argparse
import hashlib
import json
import os
import random
import sys
import time

import torch
import torch.distributed as dist
from opentelemetry import trace

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=6)
parser.add_argument("--sleep", type=float, default=0.0)
parser.add_argument("--ranks", type=int, help="start this many here")
parser.add_argument("--start-method", default="fork")
parser.add_argument("--fault", default="", help="what rank 1 does before step --at")
parser.add_argument("--at", type=int, default=3)
options = parser.parse_args()
tracer = trace.get_tracer("the user")


def misbehave():
    if options.fault == "fail once" and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        raise ValueError("try again")
    if options.fault == "stall":
        while not os.path.exists("go on"):
            time.sleep(0.05)


def main(rank=None):
    if rank is not None:
        dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=options.ranks)
    elif "SLURM_PROCID" in os.environ:
        rank, world_size = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
        dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=world_size)
    else:
        # A store of its own for each attempt, because gloo's keys outlive a restart in the agent's.
        store = f"file://{os.getcwd()}/store{os.environ['TORCHELASTIC_RESTART_COUNT']}"
        dist.init_process_group("gloo", store, rank=int(os.environ["RANK"]), world_size=int(os.environ["WORLD_SIZE"]))
    rank = dist.get_rank()
    random.seed(rank)
    torch.manual_seed(rank)
    if rank == 1 and options.at < 0:
        misbehave()
    layers = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Dropout(), torch.nn.Linear(16, 1))
    model = torch.nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.Adam(model.parameters())
    loader = torch.utils.data.DataLoader(torch.randn(4 * options.steps, 16), batch_size=4, shuffle=True)
    ends = []
    for step, inputs in enumerate(loader):
        if rank == 1 and step == options.at:
            misbehave()
        with tracer.start_as_current_span("augment"):
            time.sleep(options.sleep)
        model(inputs * random.random()).sum().backward()
        optimizer.step()
        ends.append(time.perf_counter())
    weights = repr([parameter.tolist() for parameter in model.parameters()])
    state = [hashlib.sha256(weights.encode()).hexdigest(), random.random(), torch.rand(1).item()]
    sys.stdout.write(json.dumps({"rank": rank, "state": state, "seconds": ends[-1] - ends[0]}) + "\n")
    sys.stdout.flush()
    dist.barrier()
    del model  # as the group's last owner, DDP can hang an uninstrumented exit
    dist.destroy_process_group()


if __name__ == "__main__":
    if options.ranks:
        if options.start_method == "fork":
            import torch._dynamo  # once, not in each rank
        torch.multiprocessing.start_processes(main, nprocs=options.ranks, start_method=options.start_method)
    else:
        main()
