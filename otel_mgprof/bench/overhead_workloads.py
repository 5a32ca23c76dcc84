"""The training loops on which capture's own cost is measured. Each needs a default process group."""

import itertools
import logging
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import nn
from torch._C._distributed_c10d import HashStore
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, TensorDataset


@dataclass
class Workload:
    name: str
    model: nn.Module
    step: Callable[[], None]


@contextmanager
def one_rank(backend: str = "gloo") -> Iterator[None]:
    dist.init_process_group(backend, store=HashStore(), rank=0, world_size=1)
    try:
        yield
    finally:
        dist.destroy_process_group()


def _training(name: str, model: nn.Module, batch: torch.Tensor, device: torch.device) -> Workload:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    loader = DataLoader(TensorDataset(batch.expand(1 << 20, *batch.shape)), batch_size=None)
    batches = (batch for _ in itertools.count() for batch in loader)

    def step() -> None:
        (inputs,) = next(batches)
        optimizer.zero_grad()
        model(inputs.to(device)).square().mean().backward()
        optimizer.step()

    return Workload(name, model, step)


def _layers(count: int, width: int, device: torch.device) -> nn.Sequential:
    return nn.Sequential(*(nn.Sequential(nn.Linear(width, width), nn.ReLU()) for _ in range(count))).to(device)


def small_ddp(device: torch.device) -> Workload:
    """About 1 ms on a CPU core, so that the cost per step stands out."""
    return _training("small DDP step", DistributedDataParallel(_layers(4, 192, device)), torch.randn(72, 192), device)


def large_ddp(device: torch.device) -> Workload:
    """About 100 ms on a CPU core, with several buckets."""
    model = DistributedDataParallel(_layers(8, 1024, device), bucket_cap_mb=8)
    return _training("large DDP step", model, torch.randn(192, 1024), device)


def transformer(device: torch.device) -> Workload:
    """150M parameters in 16 bits, on 16,384 tokens. Copying them lets the GPU run dry once in each step."""
    layers = (nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True) for _ in range(12))
    dtype = torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    model = nn.Sequential(nn.Embedding(1024, 1024), *layers).to(device, dtype)
    return _training("transformer step", DistributedDataParallel(model), torch.randint(1024, (32, 512)), device)


def fsdp(device: torch.device, layers: int) -> Workload:
    """Three collectives for each layer, given two ranks or more."""
    from torch.distributed.fsdp import fully_shard

    model = _layers(layers, 16, device)
    for module in (*model, model):
        fully_shard(module)
    return _training("FSDP step", model, torch.randn(4, 16), device)


def burst(device: torch.device) -> Workload:
    """The cost per collective, with nothing to hide it behind."""
    small, value = small_ddp(device), torch.ones(1, device=device)

    def step() -> None:
        for _ in range(100):
            dist.all_reduce(value)
        small.step()

    return Workload("burst of 100 tiny collectives", small.model, step)


def usual_threads(stop: threading.Event) -> list[Callable[[], None]]:
    """A prefetcher that builds batches, and a logger that reports on them."""
    batches: queue.Queue[torch.Tensor] = queue.Queue(4)
    logger = logging.Logger("training")

    def prefetch() -> None:
        while not stop.wait(0.02):
            if not batches.full():
                batches.put(torch.stack([torch.ones(256) for _ in range(64)]))

    def log() -> None:
        with open(os.devnull, "w") as sink:
            logger.addHandler(logging.StreamHandler(sink))
            while not stop.wait(0.01):
                logger.warning("%s: %s", time.time(), None if batches.empty() else batches.get().shape)

    return [prefetch, log]


def spinning_thread(stop: threading.Event) -> list[Callable[[], None]]:
    """The worst case: each time that anything takes the GIL, it waits a whole switch interval."""

    def spin() -> None:
        while not stop.is_set():
            pass

    return [spin]


@contextmanager
def beside(make_threads: Callable[[threading.Event], list[Callable[[], None]]]) -> Iterator[None]:
    stop = threading.Event()
    threads = [threading.Thread(target=target, daemon=True) for target in make_threads(stop)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()
