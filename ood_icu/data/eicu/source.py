"""`data=eicu`: a folder of eICU's raw tables."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from numpy.typing import NDArray

from ood_icu.data.attrition import Attrition
from ood_icu.data.charts import is_measured, rejected_by_site, screen, stack
from ood_icu.data.cohort import Cohort, Task
from ood_icu.data.eicu.appendix import APPENDIX_A1
from ood_icu.data.eicu.folder import CHECKSUMS, SIMULATED, check_hashes, find_tables
from ood_icu.data.eicu.layouts import LAYOUTS, Layout
from ood_icu.data.eicu.measurements import Measurements
from ood_icu.data.eicu.stays import ATTRIBUTES, STATIC_COLUMNS, read_stays, select_stays
from ood_icu.data.features import STATIC
from ood_icu.errors import UserError, listing


@dataclass(frozen=True)
class Eicu:
    """`paper_cohort` swaps the first-stay rule for those behind the paper's 30,691 stays."""

    root: Path | None = None
    tables: list[str] = field(default_factory=lambda: ["nurseCharting", "lab"])
    paper_cohort: bool = False

    def __post_init__(self) -> None:
        if not self.tables or not {t.lower() for t in self.tables} <= {t.lower() for t in LAYOUTS}:
            raise UserError(
                f"data.tables is [{listing(self.tables)}]. Choose among {listing(LAYOUTS)}."
            )

    def files(self) -> list[Path]:
        root = self.folder()
        extras = [path for path in (root / CHECKSUMS, root / SIMULATED) if path.is_file()]
        return [*find_tables(root, self.table_names()).values(), *extras]

    def read(self, task: Task | None, hashes: Mapping[Path, str]) -> Cohort:
        root = self.folder()
        paths = find_tables(root, self.table_names())
        check_hashes(root, list(paths.values()), hashes)
        stays = read_stays(paths["patient"], paths["hospital"])
        attrition = Attrition("All stays", len(stays))
        stays = select_stays(stays, task, self.paper_cohort, attrition)
        stays = stays.sort_values("stay_id", ignore_index=True)

        measurements = Measurements(stays, self._layouts(), whole_stay=self.paper_cohort)
        for layout in self._layouts():
            measurements.read(layout, paths[layout.name])
        hours = stack(measurements.charts)
        rejected: dict[str, NDArray] = {
            chart.feature.name: chart.rejected for chart in measurements.charts
        }
        for feature in STATIC:
            if not feature.categorical:
                stays[feature.name], rejected[feature.name] = screen(
                    feature, stays[feature.name].to_numpy()
                )
        rejected_at_sites = rejected_by_site(stays["site"], rejected)

        if self.paper_cohort:
            charted = measurements.charted_hours()
            stays = attrition.keep(
                "15-200 charted hours", stays, (charted >= 15) & (charted <= 200)
            )
        stays = attrition.keep("Measured", stays, is_measured(hours)[stays.index])
        simulated = (root / SIMULATED).is_file()
        return Cohort(
            stays.filter(["stay_id", "patient_id", "site", "label", *STATIC_COLUMNS, *ATTRIBUTES]),
            hours[stays.index],
            hourly=tuple(chart.feature for chart in measurements.charts),
            static=STATIC,
            source="eicu",
            task=task or Task.mortality,
            attributes=tuple(ATTRIBUTES),
            attrition=(*attrition.steps, *measurements.steps),
            simulated=simulated,
            rejected=rejected_at_sites,
            default_split=APPENDIX_A1,
            truth=json.loads((root / SIMULATED).read_bytes())["truth"] if simulated else {},
        )

    def folder(self) -> Path:
        if self.root is None:
            raise UserError("Set data.root to the folder that holds eICU's patient.csv.gz.")
        return self.root.expanduser()

    def table_names(self) -> list[str]:
        return ["patient", "hospital", *(layout.name for layout in self._layouts())]

    def _layouts(self) -> list[Layout]:
        chosen = {table.lower() for table in self.tables}
        return [layout for name, layout in LAYOUTS.items() if name.lower() in chosen]
