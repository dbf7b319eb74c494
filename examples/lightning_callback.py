"""Log a few measures after each epoch of a Lightning Trainer."""

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from gapbench.measures import evaluate


class LogMeasures(lightning.Callback):
    def __init__(self, names):
        self.names = names

    def on_train_epoch_end(self, trainer, module):
        table = evaluate(module.network, trainer.train_dataloader.dataset, measures=self.names, budget=0.1)
        module.log_dict(table["value"].to_dict())


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))

    def training_step(self, batch, _):
        return nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


if __name__ == "__main__":
    pixels, labels = load_digits(return_X_y=True)
    rows = TensorDataset(torch.tensor(pixels / 16).float(), torch.tensor(labels))
    callback = LogMeasures(["margin", "region_count"])
    trainer = lightning.Trainer(max_epochs=2, callbacks=[callback], enable_checkpointing=False, accelerator="cpu")
    trainer.fit(Classifier(), DataLoader(rows, 64, shuffle=True))
    print("Logged:", [name for name, value in trainer.callback_metrics.items() if value.isfinite()])
