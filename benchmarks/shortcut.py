"""A simulated cohort with a shortcut: `data._target_=benchmarks.shortcut.Shortcut`."""

from dataclasses import replace

import numpy as np

from ood_icu.data.cohort.features import Feature
from ood_icu.data.synthetic import Synthetic

#: How far the marker moves with the outcome, in standard deviations, in each environment.
STRENGTHS = {"strong": 3.0, "fair": 2.0, "weak": 1.0, "absent": 0.0, "reversed": -2.0}


class Shortcut(Synthetic):
    """Five sites that are alike but for a marker, which the outcome causes."""

    def read(self, task, hashes):
        cohort = Synthetic(4, self.stays, self.seed, shift=0).read(task, hashes)
        rng = np.random.default_rng([self.seed, 1])
        stays = cohort.stays.assign(site=rng.choice(list(STRENGTHS), len(cohort)))
        stays["marker"] = stays["site"].map(STRENGTHS) * stays["label"] + rng.normal(
            size=len(stays)
        )
        return replace(
            cohort,
            stays=stays,
            static=(*cohort.static, Feature("marker")),
            attributes=(),
            truth={},
            default_split={"test": ["reversed"], "val": ["absent"]},
        )
