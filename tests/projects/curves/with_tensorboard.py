"""Logs a loss and pictures with PyTorch's SummaryWriter, and prints nothing.

It writes what TensorBoard's own reader finds in the event file to record.json.
"""

import json
import tempfile
import time
from pathlib import Path

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.tensorboard import SummaryWriter

TAG = "Loss/train"


def main():
    folder = tempfile.mkdtemp(dir=".")
    with SummaryWriter(folder, flush_secs=1) as writer:
        for step in range(3000):
            writer.add_scalar(TAG, 1 + 1 / (step + 3), step)
            if step % 500 == 0:
                writer.add_image("samples", torch.rand(3, 64, 64), step)
                time.sleep(0.5)
    events = EventAccumulator(folder, {"scalars": 0}).Reload().Scalars(TAG)
    Path("record.json").write_text(json.dumps([{"step": it.step, TAG: it.value} for it in events]))


if __name__ == "__main__":
    main()
