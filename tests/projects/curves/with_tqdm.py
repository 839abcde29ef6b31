"""Shows a loss in a tqdm bar after a download, and writes the values to record.json.

Options: `nested` has a bar for the epochs and one for each epoch, `no-total` has a bar that does
not know its length, and `description` puts the loss before the bar.
"""

import json
import sys
import time
from pathlib import Path

from tqdm.auto import tqdm, trange


def train(bar, record, options):
    for _ in bar:
        time.sleep(0.05)
        step = len(record) + 1
        record.append({"step": step, "loss": 2 / step**0.5, "acc": 1 - 1 / (step + 1)})
        if "description" in options:
            bar.set_description("loss {loss:.4f} acc {acc:.3f}".format(**record[-1]))
        else:
            bar.set_postfix(loss=record[-1]["loss"], acc=record[-1]["acc"])


def main(options):
    with tqdm(desc="model.safetensors", total=5_000_000, unit="B", unit_scale=True) as download:
        for _ in range(5):
            time.sleep(0.06)
            download.update(1_000_000)
    record = []
    if "nested" in options:
        for epoch in trange(3, desc="Epochs"):
            train(trange(8, desc=f"Epoch {epoch + 1}", leave=False), record, options)
            for _ in trange(30, desc="Evaluating", leave=False):
                time.sleep(0.005)
    elif "no-total" in options:
        train(tqdm(iter(step for step in range(24))), record, options)
    else:
        train(trange(24), record, options)
    Path("record.json").write_text(json.dumps(record))


if __name__ == "__main__":
    main(sys.argv[1:])
