"""`data=yaib`: a cohort folder of YAIB (van de Water et al., ICLR 2024)."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from ood_icu.data.cohort.cohort import Cohort
from ood_icu.data.cohort.features import STATIC, Feature
from ood_icu.data.cohort.from_tables.table_keys import Defaults
from ood_icu.data.table.source import Tables
from ood_icu.errors import UserError

#: YAIB's hourly concepts. They keep its names and units, and it has already checked their ranges.
CONCEPTS = """
alb alp alt ast be bicar bili bili_dir bnd bun ca cai ck ckmb cl crea crp dbp fgn fio2 glu hgb hr
inr_pt k lact lymph map mch mchc mcv methb mg na neut o2sat pco2 ph phos plt po2 ptt resp sbp temp
tnt urine wbc
"""


@dataclass(frozen=True)
class Yaib(Tables):
    """Stays in `sta`, labels in `outc` and measurements in `dyn`."""

    name: str = "yaib"
    stems: ClassVar = {"stays": ("sta",), "measurements": ("dyn",)}
    defaults: ClassVar = Defaults(
        hourly=[Feature(name) for name in CONCEPTS.split()],
        static=[feature for feature in STATIC if feature.name != "diagnosis"],
        hours=None,
        columns={"time": "time", "gender": "sex"},
    )

    def read(self, task: str | None, hashes: Mapping[Path, str]) -> Cohort:
        if "outcomes" not in self.locate() and task:
            raise UserError(f"{self.root} holds no outc.parquet, which has the labels. Add it.")
        return super().read(task, hashes)

    def locate(self) -> dict[str, Path]:
        paths = super().locate()
        if "measurements" not in paths and self.hourly != []:
            raise UserError(
                f"{self.root} holds no dyn.parquet, which has the measurements. Add it."
            )
        outcomes = self.in_root(("outc",))
        if outcomes:
            paths["outcomes"] = outcomes[-1]
        return paths
