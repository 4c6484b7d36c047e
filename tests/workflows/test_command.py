"""Runs that share an output folder, or that must not."""

from pathlib import Path

import pandas as pd
import pytest

from ood_icu.config.model import ModelSpec
from ood_icu.data.synthetic import Synthetic
from ood_icu.results.result import Result
from ood_icu.training.observer import Observer
from ood_icu.workflows.settings import Settings
from ood_icu.workflows.train import train

LOGISTIC = ModelSpec("logistic", "ood_icu.models.logistic.Logistic", {"penalties": [1]})


class CtrlC(Observer):
    """Presses it when the first model ends, after doing something else."""

    def __init__(self, meanwhile=lambda: None):
        self.meanwhile, self.finished = meanwhile, None

    def model(self, record):
        self.meanwhile()
        raise KeyboardInterrupt

    def end(self, result):
        self.finished = result.facts["finished"]


def test_ctrl_c_harms_neither_a_run_beside_it_nor_a_finished_folder(tmp_path):
    out = tmp_path / "out"
    mine, theirs = (Settings(Synthetic(4, 400), model=LOGISTIC, store=tmp_path / s) for s in "ab")
    for observer in CtrlC(lambda: train(theirs, out)), CtrlC():
        with pytest.raises(KeyboardInterrupt):
            train(mine, out, [observer])
        assert (Result.open(out).facts["finished"], observer.finished) == (True, False)


@pytest.mark.slow
def test_a_change_to_either_of_two_files_of_one_name_is_noticed(command, tmp_path):
    cohort = command("prepare", "data.sites=4", "data.stays=400").out
    for name in "stays", "hours":
        Path(name).mkdir()
        pd.read_parquet(cohort / f"{name}.parquet").to_csv(f"{name}/export.csv", index=False)
    data = "data=table", f"data.root={tmp_path}", "data.stays=stays/export.csv"
    data += "data.measurements=hours/export.csv", "model=logistic", "holdout=H1"
    first = command("train", *data, out="same")
    assert set(first.json("run")["inputs"]) == {"stays/export.csv", "hours/export.csv"}
    stays = pd.read_csv("stays/export.csv", dtype=str)
    stays.loc[0, "label"] = str(1 - int(stays.loc[0, "label"]))
    stays.to_csv("stays/export.csv", index=False)
    assert (
        "different inputs.stays/export.csv" in command("train", *data, out="same", status=1).stderr
    )
