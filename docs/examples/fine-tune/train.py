"""Trains a small BERT with Hugging Face's Trainer, resuming from the last checkpoint."""

import argparse
import os

import torch
from finetune.data import Reviews
from finetune.model import build_model
from transformers import EvalPrediction, Trainer, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint


def compute_metrics(prediction: EvalPrediction) -> dict[str, float]:
    correct = prediction.predictions.argmax(axis=-1) == prediction.label_ids
    return {"accuracy": float(correct.mean())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-steps", type=int, default=1000)
    parser.add_argument("--save-steps", type=int, default=250)
    parser.add_argument("--learning-rate", type=float, default=1e-3)
    parser.add_argument("--seed", type=int, default=42)
    parser.add_argument("--output-dir", default="outputs")
    args = parser.parse_args()

    # A model this small gains nothing from more threads.
    torch.set_num_threads(1)
    set_seed(args.seed)

    training_args = TrainingArguments(
        output_dir=args.output_dir,
        max_steps=args.max_steps,
        learning_rate=args.learning_rate,
        per_device_train_batch_size=16,
        per_device_eval_batch_size=64,
        eval_strategy="steps",
        eval_steps=args.save_steps,
        save_steps=args.save_steps,
        save_total_limit=2,
        logging_steps=10,
        report_to="tensorboard",
        seed=args.seed,
    )
    trainer = Trainer(
        model=build_model(),
        args=training_args,
        train_dataset=Reviews(count=3200, seed=0),
        eval_dataset=Reviews(count=256, seed=1),
        compute_metrics=compute_metrics,
    )

    last_checkpoint = None
    if os.path.isdir(args.output_dir):
        last_checkpoint = get_last_checkpoint(args.output_dir)
    if last_checkpoint is not None:
        print(f"Resuming from {last_checkpoint}")
    trainer.train(resume_from_checkpoint=last_checkpoint)
    trainer.save_model()


if __name__ == "__main__":
    main()
