import copy
import gc
import io
import os
import random
import sys
import threading
import traceback
import weakref
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from opentelemetry import trace
from torch import nn
from torch._dynamo.testing import CompileCounter
from torch._dynamo.utils import counters

import otel_mgprof
from otel_mgprof import guard, schema
from otel_mgprof.bench.overhead_workloads import one_rank
from otel_mgprof.capture.steps import Steps
from otel_mgprof.hooks import process_groups
from tests.capture.loops import loader, model_and_optimizer, train


def compiled_training():
    """How often Dynamo compiled and broke, with the model, the optimizer and a whole step compiled."""
    torch._dynamo.reset()
    counters.clear()
    counter = CompileCounter()
    model, optimizer = model_and_optimizer()
    compiled = torch.compile(model, backend=counter, fullgraph=True)

    def whole_step(inputs):
        with otel_mgprof.region("loss"):
            loss = model(inputs).sum()
        loss.backward()
        optimizer.step()

    optimize = torch.compile(optimizer.step, backend=counter)
    whole_step = torch.compile(whole_step, backend=counter)
    for (inputs,) in loader(3):
        compiled(inputs).sum().backward()
        optimize()
        whole_step(inputs)
    return counter.frame_count, counter.op_count, sum(counters["graph_break"].values())


def test_no_new_graph_break_or_recompilation(instrumented):
    plain = compiled_training()
    end = instrumented()
    assert compiled_training() == plain
    spans = end()
    assert len(spans.named("step")) == len(spans.named("backward")) == 6
    assert {0, 1} <= {span.step for span in spans.named("compile")} <= {0, 1, 2}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_model_can_be_copied_saved_scripted_and_traced(captured):
    model, optimizer = model_and_optimizer()
    train(model, optimizer)
    saved, inputs = io.BytesIO(), torch.ones(2, 4)
    torch.save((model, optimizer), saved)
    assert b"mgprof" not in saved.getvalue()
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)[0]
    for twin in (copy.deepcopy(model), loaded, torch.jit.script(model), torch.fx.symbolic_trace(model)):
        assert torch.equal(twin(inputs), model(inputs))


def test_no_tensor_or_model_is_kept_alive(captured):
    model, optimizer = model_and_optimizer()
    (inputs,) = next(iter(loader(1)))
    train(model, optimizer, inputs=inputs)
    references = [weakref.ref(item) for item in (inputs, model, optimizer)]
    del inputs, model, optimizer
    assert [reference() for reference in references] == [None] * 3


def test_the_users_exception_passes_and_capture_goes_on(captured):
    model, optimizer = model_and_optimizer()
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied") as raised:
        model(torch.ones(2, 5))
    assert traceback.extract_tb(raised.tb)[-1].filename.endswith("linear.py")
    train(model, optimizer, steps=2)
    assert captured().of_step(1).names() == ["step", "forward", "backward", "optimizer"]


def test_our_own_error_is_logged_once_and_goes_no_further(captured, monkeypatch, caplog):
    monkeypatch.setattr(guard, "_said", set())
    monkeypatch.setattr(Steps, "after_optimizer", lambda *_: 1 / 0)
    train(*model_and_optimizer(), steps=3)
    assert len([record for record in caplog.records if "internal error" in record.message]) == 1
    caplog.clear()


def test_a_missing_hook_is_stated_once_and_the_rest_works(instrumented, monkeypatch, caplog):
    monkeypatch.setattr(guard, "_said", set())
    monkeypatch.delattr(dist.ProcessGroup, "_end_coalescing")
    wait = dist.Work.wait
    end = instrumented()
    assert dist.Work.wait == wait
    train(*model_and_optimizer())
    spans = end()
    assert spans.facts()[schema.NOT_CAPTURED] == "waits for collectives"
    assert caplog.text.count("waits for collectives") == len(spans.named("step")) == 1


def state_of_the_process():
    owners = [os, trace, trace.ProxyTracer, torch._C, dist.Work, dist.ProcessGroup, torch.Tensor, nn.Module]
    owners += [torch.optim.SGD, torch.optim.Optimizer, torch.amp.GradScaler, torch.autograd.profiler.profile]
    owners += [torch.utils.data.DataLoader, torch.utils.data.dataloader._BaseDataLoaderIter]
    owners += [module for name, module in sys.modules.items() if name.partition(".")[0] == "torch"]
    return (
        [{name: id(value) for name, value in vars(owner).items()} for owner in owners],
        torch._C._dispatch_dump("c10d::allreduce_"),
        list(gc.callbacks),
        dict(os.environ),
        random.getstate(),
        [thread for thread in threading.enumerate() if thread.name.startswith("mgprof")],
    )


def test_uninstrumenting_restores_everything(instrumented):
    def session():
        end = instrumented()
        train(*model_and_optimizer())
        trace.get_tracer("user").start_span("own").end()
        assert end().named("own")

    session()  # imports what it needs
    before = state_of_the_process()
    session()
    assert state_of_the_process() == before


@pytest.mark.parametrize("async_op", [False, True])
def test_gloos_threads_get_the_gil_before_a_group_that_we_watched_is_destroyed(captured, monkeypatch, async_op):
    pauses = []
    monkeypatch.setattr(process_groups, "time", SimpleNamespace(sleep=pauses.append))
    with one_rank():
        if work := torch.distributed.all_reduce(torch.ones(1), async_op=async_op):
            work.wait()
    assert len(pauses) == async_op
