"""A small network on handwritten digits, with Lightning and Hydra."""

import hydra
import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self, hidden, lr):
        super().__init__()
        self.save_hyperparameters()
        self.layers = nn.Sequential(nn.Linear(64, hidden), nn.ReLU(), nn.Linear(hidden, 10))

    def training_step(self, batch, _):
        return nn.functional.cross_entropy(self.layers(batch[0]), batch[1])

    def test_step(self, batch, _):
        self.log("loss", nn.functional.cross_entropy(self.layers(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.lr)


@hydra.main(config_path=".", config_name="lightning_hydra", version_base=None)
def main(config):
    lightning.seed_everything(config.seed)
    images, labels = load_digits(return_X_y=True)
    images, labels = torch.tensor(images / 16, dtype=torch.float32), torch.tensor(labels)
    train = DataLoader(TensorDataset(images[:1400], labels[:1400]), config.batch_size, shuffle=True)
    test = DataLoader(TensorDataset(images[1400:], labels[1400:]), config.batch_size)
    model = Classifier(config.hidden, config.lr)
    trainer = lightning.Trainer(max_epochs=config.epochs, logger=False, enable_checkpointing=False)
    trainer.fit(model, train)
    print(f"test loss: {trainer.test(model, test, verbose=False)[0]['loss']}")


if __name__ == "__main__":
    main()
