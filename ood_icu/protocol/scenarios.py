"""The paper's scenarios: which stays train a model, which stop its training, and which test it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ood_icu.config import Sampling, Scenario
from ood_icu.protocol.environments import Environments, Part, Rows
from ood_icu.protocol.splits import Split


class StayRoles(NamedTuple):
    """The stays that train a model, stop and tune it, calibrate it and test it.

    `calibration` holds the validation stays of the training environments. They are `val` too,
    unless the split has validation environments. A model that needs no stopping is refitted with
    them added.
    """

    train: Rows
    val: Rows
    calibration: Rows
    test: Rows


def scenario_stays(
    environments: Environments, split: Split, scenario: Scenario, sampling: Sampling, seed: int
) -> StayRoles:
    """The stays of one of the paper's scenarios. Resampling cuts them to ERMID's numbers."""
    rows = environments.rows
    local_train, local_val, test = (rows(split.test, part) for part in Part)
    match scenario:
        case Scenario.erm:
            # Leave out patients who also stayed in a test environment: ERM must not have met them.
            test_patients = environments.patients[rows(split.test)]
            excluded = np.isin(environments.patients, test_patients)
            train = _without(rows(split.train, Part.train), excluded)
            calibration = _without(rows(split.train, Part.val), excluded)
            val = _without(rows(split.val or split.train, Part.val), excluded)
        case Scenario.merged:
            everyone = split.train + split.val + split.test
            train = rows(everyone, Part.train)
            val = calibration = rows(everyone, Part.val)
        case Scenario.ermid | Scenario.finetune | Scenario.recalibrate:
            return StayRoles(local_train, local_val, local_val, test)
        case Scenario.final:
            is_val = environments.parts == Part.val
            val = np.flatnonzero(is_val)
            return StayRoles(np.flatnonzero(~is_val), val, val, test=val[:0])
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
    proportional = counts * size / len(rows)
    minimum = 1 if size >= len(names) else 0
    quotas = np.maximum(minimum, np.floor(proportional)).astype(int)
    while quotas.sum() < size:
        quotas[np.argmax(proportional - quotas)] += 1
    while quotas.sum() > size:
        quotas[np.argmax(np.where(quotas > minimum, quotas - proportional, -np.inf))] -= 1
    rng = np.random.default_rng(seed)
    drawn = [rng.permutation(rows[groups == g])[:n] for g, n in zip(names, quotas, strict=True)]
    return np.sort(np.concatenate(drawn))


def thin(stays: StayRoles, size: int, seed: int) -> StayRoles:
    """`size` training stays, and validation stays in proportion. Smaller draws nest in larger."""
    rng = np.random.default_rng(seed)
    val_size = math.ceil(len(stays.val) * size / len(stays.train))
    train = np.sort(rng.permutation(stays.train)[:size])
    val = np.sort(rng.permutation(stays.val)[:val_size])
    return StayRoles(train, val, val, stays.test)


def _without(rows: Rows, unwanted: NDArray[np.bool_]) -> Rows:
    return rows[~unwanted[rows]]
