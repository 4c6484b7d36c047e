"""Where a cohort comes from, and how it is divided."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from ood_icu.config.keys import Keys, fill, key
from ood_icu.config.reading import HorizonOptions, TableOptions
from ood_icu.errors import UserError, import_target


def source(value: Any) -> Any:
    """A source, from the config that names its dataclass."""
    if hasattr(value, "files"):
        return value
    if not isinstance(value, Mapping):
        raise UserError(
            f"data is {value!r}. Give a source, such as Synthetic() or Tables(root=DIR)."
        )
    keys = dict(value)
    kind = import_target(target := keys.pop("_target_", ""), "data._target_")
    if not (isinstance(kind, type) and is_dataclass(kind) and hasattr(kind, "files")):
        raise UserError(f"data._target_ is {target}, which is not a source's dataclass.")
    return fill(kind, keys, "data.")


class SourceOptions(Keys):
    data: Any = key("synthetic", "The source of the cohort", source, choice=True)


class SourceDefaults(HorizonOptions, TableOptions):
    """Keys that the files of `conf/data` pass on to their sources."""

    accept: list[str] = key([], "Features whose odd-looking values are right")
    paper: bool = key(False, "Whether a source applies the paper's own cohort rules")
    experiment: Any = key(None, "A set of keys, chosen together", choice=True)


class TaskOptions(Keys):
    task: str = key("mortality", "The label: long_stay, or any other that the source has")


class StoreOptions(Keys):
    store: Path = key("outputs/store", "Where cohorts and models are kept between commands")


class Scenario(StrEnum):
    erm = "erm"
    ermid = "ermid"
    merged = "merged"
    finetune = "finetune"
    recalibrate = "recalibrate"
    final = "final"

    @property
    def adapts_erm(self) -> bool:
        return self in (Scenario.finetune, Scenario.recalibrate)


class Sampling(StrEnum):
    imbalanced = "imbalanced"
    resampled = "resampled"


class EnvironmentRule(Keys, group="environment"):
    by: str = key("site", "site, a site attribute such as region, age or age_gender")
    min_stays: int = key(50, "An environment of fewer stays is left out")


class Parts(Keys, group="split"):
    seed: int = key(0, "Of the 70/10/20 division of stays within each environment")


class SplitChoice(Parts):
    file: Path | None = key(None, "A split.yaml")
    test: list[str] = key([], "The environments to test on")
    val: list[str] = key([], "The environments to stop training on")


class SplitOptions(Keys):
    holdout: str | None = key(None, "One environment to test on. All the others train")
    split: SplitChoice = key()

    def check(self) -> None:
        listed = bool(self.split.test or self.split.val)
        if sum([self.holdout is not None, self.split.file is not None, listed]) > 1:
            raise UserError("Give only one of holdout, split.file and split.test with split.val.")


class ScenarioOptions(Keys):
    scenario: Scenario = key("erm", "Which stays train the model")


class Shard(Keys, group="shard"):
    index: int | None = key(None, "Train only every count-th fold, from this one", ge=0)
    count: int = key(1, "How many shards there are", ge=1)

    def check(self) -> None:
        lacks_index = self.index is None and self.count > 1
        if lacks_index or (self.index or 0) >= self.count:
            raise UserError(
                f"shard.index is {self.index} and shard.count is {self.count}. "
                "The index runs from 0 to one less than the count."
            )


class ShardOptions(Keys):
    shard: Shard = key()
