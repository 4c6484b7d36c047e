"""How often a sweep's intervals hold 0, where two settings are truly as good as each other."""

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.findings import Finding
from ood_icu.privacy.policy import NO_CONTROL
from ood_icu.study.sweep_results import sweep_results

WORLDS, LEAST = 400, 0.92
#: The seeds, and how much a model's quality varies with its seed.
DESIGNS = (2, 0.0), (2, 0.15), (2, 0.4), (3, 0.15), (3, 0.4), (5, 0.4)


def held_out_scores(random, seeds, seed_sd):
    """Six hospitals of unlike sizes. Each model sees the true risk through noise of its own.

    Part of that noise is its setting's, whatever the seed. How much noise there is goes by the
    seed, both over all hospitals and at each one.
    """
    sizes = np.clip(random.lognormal(6, 0.7, 6), 80, 3000).astype(int)
    site = np.arange(len(sizes)).repeat(sizes)
    risk = random.normal(-2, 1.4, len(site))
    stays = pd.DataFrame({"environment": site, "stay_id": np.arange(len(site))})
    stays = stays.assign(patient_id=stays["stay_id"], label=random.random(len(site)) < expit(risk))
    runs = []
    for setting in 0, 1:
        lasting = random.normal(0, 0.5, len(site))
        for seed in range(seeds):
            quality = seed_sd * (random.normal() + random.normal(size=len(sizes))[site])
            noise = lasting + 0.6 * np.exp(quality) * random.normal(size=len(site))
            runs.append(stays.assign(setting=setting, seed=seed, score=expit(risk + noise)))
    return pd.concat(runs, ignore_index=True)


def findings():
    for seeds, seed_sd in DESIGNS:
        random = np.random.default_rng(seeds)
        worlds = (held_out_scores(random, seeds, seed_sd) for _ in range(WORLDS))
        rows = pd.concat(sweep_results(world, NO_CONTROL) for world in worlds)
        rows = rows.dropna(subset="difference_low")
        holds = (rows["difference_low"] <= 0) & (rows["difference_high"] >= 0)
        kinds = rows["environment"].where(rows["overall"], "each hospital")
        for kind, share in holds.groupby(kinds.to_numpy()).mean().items():
            what = f"{seeds} seeds that vary by {seed_sd}: the interval holds 0, for {kind}"
            yield Finding(what, share, least=LEAST)
