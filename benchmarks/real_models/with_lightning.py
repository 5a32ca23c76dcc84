"""A CNN under Lightning, on images from slow storage."""

import argparse

import lightning
import parts
import torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--steps", type=int, default=60)
parser.add_argument("--batch", type=int, default=32)
options = parser.parse_args()
watch = parts.Stopwatch(first=10, last=options.steps)


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = parts.cnn()

    def training_step(self, batch, index):
        loss = torch.nn.functional.cross_entropy(self.model(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def on_train_batch_end(self, *_):
        watch.step(options.batch)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


if __name__ == "__main__":
    loader = torch.utils.data.DataLoader(parts.Images(read_s=0.002), options.batch, num_workers=options.workers)
    settings = {"devices": 1, "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    lightning.Trainer(max_steps=options.steps, **settings).fit(Classifier(), loader)
