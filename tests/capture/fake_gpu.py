"""A GPU at the border of torch.cuda: streams that work through queued time, and events that say when."""

import contextlib
import time
from types import SimpleNamespace

import torch


class OnGpu(torch.Tensor):
    is_cuda, is_cpu = True, False
    __torch_function__ = torch._C._disabled_torch_function_impl

    def get_device(self):
        return 0


class Stream:
    def __init__(self, device=None):
        self.busy_until = 0
        self.cuda_stream = id(self)

    def run(self, seconds):
        self.busy_until = max(self.busy_until, time.perf_counter_ns()) + seconds * 1e9

    def synchronize(self):
        self.gpu.synchronizations += 1
        time.sleep(max(0, self.busy_until - time.perf_counter_ns()) / 1e9)


class Event:
    def __init__(self, enable_timing=False):
        self.gpu.events += 1

    def record(self, stream=None):
        self.gpu.check()
        self.time = max((stream or self.gpu.current).busy_until, time.perf_counter_ns())

    def wait(self, stream=None):
        stream = stream or self.gpu.current
        stream.busy_until = max(stream.busy_until, self.time)

    def query(self):
        self.gpu.check()
        return time.perf_counter_ns() >= self.time

    def elapsed_time(self, other):
        assert self.query() and other.query()
        return float(torch.tensor((other.time - self.time) / 1e6 * self.gpu.rate, dtype=torch.float32))


class Gpu:
    def __init__(self, monkeypatch):
        stream_base, event_base = (type("Base", (kind,), {"gpu": self}) for kind in (Stream, Event))
        stream, event = type("Stream", (stream_base,), {}), type("Event", (event_base,), {})
        self.main = self.current = stream()
        self.events = self.synchronizations = self.spoiled_captures = 0
        self.capturing = False
        self.rate = 1.0
        gpu = self

        class Graph:
            def capture_begin(self):
                gpu.capturing = True

            def capture_end(self):
                gpu.capturing = False

        properties = SimpleNamespace(name="Fake", uuid="1", major=9, minor=0, multi_processor_count=2, total_memory=8)
        for name, fake in {
            "is_initialized": lambda: True,
            "is_current_stream_capturing": lambda: self.capturing,
            "get_device_properties": lambda device: properties,
            "set_device": lambda device: None,
            "current_stream": lambda device=None: self.current,
            "current_device": lambda: 0,
            "set_stream": lambda stream: setattr(self, "current", stream),
            "Stream": stream,
            "Event": event,
            "CUDAGraph": Graph,
            "memory_stats_as_nested_dict": lambda device: {},
        }.items():
            monkeypatch.setattr(torch.cuda, name, fake)
        monkeypatch.setattr(torch._C, "_CudaStreamBase", stream_base)
        monkeypatch.setattr(torch._C, "_CudaEventBase", event_base)
        monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda device: id(self.current), raising=False)
        monkeypatch.setattr(torch._C, "_cuda_synchronize", self.main.synchronize, raising=False)

    def check(self):
        self.spoiled_captures += self.capturing

    @contextlib.contextmanager
    def use(self, stream):
        before, self.current = self.current, stream
        yield
        self.current = before

    def tensor(self):
        return torch.ones(1).as_subclass(OnGpu)

    def model(self, forward_s, backward_s):
        """Queues this much work on each pass, and returns at once."""
        model = torch.nn.Linear(4, 1)
        model._parameters["resident"] = self.tensor()
        model.register_forward_hook(lambda *_: self.current.run(forward_s))
        model.weight.register_hook(lambda _: self.current.run(backward_s))
        return model, torch.optim.SGD([model.weight, model.bias], lr=0.1)
