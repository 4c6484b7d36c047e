"""The paper's scenarios: which stays train a model, which stop its training, and which test it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ood_icu.config import Sampling, Scenario
from ood_icu.protocol.environments import Environments, Part, Rows
from ood_icu.protocol.splits import Split


class StayRoles(NamedTuple):
    """The stays that train a model, stop and tune it, calibrate it and test it.

    `calibration` holds the validation stays of the environments that it trains on. They are `val`
    too, unless the split has validation environments. A model that needs no stopping also trains
    on them in the end.
    """

    train: Rows
    val: Rows
    calibration: Rows
    test: Rows


def scenario_stays(
    environments: Environments, split: Split, scenario: Scenario, sampling: Sampling, seed: int
) -> StayRoles:
    rows = environments.rows
    local_train, local_val, test = (rows(split.test, part) for part in Part)
    match scenario:
        case Scenario.erm:
            # Leave out patients who also stayed in a test environment: ERM must not have met them.
            met = np.isin(environments.patients, environments.patients[rows(split.test)])
            train = _without(rows(split.train, Part.train), met)
            calibration = _without(rows(split.train, Part.val), met)
            val = _without(rows(split.val, Part.val), met) if split.val else calibration
        case Scenario.merged:
            everyone = split.train + split.val + split.test
            train = rows(everyone, Part.train)
            val = calibration = rows(everyone, Part.val)
        case Scenario.ermid | Scenario.finetune | Scenario.recalibrate:
            return StayRoles(local_train, local_val, local_val, test)
        case Scenario.final:
            stops = environments.parts == Part.val
            val = np.flatnonzero(stops)
            return StayRoles(np.flatnonzero(~stops), val, val, test=val[:0])
    if sampling is Sampling.resampled:
        codes = environments.codes
        train = resample(train, codes[train], len(local_train), seed)
        calibration = resample(calibration, codes[calibration], len(local_val), seed)
    return StayRoles(train, val, calibration, test)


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


def thin(stays: StayRoles, size: int, seed: int) -> StayRoles:
    """`size` training stays, and validation stays in proportion. Smaller draws nest in larger."""
    rng = np.random.default_rng(seed)
    val_size = -(-len(stays.val) * size // len(stays.train))
    train, val = rng.permutation(stays.train)[:size], rng.permutation(stays.val)[:val_size]
    return StayRoles(np.sort(train), np.sort(val), np.sort(val), stays.test)


def _without(rows: Rows, unwanted: NDArray[np.bool_]) -> Rows:
    return rows[~unwanted[rows]]
