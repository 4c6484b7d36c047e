import numpy as np
import pytest

from benchmarks import remedies

pytestmark = pytest.mark.slow


def test_recalibration_mends_cardiac_surgery(real_data, tmp_path):
    figures = remedies.recalibration(real_data / "physionet2012", tmp_path)
    erm, recalibrated = figures.loc["erm"], figures.loc["recalibrate"]
    assert erm["oe_ratio"] < 0.5
    assert recalibrated["oe_low"] < 1 < recalibrated["oe_high"]
    assert recalibrated["brier"] < erm["brier"]


def test_finetuning_helps_only_where_the_relation_has_changed(tmp_path):
    lowest_gain = remedies.finetuning(None, tmp_path)["delta_low"]
    assert lowest_gain[1.0] > 0 >= lowest_gain[0.0]


@pytest.mark.parametrize("model", ["logistic", "lightgbm"])
def test_baselines_on_physionet_2012(command, real_data, model):
    data = "data=physionet2012", f"data.root={real_data / 'physionet2012'}"
    everyone = "scenario=merged", "split.test=[coronary,cardiac_surgery,medical,surgical]"
    runs = [
        command("train", *data, *everyone, f"model={model}", f"split.seed={s}") for s in range(5)
    ]
    assert np.mean([run.json("metrics")["auroc"] for run in runs]) >= 0.81


@pytest.mark.simulation
def test_irm_and_vrex_resist_a_shortcut(tmp_path):
    auroc = remedies.shortcut(None, tmp_path).set_index("algorithm")["auroc"]
    assert auroc[["irm", "vrex"]].min() > auroc[["erm", "erm_matched"]].max()
