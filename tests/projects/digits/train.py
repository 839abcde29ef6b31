"""Trains a small network on scikit-learn's digits, and can lose its machine at any moment."""

from __future__ import annotations

import argparse
import os
import pickle
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

CHECKPOINT = Path("checkpoint.pkl")


def load() -> tuple[int, MLPClassifier]:
    """The epochs done, and the model with its optimiser and its random state."""
    if CHECKPOINT.exists():
        return pickle.loads(CHECKPOINT.read_bytes())
    return 0, MLPClassifier(hidden_layer_sizes=(64,), random_state=np.random.RandomState(0))


def save(epoch: int, model: MLPClassifier) -> None:
    """Says when the checkpoint is whole, so that a job never copies half of one."""
    state = Path(os.environ.get("COLAB_MCP_CHECKPOINT_STATE", os.devnull))
    state.write_text("saving")
    CHECKPOINT.write_bytes(pickle.dumps((epoch, model)))
    state.write_text("saved")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=300)
    epochs = parser.parse_args().epochs

    images, labels = load_digits(return_X_y=True)
    done, model = load()
    print(f"attempt {os.environ.get('COLAB_MCP_ATTEMPT', 1)}, from epoch {done}")
    for epoch in range(done + 1, epochs + 1):
        model.partial_fit(images / 16, labels, classes=np.arange(10))
        print(f"epoch {epoch}: loss {model.loss_:.6f}")
        if epoch % 10 == 0:
            save(epoch, model)
    weights = [*model.coefs_, *model.intercepts_]
    np.save("weights.npy", np.concatenate([layer.ravel() for layer in weights]))
    print(f"accuracy {model.score(images / 16, labels):.3f}")


if __name__ == "__main__":
    main()
