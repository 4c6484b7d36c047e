"""Remedies and causes where the truth is known. Exits with 1 if a target is missed.

    python -m benchmarks.simulated_remedies [coverage] [planted] [null] [real]

`coverage` adapts logistic models, and takes their true gains from a large population. The other
parts run real studies; `real` needs PhysioNet 2019 in the folder that OOD_ICU_TEST_DATA names.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from benchmarks.commands import run
from benchmarks.findings import Finding, show
from ood_icu.data.synthetic import Synthetic
from ood_icu.stats.paired import gains
from ood_icu.stats.regression import recalibration
from ood_icu.study.remedies import PARTS, divide
from ood_icu.training.model import auroc_or_none

STUDIES, POPULATION, INPUTS = 500, 20_000, 8
#: The source's relation, which allows an AUROC of about 0.84, and its level.
USUAL, LEVEL = np.append(np.full(INPUTS, 0.6), 0), -2.8
#: How far a site's relation is turned, in degrees, and its level moved.
WORLDS = {"no change": (0, 0), "odds x0.4": (0, -0.9), "slight turn": (25, 0), "turn": (52, 0)}
ONLY_ERM = "study.scenarios=[erm]", "study.samplings=[imbalanced]", "study.seeds=[0]", "logger=none"
PLANTED_CAUSE = {
    "changed_relation": "relation",
    "absent_interface": "charting",
    "narrow_case_mix": "case_mix",
}


def draw(rng, count, turn, shift):
    """Inputs with a last column of ones, and the true risks."""
    other = USUAL * np.resize([1, -1], INPUTS + 1)
    weights = np.cos(np.radians(turn)) * USUAL + np.sin(np.radians(turn)) * other
    inputs = np.column_stack([rng.normal(size=(count, INPUTS)), np.ones(count)])
    return inputs, expit(inputs @ weights + LEVEL + shift)


def fine_tuned(inputs, label, start, penalty=5):
    """Logistic regression, drawn towards the weights that it starts from."""
    weights = start.copy()
    for _ in range(8):
        risk = expit(inputs @ weights)
        curvature = inputs.T * (risk * (1 - risk)) @ inputs + penalty * np.eye(len(start))
        weights += np.linalg.solve(curvature, (label - risk) @ inputs - penalty * (weights - start))
    return weights


def recalibrated(inputs, label, start):
    intercept, slope = recalibration(label, expit(inputs @ start))
    return np.append(slope * start[:-1], intercept + slope * start[-1])


def adapted_sites(adapt, stays, turn, shift, studies=STUDIES):
    """For each simulated site: its estimated and true gains, and the AUROC seen before."""
    rng = np.random.default_rng(0)
    everyone, risks = draw(rng, POPULATION, turn, shift)
    outcomes, rows = rng.random(POPULATION) < risks, []

    def truth(weights):
        scores = expit(everyone @ weights)
        return np.array([auroc_or_none(logit(scores), outcomes), np.mean((scores - risks) ** 2)])

    for study in range(studies):
        start = np.append(USUAL[:-1] + rng.normal(0, 0.08, INPUTS), LEVEL)
        inputs, risk = draw(rng, stays, turn, shift)
        label = rng.random(stays) < risk
        part, before = divide(np.arange(stays), study), expit(inputs @ start)
        models = [adapt(inputs[part != k], label[part != k], start) for k in range(PARTS)]
        after = expit(np.vecdot(inputs, np.array(models)[part]))
        true = np.mean([truth(model) for model in models], axis=0) - truth(start)
        found = gains(label, part, np.arange(stays), before, after)
        rows.append(
            found.auroc.columns("auroc")
            | found.brier.columns("brier")
            | {"true_auroc": true[0], "true_brier": true[1], "seen": auroc_or_none(before, label)}
        )
    return pd.DataFrame(rows).dropna()


def covered(sites, figure):
    return sites[f"true_{figure}"].between(sites[f"{figure}_low"], sites[f"{figure}_high"]).mean()


def coverage(scratch):
    for stays in 300, 1000:
        for world, change in WORLDS.items():
            where = f"{world}, {stays:,} stays"
            sites = adapted_sites(recalibrated, stays, *change)
            yield Finding(f"{where}: recalibration's Brier covered", covered(sites, "brier"), 0.92)
            sites = adapted_sites(fine_tuned, stays, *change)
            yield Finding(f"{where}: retraining's AUROC covered", covered(sites, "auroc"), 0.92)
            yield Finding(f"{where}: retraining's Brier covered", covered(sites, "brier"), 0.92)
            worst = sites.nsmallest(len(sites) // 5, "seen")
            excess = (worst["auroc"] - worst["true_auroc"]).mean()
            yield Finding(f"{where}: gain overstated at the fifth that looked worst", excess)


def planted(scratch):
    helped, causes = [], []
    for seed in range(5):
        result = run(
            "study", scratch / f"planted{seed}", scratch / "store", f"data.seed={seed}", *ONLY_ERM
        ).result
        truth = result.table("truth").set_index("site")["planted"]
        remedies = result.table("remedies").assign(
            planted=lambda t, truth=truth: t["environment"].map(truth)
        )
        helped += list(
            remedies.query("remedy == 'retrain' and planted == 'changed_relation'")["helps"]
        )
        if seed == 0:
            helps = remedies.set_index(["environment", "remedy"])["helps"]
            yield Finding(
                "the default study: retraining helps at H05", helps.get(("H05", "retrain"), 0), 1
            )
            yield Finding(
                "the default study: recalibration helps at H24", helps["H24", "recalibrate"], 1
            )
        if (found := result.table("causes")) is not None:
            causes.append(found.assign(planted=found["environment"].map(truth)))
    title = f"of {len(helped)} flagged sites with a changed relation, retraining helps at"
    yield Finding(title, np.mean(helped), 0.6)
    sites = pd.concat(causes).query("planted in @PLANTED_CAUSE")
    right = sites["largest"] == sites["planted"].map(PLANTED_CAUSE)
    yield Finding(
        f"of {len(right)} planted sites flagged for AUROC, the largest cause is right",
        right.mean(),
        0.8,
    )
    for kind, own in right.groupby(sites["planted"].to_numpy()):
        yield Finding(f"  of the {len(own)} with {kind}", own.mean())


def null(scratch, studies=20):
    alarms = 0
    for seed in range(studies):
        site = Synthetic(seed=seed, shift=0).read("mortality", {}).default_split["test"][0]
        choices = "data.shift=0", f"data.seed={seed}", f"holdout={site}", *ONLY_ERM
        result = run("study", scratch / f"null{seed}", scratch / "store", *choices).result
        alarms += result.table("remedies")["helps"].any()
    yield Finding(
        f"data.shift=0: of {studies} studies, those where any remedy helps", alarms, most=2
    )


def real(scratch):
    root = Path(os.environ["OOD_ICU_TEST_DATA"], "physionet2019").resolve()
    choices = "data=physionet2019", f"data.root='{root}'", "model=lightgbm", *ONLY_ERM
    result = run("study", scratch / "real", scratch / "store", *choices).result
    for name in "remedies", "causes", "cause_features":
        print(result.table(name).round(4).to_string(), end="\n\n")
    helps = result.table("remedies").query("remedy == 'retrain'")["helps"]
    yield Finding("PhysioNet 2019: systems where retraining helps", helps.sum(), 2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        parts = {p.__name__: partial(p, Path(folder)) for p in (coverage, planted, null, real)}
        sys.exit(show(parts, sys.argv[1:]))
