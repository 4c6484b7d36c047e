"""Does the stack learn as well as the plain module? Five seeds each, on PhysioNet 2012.

    python -m benchmarks.parity ROOT

Both train on the training stays of all four units, and are tested on all their test stays.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from ood_icu.config import EnvironmentRule, Kernel, Scenario, TrainerSettings
from ood_icu.data.cohort.cohort import stored_cohort
from ood_icu.data.physionet2012 import PhysioNet2012
from ood_icu.protocol.environments import assign_environments
from ood_icu.protocol.splits import named_split
from ood_icu.store.store import Store
from ood_icu.study.jobs import scenario_job
from ood_icu.training.job_runner import JobRunner
from ood_icu.workflows.settings import Settings

SEEDS = range(5)


def main(root):
    with tempfile.TemporaryDirectory() as folder:
        cohort = stored_cohort(Store(Path(folder)), PhysioNet2012(Path(root)), "mortality").cohort
    environments = assign_environments(cohort, EnvironmentRule(), 0)
    split = named_split(environments.names, {"test": environments.names})
    settings = [Settings(scenario=Scenario.merged, seed=seed) for seed in SEEDS]
    jobs = [scenario_job(each, environments, split, "train") for each in settings]
    for kernel in Kernel.auto, Kernel.stock:
        scored = JobRunner(cohort, TrainerSettings(kernel=kernel)).fit("", jobs)
        aurocs = [each.record.auroc for each in scored]
        print(f"{kernel:6} {np.round(aurocs, 3)}  mean {np.mean(aurocs):.4f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
