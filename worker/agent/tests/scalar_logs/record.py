"""Writes one of this folder's logs with the real library, and what its own reader finds in it.

Usage: record.py torch|tensorboardX|tensorflow|lightning, with that library and tensorboard
installed. The files here are from torch 2.14, tensorboardX 2.6, TensorFlow 2.20 and Lightning 2.6.
"""

import csv
import importlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy

HERE = Path(__file__).parent
VALUES = [(0, 2.302585), (1, 0.0), (300, -1e-30), (2**40, float("nan")), (2**40 + 1, float("inf"))]


def write_like_torch(module, folder):
    with importlib.import_module(module).SummaryWriter(folder) as writer:
        for step, value in VALUES:
            writer.add_scalar("train/loss", value, step)
            if module != "tensorboardX":
                writer.add_scalar("tensor", value, step, new_style=True)
                writer.add_scalar("double", value, step, new_style=True, double_precision=True)
        writer.add_histogram("weights", numpy.arange(9.0), 1, bins=3)
        writer.add_image("picture", numpy.zeros((3, 4, 4)), 1)
        writer.add_text("note", "text", 1)
        writer.add_scalar("négatif", 1.5, -1)


def write_tensorflow(folder):
    import tensorflow as tf

    with tf.summary.create_file_writer(folder).as_default():
        for step, value in VALUES:
            tf.summary.scalar("loss", value, step)
            for kind in (tf.float16, tf.float64):
                tf.summary.write(kind.name, tf.constant(value, kind), step)
        tf.summary.histogram("weights", numpy.arange(9.0), 1, buckets=3)
        tf.summary.image("picture", numpy.zeros((1, 4, 4, 3)), 1)
        tf.summary.text("note", "text", 1)
        tf.summary.flush()


def read_events(path):
    from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
    from tensorboard.util.tensor_util import make_ndarray

    for event in EventFileLoader(str(path)).Load():
        for value in event.summary.value:
            array = make_ndarray(value.tensor)
            if array.shape == () and array.dtype.kind == "f":
                yield value.tag, event.step, repr(float(array))


def record_lightning(folder):
    """Keeps the file as it was before a new column made Lightning write it again, and after."""
    from lightning.pytorch.loggers import CSVLogger

    logger = CSVLogger(folder)
    path = Path(logger.log_dir, "metrics.csv")
    for step, value in VALUES:
        logger.log_metrics({"train_loss": value, "epoch": 0}, step)
        if step == 1:
            logger.save()
            shutil.copy(path, HERE / "lightning-early.csv")
            logger.log_metrics({"accuracy, top 5": 0.5, "epoch": 0}, step)
    logger.save()
    shutil.copy(path, HERE / "lightning.csv")
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            step = int(row.pop("step"))
            yield from ((name, step, repr(float(cell))) for name, cell in row.items() if cell)


def main(library):
    with tempfile.TemporaryDirectory() as folder:
        if library == "lightning":
            points = list(record_lightning(folder))
        else:
            if library == "tensorflow":
                write_tensorflow(folder)
            else:
                write_like_torch(library.replace("torch", "torch.utils.tensorboard"), folder)
            (path,) = Path(folder).iterdir()
            shutil.copy(path, HERE / f"{library}.events")
            points = list(read_events(path))
    (HERE / f"{library}.json").write_text(json.dumps(points) + "\n")


main(sys.argv[1])
