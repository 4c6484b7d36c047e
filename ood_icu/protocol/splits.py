"""Which environments, and which of their stays, train a model, validate it and test it."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml
from numpy.typing import NDArray

from ood_icu.config import EnvironmentRule, Sampling, Scenario, SplitOptions
from ood_icu.data.cohort.cohort import Cohort
from ood_icu.errors import UserError, listing
from ood_icu.privacy.policy import NO_CONTROL, DisclosureControl
from ood_icu.protocol.environments import Environments, Part, Rows, assign_environments
from ood_icu.store import files

TEST_SHARE, VAL_SHARE = 0.10, 0.05
ROLES = ("train", "val", "test")
#: The test sets of the paper's Appendix D.3. Each is how stays are grouped, the prefix of the age
#: bands to choose from, and which of those bands test.
TEST_SETS = {
    "oldest_deciles": ("age", "age_", slice(-2, None)),
    "youngest_decile": ("age", "age_", slice(1)),
    "young_women": ("age_gender", "female_", slice(1)),
    "old_women": ("age_gender", "female_", slice(-1, None)),
}


@dataclass(frozen=True)
class Split:
    """Disjoint environments. `absent` were listed by the source but are not in the cohort."""

    train: tuple[str, ...]
    val: tuple[str, ...]
    test: tuple[str, ...]
    absent: tuple[str, ...] = ()

    def as_lists(self) -> dict[str, list[str]]:
        return {role: list(getattr(self, role)) for role in ROLES}


def named_lists(options: SplitOptions) -> Mapping[str, Sequence[str]] | None:
    """The environments that the user named for each role, or None if there are none."""
    split = options.split
    if options.holdout is not None:
        return {"test": [options.holdout]}
    if split.file is not None:
        return _read_split_file(split.file)
    return {"test": split.test, "val": split.val} if split.test or split.val else None


def named_split(names: Sequence[str], lists: Mapping[str, Sequence[str]]) -> Split:
    """The split that `lists` spell out. With no `train` list, all other environments train."""
    listed = Counter(name for role in ROLES for name in dict.fromkeys(lists.get(role, ())))
    if unknown := [name for name in listed if name not in names]:
        raise UserError(
            f"Unknown environment: {listing(unknown)}. Choose from: {listing(names, 250)}. "
            "(Those under environment.min_stays are left out.)"
        )
    if twice := [name for name, count in listed.items() if count > 1]:
        raise UserError(f"The splits overlap in {listing(twice)}. List each environment once.")
    if not lists.get("test"):
        raise UserError("The split has no test environment. Name one with split.test=[NAME].")
    roles = {"train": [name for name in names if name not in listed], "val": [], **lists}
    train, val, test = (tuple(name for name in names if name in roles[role]) for role in ROLES)
    return Split(train, val, test)


def fold_split(names: Sequence[str], held_out: str) -> Split:
    """One environment tests, and all the others train."""
    return Split(tuple(name for name in names if name != held_out), (), (held_out,))


def source_split(names: Sequence[str], lists: Mapping[str, Sequence[str]]) -> Split:
    """A source's published split, skipping the environments that this cohort lacks."""
    present = {role: [name for name in listed if name in names] for role, listed in lists.items()}
    if not present.get("test"):
        raise UserError(
            "These environments have no default split. To test on each in turn, run the same "
            "command with -m +sweep=loho. Or name one with holdout=NAME, split.test=[NAME] or "
            f"split.file=FILE. The environments are: {listing(names, 250)}."
        )
    split = named_split(names, present)
    absent = tuple(name for listed in lists.values() for name in listed if name not in names)
    return Split(split.train, split.val, split.test, absent)


def candidate_split(sizes: Mapping[str, int], candidates: Collection[str]) -> Split:
    """The largest candidates test and the rest validate, cut nearest to 10% and 5% of stays."""
    largest_first = sorted(candidates, key=lambda name: (-sizes[name], name))
    test_share = np.cumsum([sizes[name] for name in largest_first]) / sum(sizes.values())
    val_share = test_share[-1] - test_share
    cut = 1 + np.argmin((test_share - TEST_SHARE) ** 2 + (val_share - VAL_SHARE) ** 2)
    return named_split(list(sizes), {"test": largest_first[:cut], "val": largest_first[cut:]})


def _read_split_file(path: Path) -> dict[str, list[str]]:
    try:
        # BaseLoader reads every name as text: 007 and 1.10 are sites, not numbers.
        lists = yaml.load(path.read_bytes(), yaml.BaseLoader)
    except (OSError, yaml.YAMLError) as error:
        raise UserError(f"Cannot read split.file {path}: {error}") from None
    if not isinstance(lists, dict) or not all(
        role in ROLES and isinstance(names, list) and all(isinstance(n, str) for n in names)
        for role, names in lists.items()
    ):
        raise UserError(f"{path} must hold lists of environments named test, val and train.")
    return lists


def feature_splits(
    cohort: Cohort, split_seed: int, policy: DisclosureControl = NO_CONTROL
) -> Iterator[tuple[str, Environments, Split]]:
    """The name, environments and split of each of the `TEST_SETS`."""
    for name, (by, prefix, which) in TEST_SETS.items():
        rule = EnvironmentRule(by, min_stays=1)
        environments = assign_environments(cohort, rule, split_seed, policy)
        bands = [band for band in environments.names if band.startswith(prefix)]
        yield name, environments, named_split(environments.names, {"test": bands[which]})


def write_split(split: Split, simulated: bool, folder: Path) -> None:
    text = yaml.safe_dump(split.as_lists(), sort_keys=False, allow_unicode=True)
    header = "# The data is simulated.\n" if simulated else ""
    files.write_text(folder / "split.yaml", header + text)


def split_facts(environments: Environments, split: Split) -> dict[str, list[str]]:
    """The roles, with the listed environments that are `absent` and the present ones `unlisted`."""
    listed = {*split.train, *split.val, *split.test}
    unlisted = [name for name in environments.names if name not in listed]
    return split.as_lists() | {"absent": list(split.absent), "unlisted": unlisted}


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
