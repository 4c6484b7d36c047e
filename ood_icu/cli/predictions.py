"""The keys that `audit` and `summarise` share, as their workflows' keywords."""

from typing import Any

from omegaconf import DictConfig

from ood_icu.analysis.settings import Intervals, Privacy
from ood_icu.cli.schema import Config, build, required
from ood_icu.data.parsing.reading import Reading
from ood_icu.data.predictions import Columns


def prediction_keys(config: DictConfig) -> dict[str, Any]:
    top = build(Config, config)
    return {
        "predictions": required(top.predictions, "predictions=FILE", "the file").expanduser(),
        "site_table": top.site_table and top.site_table.expanduser(),
        "columns": build(Columns, config.columns, "columns"),
        "intervals": build(Intervals, config.intervals, "intervals"),
        "privacy": build(Privacy, config.privacy, "privacy"),
        **{key: getattr(top, key) for key in ("threshold", "by", "bands", "period", "outcome")},
        **vars(Reading.of(top)),
    }
