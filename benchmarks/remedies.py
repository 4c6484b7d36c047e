"""What the remedies, the algorithms and the baselines achieve.

python -m benchmarks.remedies PHYSIONET_2012_FOLDER [PART ...]
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.commands import run
from ood_icu.audit.site_statistics import describe
from ood_icu.config import Intervals, Sampling, Scenario, SplitChoice
from ood_icu.data.cohort.cohort import stored_cohort
from ood_icu.data.physionet2012 import UNITS, PhysioNet2012
from ood_icu.data.synthetic import Synthetic
from ood_icu.protocol.environments import assign_environments
from ood_icu.protocol.splits import source_split
from ood_icu.results.result import Result
from ood_icu.store.store import Store
from ood_icu.training.job_runner import JobRunner
from ood_icu.workflows.grid import Grid
from ood_icu.workflows.settings import Settings
from ood_icu.workflows.study import ComparedSplit, compare
from ood_icu.workflows.train import train

SPLIT_SEEDS = range(5)
SHOWN = ["scenario", "algorithm", "auroc", "delta", "delta_low", "delta_high"]
ERM_ONLY = ("study.scenarios=[erm]", "study.samplings=[imbalanced]", "logger=none")


def recalibration(root, scratch):
    """Cardiac surgery held out, pooled over five divisions of its stays."""
    rows = {}
    for scenario in Scenario.erm, Scenario.recalibrate:
        parts = []
        for seed in SPLIT_SEEDS:
            settings = Settings(
                PhysioNet2012(root),
                holdout="cardiac_surgery",
                split=SplitChoice(seed=seed),
                scenario=scenario,
                store=scratch / "store",
            )
            folder = train(settings, scratch / f"{scenario}-{seed}")
            parts.append(pd.read_parquet(folder.path / "predictions.parquet"))
        stays = pd.concat(parts)
        rows[scenario] = describe(stays["label"], stays["score"], stays["patient_id"], Intervals())
    return pd.DataFrame(rows).T[["oe_ratio", "oe_low", "oe_high", "brier"]]


def finetuning(root, scratch):
    """The simulated site with a changed relation, and the same site with nothing changed."""
    rows = {}
    for shift in 1.0, 0.0:
        settings = Settings(Synthetic(sites=8, shift=shift))
        cohort = stored_cohort(Store(scratch / "store"), settings.data, settings.task).cohort
        environments = assign_environments(cohort, settings.environment, 0)
        split = source_split(environments.names, cohort.default_split)
        grid = Grid([Scenario.erm, Scenario.finetune], [Sampling.imbalanced], [settings.model])
        compared, runner = (
            ComparedSplit("planted", environments, split, grid),
            JobRunner(cohort, settings.trainer),
        )
        summary = compare(Result({}), runner, [compared], settings).table("comparisons")
        rows[shift] = summary.set_index("scenario").loc["finetune", ["train_stays", *SHOWN[2:]]]
    return pd.DataFrame(rows).T.rename_axis("shift")


def baselines(root, scratch):
    """AUROC on the test stays of all four units, for each division of the stays."""
    common = "data=physionet2012", f"data.root={root}", "scenario=merged", "logger=none"
    test = f"split.test=[{','.join(UNITS.values())}]"

    def auroc(model, seed):
        choices = *common, test, f"model={model}", f"split.seed={seed}"
        done = run("train", scratch / f"{model}-{seed}", scratch / "store", *choices)
        return done.result.table("models")["auroc"].item()

    table = pd.DataFrame(
        {m: [auroc(m, s) for s in SPLIT_SEEDS] for m in ("logistic", "lightgbm")}
    ).T
    return table.assign(mean=table.mean(axis=1))


def shortcut(root, scratch):
    """A marker that differs in strength in training, is absent in validation, and reverses."""
    data = "data._target_=benchmarks.shortcut.Shortcut", "data.stays=10000", "data.seed=1"
    choices = "split.test=[reversed]", "split.val=[absent]", "study.algorithms=[erm,irm,vrex]"
    done = run("study", scratch / "shortcut", scratch / "store", *data, *choices, *ERM_ONLY)
    return done.result.table("comparisons")[SHOWN]


if __name__ == "__main__":
    parts = {p.__name__: p for p in (recalibration, finetuning, baselines, shortcut)}
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[2:] or parts:
            table = parts[name](Path(sys.argv[1]), Path(folder))
            print(
                f"{parts[name].__doc__}\n{table.infer_objects().round(4).to_string()}\n", flush=True
            )
