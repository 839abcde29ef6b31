"""Fits a logistic regression to synthetic points by gradient descent."""

import argparse

import numpy as np
from safetensors.numpy import save_file


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--lr", type=float, default=0.5)
    args = parser.parse_args()

    rng = np.random.default_rng(0)
    points = rng.normal(size=(500, 8))
    labels = points @ rng.normal(size=8) + rng.normal(scale=0.3, size=500) > 0

    weights = np.zeros(8)
    for step in range(1, args.steps + 1):
        logits = points @ weights
        errors = 1 / (1 + np.exp(-logits)) - labels
        weights -= args.lr * points.T @ errors / len(points)
        if step % 20 == 0:
            loss = np.mean(np.logaddexp(0, logits) - labels * logits)
            print(f"step={step} loss={loss:.4f}")

    save_file({"weights": weights}, "model.safetensors")
    print(f"accuracy={np.mean((points @ weights > 0) == labels):.3f}")


if __name__ == "__main__":
    main()
