"""DDP's buckets are identified only once, so whatever changes them must be noticed."""

import weakref

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel

from otel_mgprof.bench.overhead_workloads import one_rank
from otel_mgprof.schema import COMM_BYTES, COMM_GROUP, COMM_SEQ
from tests.capture.loops import train


@pytest.fixture
def world(captured):
    with one_rank():
        yield


def replicated(module, **options):
    model = DistributedDataParallel(module, **options)
    return model, torch.optim.SGD(model.parameters(), lr=0)


def reroute_by_hook(model, group):
    model.register_comm_hook(group, allreduce_hook)


@pytest.mark.parametrize("reroute", [reroute_by_hook, DistributedDataParallel._update_process_group])
def test_buckets_follow_a_change_of_group(world, captured, reroute):
    model, optimizer = replicated(nn.Linear(4, 2))
    train(model, optimizer, steps=4)
    reroute(model, dist.new_group([0]))
    train(model, optimizer, steps=3)
    buckets = captured().named("all_reduce")
    assert [group == "world" for group in buckets.values(COMM_GROUP)] == [True] * 4 + [False] * 3
    assert buckets.values(COMM_BYTES) == [40] * 7


def test_a_sparse_bucket_has_each_steps_size(world, captured):
    model, optimizer = replicated(nn.Embedding(8, 2, sparse=True))
    for rows in (1, 1, 3, 2):
        train(model, optimizer, inputs=torch.arange(rows))
        optimizer.zero_grad()
    assert captured().named("all_reduce").values(COMM_BYTES) == [16, 16, 48, 32]


def test_a_bucket_dies_with_its_model_and_the_next_model_has_its_own(world, captured):
    for width in (1, 2, 3):
        model, optimizer = replicated(nn.Linear(4, width), gradient_as_bucket_view=True)
        train(model, optimizer, steps=3)
        model(torch.ones(2, 4)).sum().backward()
        bucket = weakref.ref(model.module.weight.grad.untyped_storage())
        del model, optimizer
        assert bucket() is None
    buckets = captured().named("all_reduce")
    assert buckets.values(COMM_BYTES) == [20] * 4 + [40] * 4 + [60] * 4
    assert len(set(buckets.values(COMM_SEQ))) == 12
