"""A network trained the ordinary way: stock layers, `torch.optim.Adam` and a Lightning Trainer."""

import logging
import warnings

import torch
from pytorch_lightning import LightningModule, Trainer
from torch.utils.data import DataLoader, TensorDataset

from ood_icu.models.inputs import Inputs, Shape

PAPER_SHAPE = Shape(48, 10, (14, 5, 7, 6), 3, (376, 3))
STEPS_AN_EPOCH = 1000


class Stock(LightningModule):
    def __init__(self, spec, done):
        super().__init__()
        self.rate, self.network, self.done = spec.learning_rate, spec.build(PAPER_SHAPE), done

    def training_step(self, batch):
        *inputs, labels = batch
        self.done.value += len(labels)
        return torch.nn.functional.cross_entropy(self.network(Inputs(*inputs)), labels)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.rate)


def train_for_ever(done, spec, threads=None, accelerator="cpu"):
    """Counts its stays in `done`. They are already in memory, and it never validates."""
    warnings.simplefilter("ignore")
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    torch.set_num_threads(threads or torch.get_num_threads())
    shape, stays = PAPER_SHAPE, STEPS_AN_EPOCH * spec.batch_size

    def codes(levels, *size):
        return torch.stack([torch.randint(count, size) for count in levels], -1)

    data = TensorDataset(
        torch.randn(stays, shape.hours, shape.hourly_numbers),
        codes(shape.hourly_levels, stays, shape.hours),
        torch.randn(stays, shape.static_numbers),
        codes(shape.static_levels, stays),
        torch.bernoulli(torch.full([stays], 0.11)).long(),
    )
    trainer = Trainer(
        accelerator=accelerator,
        devices=1,
        max_epochs=-1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Stock(spec, done), DataLoader(data, spec.batch_size, shuffle=True))
