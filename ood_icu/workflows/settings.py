"""The settings of the commands that train. Their names are those of the config's keys."""

from typing import Any

from ood_icu.config import Experiment, SourceOptions, StoreOptions, TaskOptions, source
from ood_icu.config.keys import key
from ood_icu.data.cohort.cohort import Source, source_config
from ood_icu.data.synthetic import Synthetic
from ood_icu.protocol.splits import named_lists


class Settings(StoreOptions, Experiment, TaskOptions, SourceOptions):
    """An `Experiment` on the cohort that `data` reads.

    Args:
        data: The source, such as `Synthetic()` or `Tables(root=DIR)`.
        **keys: The others of `ood-icu train`, `loho` and `study`. A group is a dict.

    Example:
        >>> Settings(model="logistic", holdout="H01", trainer={"threads": 1}).model.name
        'logistic'
    """

    data: Source = key(Synthetic(), read=source)

    def recorded(self, *unused: str) -> dict[str, Any]:
        config = super().recorded("store", *unused) | {"data": source_config(self.data)}
        if self.split.file:  # what the file says counts, not just its name
            config["split"] = vars(self.split) | dict(named_lists(self) or {})
        return config
