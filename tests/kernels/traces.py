"""Builds torch.profiler traces of a pretended GPU. Times are microseconds."""

import io
import json
from contextlib import contextmanager

from mgprof_analyzer.kernels.measure import measure
from mgprof_analyzer.model.options import Options
from mgprof_analyzer.readers.kineto.decoding import decode
from mgprof_analyzer.readers.kineto.reader import read
from mgprof_analyzer.store import open_store

A100 = {
    "id": 0, "name": "NVIDIA A100-SXM4-80GB", "totalGlobalMem": 85_000_000_000, "computeMajor": 8, "computeMinor": 0,
    "maxThreadsPerMultiprocessor": 2048, "regsPerMultiprocessor": 65536, "warpSize": 32,
    "sharedMemPerMultiprocessor": 167936, "numSms": 108,
}  # fmt: skip
V100 = A100 | {"name": "Tesla V100-SXM2-32GB", "computeMajor": 7, "numSms": 80}
H100 = A100 | {"name": "NVIDIA H100 80GB HBM3", "computeMajor": 9, "numSms": 132}
MAIN, AUTOGRAD = 100, 101
COMPUTE_STREAM, COMM_STREAM = 7, 20
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
ADD = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float> >"
BF16_GEMM = "ampere_bf16_s16816gemm_bf16_128x128_ldg8_f2f_tn"
LAUNCH_US = 5


def shapes(*dims, dtype="float"):
    return {"Input Dims": [list(each) for each in dims], "Input type": [dtype] * len(dims)}


class Rank:
    """A host that runs ahead of a GPU whose streams each run their work in order."""

    def __init__(self, rank=0, world_size=1, device=A100, start=1_000_000):
        self.now = start
        self.thread = MAIN
        self.events = []
        self.free_at = {COMPUTE_STREAM: 0, COMM_STREAM: 0}
        self.head = {
            "schemaVersion": 1,
            "deviceProperties": [device],
            "distributedInfo": {"backend": "nccl", "rank": rank, "world_size": world_size},
        }

    def add(self, category, name, start, duration, args=None, **others):
        event = {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": self.thread, "ts": start, "dur": duration}
        self.events.append(event | {"args": args or {}} | others)
        return self.events[-1]

    @contextmanager
    def inside(self, name, category="user_annotation", args=None):
        event = self.add(category, name, self.now, 0, args)
        self.now += 1
        yield
        self.now += 1
        event["dur"] = self.now - event["ts"]

    def step(self, number):
        return self.inside(f"ProfilerStep#{number}")

    @contextmanager
    def backward(self):
        self.thread = AUTOGRAD
        with self.inside("autograd::engine::evaluate_function: MmBackward0", "cpu_op"):
            yield
        self.thread = MAIN

    def load(self, duration):
        with self.inside(LOADER):
            self.now += duration

    def launch(self, name, duration, stream=COMPUTE_STREAM, category="kernel", call="cudaLaunchKernel", args=None):
        correlation = {"correlation": len(self.events)}
        self.add("cuda_runtime", call, self.now, LAUNCH_US, correlation)
        self.now += LAUNCH_US
        start = max(self.now, self.free_at[stream])
        self.free_at[stream] = start + duration
        return self.add(category, name, start, duration, {"device": 0, "stream": stream, **correlation, **(args or {})})

    def op(self, name, kernel, duration, inputs=None, **kernel_args):
        with self.inside(name, "cpu_op", inputs):
            return self.launch(kernel, duration, args=kernel_args)

    def collective(self, ends_at=None, duration=None, kernel=ALL_REDUCE, label="nccl:all_reduce", record=None):
        """It starts when the compute stream has caught up."""
        self.free_at[COMM_STREAM] = max(self.free_at.values())
        with self.inside("record_param_comms", "cpu_op", record), self.inside(label):
            event = self.launch(kernel, duration or 0, COMM_STREAM)
        if ends_at is not None:
            event["dur"] = ends_at - event["ts"]
            self.free_at[COMM_STREAM] = ends_at
        return event

    def wait_for_collectives(self):
        self.free_at[COMPUTE_STREAM] = max(self.free_at.values())

    def synchronize(self):
        done = max(self.now, *self.free_at.values()) + 2
        self.add("cuda_runtime", "cudaStreamSynchronize", self.now, done - self.now, {"correlation": len(self.events)})
        self.now = done

    def optimize(self, kernel="multi_tensor_apply_kernel<FusedAdamMathFunctor>", duration=100):
        with self.inside("Optimizer.step#Adam.step"):
            self.op("aten::_fused_adam_", kernel, duration)

    def text(self):
        """Laid out as torch.profiler does: an event's text ends its line."""
        events = ",\n".join(json.dumps(event) for event in self.events)
        return f'{json.dumps(self.head)[:-1]},\n"traceEvents": [\n{events}\n],\n"traceName": "t.json"\n}}'.encode()

    def save(self, folder, name=None):
        path = folder / (name or f"rank{self.head['distributedInfo']['rank']}.json")
        path.write_bytes(self.text())
        return path


def repeating(body, steps=3, **options):
    """A rank whose steps run `body`, and then wait for the GPU."""
    rank = Rank(**options)
    for number in range(10, 10 + steps):
        with rank.step(number):
            body(rank)
            rank.synchronize()
    return rank


def train(rank):
    rank.op("aten::mm", BF16_GEMM, 3000)
    with rank.backward():
        rank.op("aten::mm", BF16_GEMM, 6000)
    rank.optimize()


def data_parallel(forward_us, steps=range(10, 16), transfer_us=500):
    """One rank for each forward time, with an all-reduce that ends `transfer_us` after the last arrives."""
    ranks = [Rank(rank, len(forward_us), start=steps.start * 100_000) for rank in range(len(forward_us))]
    for number in steps:
        opened = [rank.step(number) for rank in ranks]
        for rank, step, forward in zip(ranks, opened, forward_us, strict=True):
            step.__enter__()
            rank.op("aten::mm", BF16_GEMM, forward)
            with rank.backward():
                rank.op("aten::mm", BF16_GEMM, 6000)
        ends_at = max(rank.free_at[COMPUTE_STREAM] for rank in ranks) + transfer_us
        for rank, step in zip(ranks, opened, strict=True):
            rank.collective(ends_at)
            rank.wait_for_collectives()
            rank.optimize()
            rank.synchronize()
            step.__exit__(None, None, None)
    return ranks


@contextmanager
def reading(*texts):
    """A store that holds the traces, and the Intake of the last."""
    with open_store() as store:
        intakes = [read(decode(io.BytesIO(text), "t.json"), "t.json", store) for text in texts]
        yield store, intakes[-1]


def spans_of(rank, where="true"):
    with reading(rank.text()) as (store, _):
        result = store.db.sql(f"SELECT * FROM spans WHERE {where} ORDER BY start_ns, end_ns DESC")
        return [dict(zip(result.columns, row, strict=True)) for row in result.fetchall()]


def measured(rank, **options):
    with reading(rank.text()) as (store, _):
        return measure(store, Options(**options))[0]


def microseconds(span):
    return (span["end_ns"] - span["start_ns"]) / 1000


def finding(report, kind):
    return next((each for each in report.findings if each.kind == kind), None)
