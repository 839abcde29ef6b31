"""Trains a small convolutional network. On SIGTERM it finishes its step, saves and exits."""

import argparse
import signal
import sys
import threading
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

CHECKPOINT = Path("checkpoints/latest.pt")
BATCH_SIZE = 64


class Images(Dataset):
    def __init__(self, folder: Path) -> None:
        self.images = np.load(folder / "images.npy", mmap_mode="r")
        self.labels = np.load(folder / "labels.npy")

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return torch.tensor(self.images[index]), int(self.labels[index])


def shuffled_batches(size: int, seed: int) -> Iterator[list[int]]:
    """The indices of every batch, epoch after epoch. They depend on the seed alone."""
    for epoch in count():
        order = torch.randperm(size, generator=torch.Generator().manual_seed(seed + epoch))
        for batch in order.split(BATCH_SIZE):
            yield batch.tolist()


def build_model() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, kernel_size=3, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, kernel_size=3, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(0.5),
        nn.Linear(32 * 16 * 16, 10),
    )


def save_checkpoint(step: int, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    state = {
        "step": step,
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "rng": torch.get_rng_state(),
    }
    CHECKPOINT.parent.mkdir(exist_ok=True)
    torch.save(state, CHECKPOINT)
    print(f"Saved step {step} to {CHECKPOINT}")


def load_checkpoint(model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    """Restores the last checkpoint, if there is one, and returns the number of steps done."""
    if not CHECKPOINT.exists():
        return 0
    state = torch.load(CHECKPOINT)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    torch.set_rng_state(state["rng"])
    print(f"Resuming from step {state['step']}")
    return state["step"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--save-every", type=int, default=120)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--seed", type=int, default=42)
    parser.add_argument("--data", type=Path, default=Path("data"))
    args = parser.parse_args()

    stop_requested = threading.Event()
    signal.signal(signal.SIGTERM, lambda signum, frame: stop_requested.set())

    torch.manual_seed(args.seed)
    model = build_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=args.lr, momentum=0.9)
    steps_done = load_checkpoint(model, optimizer)

    dataset = Images(args.data)
    loader = DataLoader(
        dataset,
        batch_sampler=islice(shuffled_batches(len(dataset), args.seed), steps_done, args.steps),
        num_workers=args.workers,
        # With a generator of its own, starting the loader leaves the restored state alone.
        generator=torch.Generator(),
    )
    for step, (images, labels) in enumerate(loader, start=steps_done + 1):
        loss = nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step}/{args.steps}  loss {loss.item():.4f}")
        if stop_requested.is_set():
            save_checkpoint(step, model, optimizer)
            print("Stopping on SIGTERM")
            sys.exit(128 + signal.SIGTERM)
        if step % args.save_every == 0:
            save_checkpoint(step, model, optimizer)
    torch.save(model.state_dict(), "model.pt")


if __name__ == "__main__":
    main()
