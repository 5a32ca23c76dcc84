import copy
import gc
import io
import pickle
import threading
import time

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import checkpoint

from mgprof_analyzer import analyze
from otel_mgprof import schema
from tests.capture.loops import loader, model_and_optimizer, train
from tests.capture.traces import assert_well_formed

PLAIN_STEP = ["step", "data", "forward", "backward", "optimizer"]


def test_each_call_site_gets_its_whole_share_of_a_long_run(captured, tmp_path):
    first, optimizer = model_and_optimizer()
    second = model_and_optimizer()[0]
    second.register_forward_hook(lambda *_: time.sleep(0.002))
    for _ in range(160):
        loss = first(torch.ones(2, 4)).sum()
        loss += second(torch.ones(2, 4)).sum()
        loss.backward()
        optimizer.step()
    captured()
    hotspots = analyze(tmp_path / "traces.jsonl").hotspots
    whole, slow, quick = (each for each in hotspots if each.name.startswith("forward"))
    assert (whole.per_step, slow.per_step, quick.per_step) == pytest.approx((2, 1, 1))
    assert slow.total_s > whole.total_s / 2


def test_each_step_has_each_phase_once_and_setup_has_no_step(captured):
    batches = loader(3, size=5)
    next(iter(batches))
    model, optimizer = model_and_optimizer()
    for _ in range(2):
        for (inputs,) in batches:
            nn.MSELoss()(model(inputs), inputs[:, :1]).backward()
            optimizer.step()
    spans = captured()
    assert_well_formed(spans)
    assert spans.named("step").values(schema.SAMPLES) == [5] * 6
    assert spans.of_step(1).names() == PLAIN_STEP
    assert spans.of_step(None).names() == ["data", "data"]
    assert spans.site_of(spans.named("backward")[0])[schema.CODE_FILE] == __file__
    facts = spans.facts()
    assert (facts[schema.LOADER_BATCH_SIZE], facts[schema.LOADER_WORKERS]) == (5, 0)
    assert (facts[schema.MODEL_PARAMETERS], facts[schema.MODEL_DTYPE]) == (25, "float32")
    assert schema.NOT_CAPTURED not in facts


def test_accumulation_is_one_step(captured):
    model, optimizer = model_and_optimizer()
    for index, (inputs,) in enumerate(loader(6), 1):
        model(inputs).sum().backward()
        if index % 3 == 0:
            optimizer.step()
    spans = captured()
    assert spans.named("step").values(schema.SAMPLES) == [6, 6]
    assert spans.of_step(1).names() == ["step", *["data", "forward", "backward"] * 3, "optimizer"]


