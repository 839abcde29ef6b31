"""Trains a tiny model with Keras on PyTorch, and writes its History to record.json.

The option `lines` prints one line for each epoch (verbose=2) in place of a bar.
"""

import json
import os
import sys
import time
from pathlib import Path

os.environ["KERAS_BACKEND"] = "torch"

import keras
import numpy as np


def main(options):
    keras.utils.set_random_seed(0)
    x = np.random.default_rng(0).normal(size=(200, 8)).astype("float32")
    y = (x.sum(axis=1) > 0).astype("int64")
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(2, activation="softmax")])
    model.compile(
        keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    model.summary()
    # Slow enough for the bar to be redrawn within an epoch.
    pause = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: time.sleep(0.02))
    verbose = 2 if "lines" in options else 1
    history = model.fit(
        x, y, batch_size=16, epochs=4, validation_split=0.2, verbose=verbose, callbacks=[pause]
    )
    model.evaluate(x, y, verbose=verbose)
    model.predict(x, verbose=verbose)
    epochs = range(len(history.epoch))
    record = [{"step": i + 1, **{k: v[i] for k, v in history.history.items()}} for i in epochs]
    Path("record.json").write_text(json.dumps(record))


if __name__ == "__main__":
    main(sys.argv[1:])
