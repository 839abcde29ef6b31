"""Trains a denoising autoencoder on synthetic waves, resuming from the newest checkpoint."""

import argparse
import glob
import os

import lightning as L
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader, RandomSampler, TensorDataset

WAVE_LENGTH = 128


class Denoiser(L.LightningModule):
    def __init__(self, learning_rate: float, seed: int) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.encoder = nn.Sequential(nn.Linear(WAVE_LENGTH, 256), nn.ReLU(), nn.Linear(256, 16))
        self.decoder = nn.Sequential(nn.Linear(16, 256), nn.ReLU(), nn.Linear(256, WAVE_LENGTH))

    def on_train_epoch_start(self) -> None:
        # A checkpoint holds no random state, so each epoch's order and noise get their own seed.
        torch.manual_seed(self.hparams.seed + self.current_epoch)

    def training_step(self, batch: list[torch.Tensor], batch_idx: int) -> torch.Tensor:
        (clean,) = batch
        noisy = clean + 0.3 * torch.randn_like(clean)
        loss = nn.functional.mse_loss(self.decoder(self.encoder(noisy)), clean)
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self) -> dict:
        optimizer = torch.optim.Adam(self.parameters(), lr=self.hparams.learning_rate)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.8)
        return {"optimizer": optimizer, "lr_scheduler": scheduler}


def waves(count: int) -> TensorDataset:
    frequency, phase = 1 + 4 * torch.rand(count, 1), torch.rand(count, 1)
    time = torch.linspace(0, 1, WAVE_LENGTH)
    return TensorDataset(torch.sin(2 * torch.pi * (frequency * time + phase)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-epochs", type=int, default=5)
    parser.add_argument("--samples", type=int, default=38400, help="waves in an epoch")
    parser.add_argument("--learning-rate", type=float, default=1e-3)
    parser.add_argument("--seed", type=int, default=42)
    args = parser.parse_args()

    torch.set_num_threads(1)
    L.seed_everything(args.seed)
    dataset = waves(args.samples)
    # With a generator of its own, starting the loader draws nothing from the epoch's seed.
    loader = DataLoader(
        dataset, batch_size=64, sampler=RandomSampler(dataset), generator=torch.Generator()
    )
    model = Denoiser(args.learning_rate, args.seed)

    checkpoints = glob.glob("lightning_logs/version_*/checkpoints/epoch=*.ckpt")
    newest = max(checkpoints, key=os.path.getmtime, default=None)
    trainer = L.Trainer(max_epochs=args.max_epochs, callbacks=[ModelCheckpoint(save_last="link")])
    trainer.fit(model, loader, ckpt_path=newest)
    torch.save(model.state_dict(), "model.pt")


if __name__ == "__main__":
    main()
