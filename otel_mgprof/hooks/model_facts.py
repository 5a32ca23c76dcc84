"""What is stated once about the model, and the first sight of its GPU."""

from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack

import torch

from otel_mgprof import schema
from otel_mgprof.capture.recorder import recorder
from otel_mgprof.capture.spans import Attributes

MAX_MODULES = 1 << 16  # some programs make new modules on every step
LAST_DESCRIBED_STEP = 1

device_patches = ExitStack()


def meet(model: torch.nn.Module, learning: bool) -> bool:
    """Notes an outermost module, and returns whether it is being trained."""
    recorder.note_work()
    if len(recorder.models) > MAX_MODULES:
        return learning
    if id(model) not in recorder.models:
        recorder.models[id(model)] = False
        notice_device(model.parameters())
    if not learning or not any(parameter.requires_grad for parameter in model.parameters()):
        return False
    modules = list(model.modules())
    recorder.models.update(dict.fromkeys(map(id, modules), True))  # evaluation may call the unwrapped model
    classes = {base.__name__ for kind in set(map(type, modules)) for base in kind.__mro__}
    recorder.uses_ddp |= "DistributedDataParallel" in classes
    if recorder.steps.number <= LAST_DESCRIBED_STEP:
        describe(model.parameters())
        recorder.state(_how_it_runs(classes))
    return True


def _how_it_runs(classes: set[str]) -> Attributes:
    facts: Attributes = {}
    if classes & {"FSDPModule", "FullyShardedDataParallel"}:
        facts[schema.MODEL_WRAPPER] = "fsdp"
    elif "DistributedDataParallel" in classes:
        facts[schema.MODEL_WRAPPER] = "ddp"
    device_type = "cuda" if recorder.device else "cpu"
    if torch.is_autocast_enabled(device_type):
        facts[schema.MODEL_AUTOCAST] = _name(torch.get_autocast_dtype(device_type))
    return facts


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def describe(parameters: Iterable[torch.Tensor]) -> None:
    """The largest set of parameters seen, a module's or the optimizers', is the model."""
    counts: Counter[torch.dtype] = Counter()
    for parameter in parameters:
        if not torch.nn.parameter.is_lazy(parameter):
            counts[parameter.dtype] += parameter.numel()
    if counts.total() > int(recorder.facts.get(schema.MODEL_PARAMETERS, 0)):
        recorder.state(
            {
                schema.MODEL_PARAMETERS: counts.total(),
                schema.MODEL_PARAMETER_BYTES: sum(dtype.itemsize * count for dtype, count in counts.items()),
                schema.MODEL_DTYPE: _name(counts.most_common(1)[0][0]),
            }
        )


def describe_message(op: str, size: int, tensor: torch.Tensor) -> None:
    recorder.largest[op] = size
    recorder.state({schema.OP_DTYPE + op: _name(tensor.dtype)})


def notice_device(tensors: Iterable[torch.Tensor]) -> None:
    """Starts the device clock at the first tensor on a GPU. Until then CUDA is left alone."""
    run = recorder.steps.run
    if run is None or run.cuda_device is not None or not torch.cuda.is_initialized():
        return
    if (tensor := next((tensor for tensor in tensors if tensor.is_cuda), None)) is not None:
        from otel_mgprof.hooks import cuda

        cuda.attach(run, tensor.get_device(), device_patches)
