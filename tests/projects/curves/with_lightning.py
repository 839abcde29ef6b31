"""Trains a tiny model with Lightning, and copies the rows of its metrics.csv to record.json.

The option `rich` draws the bar with Rich in place of tqdm.
"""

import csv
import json
import sys
import time
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import RichProgressBar, TQDMProgressBar
from lightning.pytorch.loggers import CSVLogger


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 2)

    def loss(self, batch):
        return torch.nn.functional.cross_entropy(self.layer(batch[0]), batch[1])

    def training_step(self, batch):
        time.sleep(0.01)
        loss = self.loss(batch)
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch):
        self.log("val_loss", self.loss(batch), prog_bar=True)

    def test_step(self, batch):
        self.log("test_loss", self.loss(batch))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.05)


def batches(count):
    x = torch.randn(count * 8, 8)
    return torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, (x.sum(1) > 0).long()), 8)


def main(options):
    torch.manual_seed(0)
    logger = CSVLogger(".")
    trainer = lightning.Trainer(
        max_epochs=3,
        accelerator="cpu",
        logger=logger,
        log_every_n_steps=1,
        enable_checkpointing=False,
        callbacks=[RichProgressBar() if "rich" in options else TQDMProgressBar()],
    )
    model = Classifier()
    trainer.fit(model, batches(6), batches(2))
    trainer.test(model, batches(2))
    with Path(logger.log_dir, "metrics.csv").open() as file:
        record = [{k: float(v) for k, v in row.items() if v} for row in csv.DictReader(file)]
    Path("record.json").write_text(json.dumps(record))


if __name__ == "__main__":
    main(sys.argv[1:])
