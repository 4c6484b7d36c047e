"""The paper's scenarios: which stays train a model, which stop its training, and which test it."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ood_icu.protocol.environments import Environments, Part, Rows
from ood_icu.protocol.splits import Split


class Scenario(StrEnum):
    erm = "erm"
    ermid = "ermid"
    merged = "merged"
    finetune = "finetune"
    recalibrate = "recalibrate"

    @property
    def adapts_erm(self) -> bool:
        return self in (Scenario.finetune, Scenario.recalibrate)


class Sampling(StrEnum):
    imbalanced = "imbalanced"
    resampled = "resampled"


class Stays(NamedTuple):
    train: Rows
    val: Rows
    test: Rows


def scenario_stays(
    environments: Environments, split: Split, scenario: Scenario, sampling: Sampling, seed: int
) -> Stays:
    rows = environments.rows
    local = Stays(*(rows(split.test, part) for part in Part))
    match scenario:
        case Scenario.erm:
            train = _strangers(rows(split.train, Part.train), environments, split)
            val = _strangers(rows(split.val or split.train, Part.val), environments, split)
        case Scenario.merged:
            everyone = split.train + split.val + split.test
            train, val = rows(everyone, Part.train), rows(everyone, Part.val)
        case Scenario.ermid | Scenario.finetune | Scenario.recalibrate:
            return local
    if sampling is Sampling.resampled:
        train = resample(train, environments.codes[train], len(local.train), seed)
    return Stays(train, val, local.test)


def resample(rows: Rows, groups: NDArray, size: int, seed: int) -> Rows:
    """`size` of `rows`, drawn within each group in proportion; all of them if there are fewer.

    Every group keeps a stay where `size` allows.
    """
    if size >= len(rows):
        return rows
    names, counts = np.unique(groups, return_counts=True)
    fair = counts * size / len(rows)
    least = 1 if size >= len(names) else 0
    quotas = np.maximum(least, np.floor(fair)).astype(int)
    while quotas.sum() < size:
        quotas[np.argmax(fair - quotas)] += 1
    while quotas.sum() > size:
        quotas[np.argmax(np.where(quotas > least, quotas - fair, -np.inf))] -= 1
    rng = np.random.default_rng(seed)
    drawn = [rng.permutation(rows[groups == g])[:n] for g, n in zip(names, quotas, strict=True)]
    return np.sort(np.concatenate(drawn))


def thin(stays: Stays, size: int, seed: int) -> Stays:
    """`size` training stays, and validation stays in proportion. Smaller draws nest in larger."""
    rng = np.random.default_rng(seed)
    val_size = -(-len(stays.val) * size // len(stays.train))
    train, val = rng.permutation(stays.train)[:size], rng.permutation(stays.val)[:val_size]
    return Stays(np.sort(train), np.sort(val), stays.test)


def _strangers(rows: Rows, environments: Environments, split: Split) -> Rows:
    """Leave out patients who also stayed in a test environment: ERM must not have met them."""
    held_out = environments.patients[environments.rows(split.test)]
    return rows[~np.isin(environments.patients[rows], held_out)]
