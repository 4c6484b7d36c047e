"""The paper's GRU trained the ordinary way: `nn.GRU`, `torch.optim.Adam` and a Lightning Trainer.

    python -m benchmarks.stock small|large [steps] [threads] [cpu|gpu]

prints its training stays per second, on tensors that are already in memory and with no validation.
"""

import logging
import sys
import time
import warnings

import torch
from pytorch_lightning import LightningModule, Trainer
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import BinaryAUROC

from ood_icu.models.inputs import Inputs, Shape
from ood_icu.models.spec import LARGE, SMALL

MODELS = {"small": SMALL, "large": LARGE}
PAPER_SHAPE = Shape(48, 10, (14, 5, 7, 6), 3, (376, 3))
UNTIMED_STEPS = 20


class Stock(LightningModule):
    def __init__(self, spec, shape):
        super().__init__()
        self.rate, self.network, self.auroc = spec.learning_rate, spec.build(shape), BinaryAUROC()

    def forward(self, batch):
        return self.network(Inputs(*batch[:-1]))

    def training_step(self, batch, index):
        if index == UNTIMED_STEPS:
            self.started = self.now()
        return torch.nn.functional.cross_entropy(self(batch), batch[-1])

    def on_train_epoch_end(self):
        self.ended = self.now()

    def validation_step(self, batch):
        self.auroc.update(self(batch).softmax(-1)[:, 1], batch[-1])
        self.log("val_auroc", self.auroc)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.rate)

    def now(self):
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()


def quiet_trainer(accelerator="cpu", **options):
    warnings.simplefilter("ignore")
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    silence = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return Trainer(accelerator=accelerator, devices=1, **silence, **options)


def main(model="small", steps="300", threads="0", accelerator="cpu"):
    torch.set_num_threads(int(threads) or torch.get_num_threads())
    spec, shape = MODELS[model], PAPER_SHAPE
    stays = (int(steps) + UNTIMED_STEPS) * spec.batch_size

    def codes(levels, *size):
        return torch.stack([torch.randint(count, size) for count in levels], -1)

    data = TensorDataset(
        torch.randn(stays, shape.hours, shape.hourly_numbers),
        codes(shape.hourly_levels, stays, shape.hours),
        torch.randn(stays, shape.static_numbers),
        codes(shape.static_levels, stays),
        torch.bernoulli(torch.full([stays], 0.11)).long(),
    )
    module = Stock(spec, shape)
    trainer = quiet_trainer(accelerator, max_epochs=1, enable_checkpointing=False)
    trainer.fit(module, DataLoader(data, spec.batch_size, shuffle=True))
    print(int(steps) * spec.batch_size / (module.ended - module.started))


if __name__ == "__main__":
    main(*sys.argv[1:])