@pytest.mark.parametrize("fused", [False, True])
def test_a_step_that_the_scaler_skips_still_counts(captured, fused):
    model, _ = model_and_optimizer()
    optimizer, scaler = torch.optim.Adam(model.parameters(), fused=fused), torch.amp.GradScaler("cpu")
    for factor in (1.0, float("inf"), 1.0):
        optimizer.zero_grad()
        scaler.scale(model(torch.ones(2, 4)).sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    spans = captured()
    assert spans.named("step").values(schema.ITERATION) == [0, 1, 2]
    assert spans.named("optimizer").values(schema.ITERATION) == ([0, 1, 2] if fused else [0, 2])


@pytest.mark.parametrize("second_every", [1, 3, 100])
@pytest.mark.parametrize("with_loader", [False, True])
def test_several_optimizers_share_a_step(captured, second_every, with_loader):
    critic, generator = model_and_optimizer(), model_and_optimizer()
    for index, _ in enumerate(loader(7) if with_loader else range(7), 1):
        train(*critic)
        if index % second_every == 0:
            train(*generator)
    spans = captured()
    assert_well_formed(spans)
    assert spans.named("step").values(schema.SAMPLES) == [2] * 7
    for step in spans.named("step"):
        optimizers = spans.of_step(step.step).named("optimizer")
        assert len(optimizers) == 1 + ((step.step + 1) % second_every == 0)
        assert step.end == optimizers[-1].end


def test_a_slow_step_after_an_idle_optimizer_is_labelled_before_it_is_certain(captured):
    used, _idle = model_and_optimizer(), model_and_optimizer()
    train(*used, steps=2)
    used[0](torch.ones(2, 4)).sum().backward()
    time.sleep(1)
    used[1].step()
    assert captured().named("backward").values(schema.ITERATION) == [0, 1, 2]


def test_closures_subclasses_and_copies_step_once(captured):
    class Wrapped(torch.optim.SGD):
        def step(self, closure=None):
            return super().step(closure)

    model, plain = model_and_optimizer()
    del plain
    gc.collect()
    optimizer = Wrapped(model.parameters(), lr=0.1)
    optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    for _ in range(3):
        optimizer.step(lambda: model(torch.ones(2, 4)).sum().backward())
    spans = captured()
    assert spans.names() == ["step", "optimizer", "forward", "backward"] * 3


def test_a_loop_without_an_optimizer_has_a_step_for_each_loss(captured):
    model = nn.Linear(4, 1)
    for _ in range(3):
        model(torch.ones(2, 4)).sum().backward()
    assert captured().names() == ["step", "forward", "backward"] * 3


def test_optimizers_inside_backward_end_one_step(captured):
    model = nn.Linear(4, 1)
    optimizers = {parameter: torch.optim.SGD([parameter], lr=0.1) for parameter in model.parameters()}
    for parameter in model.parameters():
        parameter.register_post_accumulate_grad_hook(lambda parameter: optimizers[parameter].step())
    for _ in range(3):
        model(torch.ones(2, 4)).sum().backward()
    assert len(captured().named("step")) == 3


@pytest.mark.parametrize(("eval_mode", "with_loader"), [(True, True), (True, False), (False, True)])
def test_evaluation_is_neither_a_step_nor_its_phases(captured, eval_mode, with_loader):
    model, optimizer = model_and_optimizer()
    for _ in range(2):
        for (inputs,) in loader(2):
            train(model.train(), optimizer, inputs=inputs)
        with torch.no_grad():
            for (inputs,) in loader(3, size=7) if with_loader else [(torch.ones(7, 4),)] * 3:
                model.train(not eval_mode)(inputs)
    spans = captured()
    assert_well_formed(spans)
    assert spans.named("step").values(schema.SAMPLES) == [2] * 4
    assert spans.named("forward").values(schema.ITERATION) == [0, 1, 2, 3]
    assert set(spans.named("eval").values(schema.ITERATION)) == {2, None}


def test_a_teacher_is_not_evaluation(captured):
    teacher = nn.Linear(4, 1).eval()
    student, optimizer = model_and_optimizer()
    for (inputs,) in loader(3):
        with torch.no_grad():
            target = teacher(inputs)
        (student(inputs) - target).sum().backward()
        optimizer.step()
    assert captured().of_step(1).names() == ["step", "data", "forward", "forward", "backward", "optimizer"]


@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputation_is_part_of_backward(captured, reentrant):
    model, optimizer = model_and_optimizer()
    for (inputs,) in loader(3):
        checkpoint(model, inputs.requires_grad_(), use_reentrant=reentrant).sum().backward()
        optimizer.step()
    spans = captured()
    assert spans.of_step(1).names() == PLAIN_STEP
    assert spans.named("step").values(schema.SAMPLES) == [2] * 3


def test_a_long_loop_over_a_cell_makes_few_spans(captured):
    model, optimizer = model_and_optimizer()
    sum(model(torch.ones(2, 4)).sum() for _ in range(500)).backward()
    optimizer.step()
    assert len(captured().named("forward")) < 50


def test_tokens_are_counted_and_a_sequence_first_input_is_not_mistaken(captured):
    model = nn.Embedding(10, 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in torch.utils.data.DataLoader([{"input_ids": torch.zeros(9, dtype=torch.long)}] * 6, batch_size=3):
        train(model, optimizer, inputs=batch["input_ids"].T)
    steps = captured().named("step")
    assert (steps.values(schema.SAMPLES), steps.values(schema.TOKENS)) == ([3, 3], [27, 27])


def test_checkpoints_and_long_collections_on_any_thread(captured):
    model, optimizer = model_and_optimizer()
    train(model, optimizer)
    pickle.dumps(torch.ones(3))
    torch.save(model, io.BytesIO())
    _litter = [[] for _ in range(200_000)]
    collector = threading.Thread(target=gc.collect)
    collector.start()
    collector.join()
    train(model, optimizer)
    step = captured().of_step(1)
    assert len(step.named("checkpoint")) == 1
    assert step.named("gc")


def test_steps_under_the_users_profiler_are_marked(captured):
    parts = model_and_optimizer()
    train(*parts, steps=2)
    with torch.profiler.profile():
        train(*parts)
    train(*parts, steps=2)
    assert captured().named("step").values(schema.PROFILED) == [None, None, True, True, None]


def test_training_on_another_thread_beside_a_prefetcher(captured):
    def work():
        parts = model_and_optimizer()
        prefetcher = threading.Thread(target=lambda: list(loader(5)))
        prefetcher.start()
        train(*parts, steps=3)
        prefetcher.join()

    trainer = threading.Thread(target=work)
    trainer.start()
    trainer.join()
    spans = captured()
    assert spans.names() == ["step", "forward", "backward", "optimizer"] * 3
    assert spans.named("step").values(schema.THREAD_ID) == [trainer.native_id] * 3


def test_instrumenting_after_the_optimizer_and_its_scheduler_exist(instrumented, recwarn):
    model, optimizer = model_and_optimizer()
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    end = instrumented()
    for _ in range(3):
        train(model, optimizer)
        scheduler.step()
    assert len(end().named("optimizer")) == 3
    assert not recwarn.list


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=20)
@given(st.lists(st.sampled_from(["fetch", "learn", "optimize", "evaluate", "save", "region"]), max_size=30))
def test_any_program_gives_a_well_formed_trace(instrumented, program):
    import otel_mgprof

    end = instrumented()
    model, optimizer = model_and_optimizer()
    batches = iter(loader(40))
    train(model, optimizer)
    for action in program:
        match action:
            case "fetch":
                next(batches)
            case "learn":
                model.train()(torch.ones(2, 4)).sum().backward()
            case "optimize":
                optimizer.step()
            case "evaluate":
                with torch.no_grad():
                    model.eval()(torch.ones(2, 4))
            case "save":
                torch.save(model.state_dict(), io.BytesIO())
            case "region":
                with otel_mgprof.region("around an optimizer step"):
                    train(model, optimizer)
    spans = end()
    assert_well_formed(spans)
    assert len(spans.named("step")) == 1 + program.count("optimize") + program.count("region")
