"""Does the compiled kernel learn as well as stock PyTorch? Five seeds each, on PhysioNet 2012.

    python -m benchmarks.parity ROOT

Both train on the training stays of all four units, and are tested on all their test stays.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from sklearn.metrics import roc_auc_score
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.stock import Stock, quiet_trainer
from ood_icu.data.physionet2012 import PhysioNet2012
from ood_icu.models.spec import SMALL
from ood_icu.protocol.scenarios import Scenario
from ood_icu.protocol.splits import named_split
from ood_icu.training.encoder import Encoder
from ood_icu.workflows.lab import Lab
from ood_icu.workflows.settings import Settings
from ood_icu.workflows.trial import Trial

SEEDS = range(5)


def dataset(filled, encoder, rows):
    hourly, hourly_codes, static, static_codes = (array[rows] for array in filled.arrays)
    mean, scale, lookup = np.array(encoder.mean), np.array(encoder.scale), encoder.lookup(filled)
    count = hourly.shape[-1]
    return TensorDataset(
        torch.tensor((hourly - mean[:count]) / scale[:count]).float().nan_to_num(),
        torch.tensor(lookup[hourly_codes]).long(),
        torch.tensor((static - mean[count:]) / scale[count:]).float().nan_to_num(),
        torch.tensor(lookup[static_codes]).long(),
        torch.tensor(filled.labels[rows]).long(),
    )


def stock_auroc(filled, stays, seed, folder):
    encoder = Encoder.fit(filled, stays.train)
    train, val, test = (dataset(filled, encoder, rows) for rows in stays)
    torch.manual_seed(seed)
    module = Stock(SMALL, encoder.shape)
    best = ModelCheckpoint(folder / str(seed), monitor="val_auroc", mode="max")
    callbacks = [best, EarlyStopping("val_auroc", patience=7, mode="max")]
    trainer = quiet_trainer(max_epochs=100, callbacks=callbacks, num_sanity_val_steps=0)
    trainer.fit(module, DataLoader(train, SMALL.batch_size, shuffle=True), DataLoader(val, 512))
    module.load_state_dict(torch.load(best.best_model_path)["state_dict"])
    with torch.no_grad():
        return roc_auc_score(test.tensors[-1], module(test.tensors).softmax(-1)[:, 1])


def main(root):
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Settings(data=PhysioNet2012(Path(root)), store=Path(folder)))
        split = named_split(lab.environments.names, {"test": lab.environments.names})
        trials = [Trial("train", lab.environments, split, SMALL, s, Scenario.merged) for s in SEEDS]
        ours = [result.record.auroc for result in lab.runner.run("", trials)]
        print(f"ood_icu  {np.round(ours, 3)}  mean {np.mean(ours):.4f}", flush=True)
        stock = [stock_auroc(lab.runner.filled, t.stays(), t.seed, Path(folder)) for t in trials]
        print(f"stock    {np.round(stock, 3)}  mean {np.mean(stock):.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
