"""GPT-2, with random weights, under the Hugging Face Trainer."""

import argparse
import os

import parts
import torch
import transformers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=30)
parser.add_argument("--batch", type=int, default=2)
parser.add_argument("--accumulate", type=int, default=1)
options = parser.parse_args()
watch = parts.Stopwatch(first=5, last=options.steps)


class Timing(transformers.TrainerCallback):
    def on_step_end(self, *_, **__):
        watch.step(options.batch * options.accumulate)


def collate(texts):
    tokens = torch.stack([inputs for inputs, _ in texts])
    return {"input_ids": tokens, "labels": tokens}


if __name__ == "__main__":
    parts.share_one_card()
    distributed = "RANK" in os.environ
    sizes = {"n_embd": parts.WIDTH, "n_layer": parts.LAYERS, "n_head": parts.WIDTH // 64}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=parts.VOCABULARY, **sizes))
    settings = transformers.TrainingArguments(
        max_steps=options.steps,
        per_device_train_batch_size=options.batch,
        gradient_accumulation_steps=options.accumulate,
        use_cpu=not parts.ON_GPU,
        bf16=parts.ON_GPU,
        ddp_backend=("nccl" if parts.ON_GPU else "gloo") if distributed else None,
        ddp_find_unused_parameters=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    transformers.Trainer(model, settings, collate, train_dataset=parts.Texts(), callbacks=[Timing()]).train()
    if distributed:
        torch.distributed.destroy_process_group()
