"""The paper's Appendix D.3: test sets cut by age and gender instead of by hospital."""

from collections.abc import Iterator

from ood_icu.data.cohort import Cohort
from ood_icu.protocol.environments import EnvironmentRule, Environments, assign_environments
from ood_icu.protocol.splits import Split, named_split

#: Each test set: how stays are grouped, the prefix of the bands, and which of those it takes.
TEST_SETS = {
    "oldest_deciles": ("age", "age_", slice(-2, None)),
    "youngest_decile": ("age", "age_", slice(1)),
    "young_women": ("age_gender", "female_", slice(1)),
    "old_women": ("age_gender", "female_", slice(-1, None)),
}


def feature_splits(cohort: Cohort, split_seed: int) -> Iterator[tuple[str, Environments, Split]]:
    for name, (by, prefix, which) in TEST_SETS.items():
        environments = assign_environments(cohort, EnvironmentRule(by, min_stays=1), split_seed)
        bands = [band for band in environments.names if band.startswith(prefix)]
        yield name, environments, named_split(environments.names, {"test": bands[which]})
