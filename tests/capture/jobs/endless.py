"""Forks one trainer for each way to die. Each notes its finished steps in `progress`, in a folder of that name."""

import os
import resource
import sys
import time

import torch

import otel_mgprof


def train(fate):
    os.mkdir(fate)
    os.chdir(fate)
    if fate == "full disk":
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, resource.RLIM_INFINITY))
    elif fate == "hung disk":
        os.mkfifo("traces.jsonl")  # nobody reads it, so a write blocks once it is full
    otel_mgprof.instrument("progress/traces.jsonl" if fate == "no folder" else "traces.jsonl")
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters())
    with open("progress", "w") as progress:
        for step in range(1_000_000 if fate.startswith("SIG") else 200):
            model(torch.ones(1)).backward()
            optimizer.step()
            time.sleep(0.01)
            if fate.startswith("SIG"):
                print(os.getpid(), time.time_ns(), file=progress, flush=True)
            elif step == 150 and fate == "full disk":
                resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
            elif step == 100 and fate == "filled disk":
                resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize("traces.jsonl"), resource.RLIM_INFINITY))
            elif step == 20 and fate == "out of memory":
                model(torch.ones(1).expand(1 << 60, 1))


torch.optim.SGD(torch.nn.Linear(1, 1).parameters())  # slow imports, once
children = {}
for fate in sys.argv[1:]:
    if (child := os.fork()) == 0:
        train(fate)
        sys.exit()
    children[fate] = child
for fate, child in children.items():
    print(f"{fate}={os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])}")
