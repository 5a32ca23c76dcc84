"""Models, data and a stopwatch for the jobs. They are large on a GPU and small on a CPU, and know of no profiler."""

import json
import os
import time
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import Dataset

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
WIDTH, LAYERS, CONTEXT, VOCABULARY = (1024, 12, 512, 32768) if ON_GPU else (256, 4, 32, 2048)
CHANNELS, PIXELS = (128, 128) if ON_GPU else (16, 32)


def share_one_card():
    """NCCL lets ranks share a card only if they pose as separate hosts."""
    if ON_GPU and int(os.environ.get("WORLD_SIZE", 1)) > torch.cuda.device_count():
        os.environ.update(NCCL_HOSTID=f"host{os.environ['RANK']}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
        os.environ["LOCAL_RANK"] = "0"


class Images(Dataset):
    """Each is augmented as it is read. `read_s` stands for remote storage."""

    def __init__(self, read_s=0.0):
        self.read_s = read_s
        self.original = torch.randint(256, (1, 3, 2 * PIXELS, 2 * PIXELS), dtype=torch.uint8)

    def __len__(self):
        return 1 << 20

    def __getitem__(self, index):
        time.sleep(self.read_s)
        crop = self.original[..., index % PIXELS :, index % 7 :].float()
        image = nn.functional.interpolate(crop, (PIXELS, PIXELS), mode="bilinear", antialias=True)[0]
        return (image.flip(-1) - image.mean()) / image.std(), index % 10


class Texts(Dataset):
    def __len__(self):
        return 1 << 20

    def __getitem__(self, index):
        tokens = torch.randint(VOCABULARY, (CONTEXT + 1,))
        return tokens[:-1], tokens[1:]


def cnn():
    def block(inputs):
        return nn.Sequential(nn.Conv2d(inputs, CHANNELS, 3, padding=1), nn.BatchNorm2d(CHANNELS), nn.ReLU())

    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(CHANNELS, 10)
    return nn.Sequential(block(3), *(block(CHANNELS) for _ in range(5)), *head)


def transformer():
    layers = (
        nn.TransformerEncoderLayer(WIDTH, WIDTH // 64, 4 * WIDTH, 0.0, "gelu", batch_first=True, norm_first=True)
        for _ in range(LAYERS)
    )
    return nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *layers, nn.Linear(WIDTH, VOCABULARY))


class Stopwatch:
    """The job's own measure of its speed, from step `first` to step `last`, where it is saved."""

    def __init__(self, first, last):
        self.first, self.last, self.steps, self.samples = first, last, 0, 0

    def _now(self):
        getattr(torch, DEVICE).synchronize()
        return time.perf_counter()

    def step(self, samples):
        self.steps += 1
        self.samples += samples
        if self.steps == self.first:
            self.started, self.samples = self._now(), 0
        if self.steps == self.last and os.environ.get("RANK", "0") == "0":
            Path("speed.json").write_text(json.dumps(self.samples / (self._now() - self.started)))
