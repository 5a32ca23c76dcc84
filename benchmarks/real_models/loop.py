"""A handwritten training loop: alone, or under torchrun with DDP or FSDP2."""

import argparse
import os
import time

import parts
import torch
import torch.distributed as dist
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", choices=["cnn", "transformer"])
parser.add_argument("--steps", type=int, default=45)
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--bf16", action="store_true")
parser.add_argument("--compile", metavar="MODE")
parser.add_argument("--fused", action="store_true", help="the optimizer")
parser.add_argument("--fsdp", action="store_true")
parser.add_argument("--keep-gathered", action="store_true", help="FSDP does not reshard after forward")
parser.add_argument("--save-every", type=int, default=0)
parser.add_argument("--log-every", type=int, default=0, help="how often the norm of each gradient is read")
parser.add_argument("--late-s", type=float, default=0, help="how long the last rank logs in every step")
options = parser.parse_args()


def parallelize(model):
    if not options.fsdp:
        return torch.nn.parallel.DistributedDataParallel(model)
    precision = MixedPrecisionPolicy(param_dtype=torch.bfloat16 if options.bf16 else None)
    for module in (*model, model):
        fully_shard(module, mp_policy=precision, reshard_after_forward=not options.keep_gathered)
    return model


def main():
    parts.share_one_card()
    if parts.ON_GPU:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    model = getattr(parts, options.model)().to(parts.DEVICE)
    if options.compile and options.fsdp:
        model = torch.nn.Sequential(*(torch.compile(layer, mode=options.compile) for layer in model))
    elif options.compile:
        model = torch.compile(model, mode=options.compile)
    if distributed := "RANK" in os.environ:
        dist.init_process_group("nccl" if parts.ON_GPU else "gloo")
        model = parallelize(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=options.fused or None)
    dataset = parts.Images() if options.model == "cnn" else parts.Texts()
    batches = iter(
        torch.utils.data.DataLoader(dataset, options.batch, num_workers=options.workers, pin_memory=parts.ON_GPU)
    )
    watch = parts.Stopwatch(first=5, last=options.steps)
    for step in range(options.steps):
        inputs, targets = (tensor.to(parts.DEVICE, non_blocking=True) for tensor in next(batches))
        with torch.autocast(parts.DEVICE, torch.bfloat16, enabled=options.bf16 and not options.fsdp):
            loss = torch.nn.functional.cross_entropy(model(inputs).flatten(0, -2), targets.flatten())
        loss.backward()
        if options.log_every and step % options.log_every == 0:
            _ = [parameter.grad.norm().item() for parameter in model.parameters()]
        if options.save_every and step % options.save_every == options.save_every - 1:
            torch.save(model.state_dict(), "model.pt")
        if options.late_s and dist.get_rank() == dist.get_world_size() - 1:
            time.sleep(options.late_s)
        optimizer.step()
        optimizer.zero_grad()
        watch.step(options.batch)
    if distributed:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
