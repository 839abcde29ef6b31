"""Trains a tiny model with Hugging Face's Trainer, and writes its log history to record.json.

Options: `no-bar` turns tqdm off, `nan` spoils the weights at step 25, and `tensorboard` also writes
an event file.
"""

import json
import sys
from pathlib import Path

import torch
from transformers import Trainer, TrainerCallback, TrainingArguments


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 2)

    def forward(self, x, labels):
        logits = self.layer(x)
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}


class SpoilWeights(TrainerCallback):
    def on_step_end(self, args, state, control, model=None, **kwargs):
        if state.global_step == 25:
            model.layer.weight.data.fill_(float("nan"))


def examples(count):
    return [{"x": x, "labels": int(x.sum() > 0)} for x in torch.randn(count, 8)]


def accuracy(result):
    return {"accuracy": float((result.predictions.argmax(-1) == result.label_ids).mean())}


def main(options):
    torch.manual_seed(0)
    arguments = TrainingArguments(
        output_dir="out",
        num_train_epochs=3,
        per_device_train_batch_size=8,
        learning_rate=0.05,
        logging_steps=5,
        eval_strategy="steps",
        eval_steps=20,
        save_strategy="no",
        use_cpu=True,
        disable_tqdm="no-bar" in options,
        report_to="tensorboard" if "tensorboard" in options else "none",
    )
    trainer = Trainer(
        Classifier(),
        arguments,
        train_dataset=examples(160),
        eval_dataset=examples(64),
        compute_metrics=accuracy,
        callbacks=[SpoilWeights()] if "nan" in options else [],
    )
    trainer.train()
    Path("record.json").write_text(json.dumps(trainer.state.log_history))


if __name__ == "__main__":
    main(sys.argv[1:])
