"""`data=eicu`: a folder of eICU's raw tables."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ood_icu.config.keys import check_types
from ood_icu.data.cohort.builder import CohortBuilder
from ood_icu.data.cohort.cohort import Cohort
from ood_icu.data.cohort.contents import (
    Attrition,
    Task,
    check_task,
    long_stay_cut,
    outcome_in_words,
)
from ood_icu.data.cohort.features import HOURS, STATIC, check_hours, choose_hourly
from ood_icu.data.eicu.layouts import LAYOUTS, EicuLayout
from ood_icu.data.eicu.measurements import EicuMeasurements
from ood_icu.data.eicu.patients import (
    APPENDIX_A1,
    ATTRIBUTES,
    LONG_STAY_DAYS,
    read_stays,
    select_stays,
)
from ood_icu.errors import UserError, listing
from ood_icu.privacy.texts import MIN_PATIENTS
from ood_icu.store.files import sha256

CHECKSUMS = "SHA256SUMS.txt"
#: The simulator leaves this file, so that no result from its tables can pass for a real one.
SIMULATED = "SIMULATED.json"
#: In order of preference: PhysioNet's own files first, since they can be checked.
SUFFIXES = (".csv.gz", ".parquet", ".csv")


@dataclass(frozen=True)
class Eicu:
    """`paper_cohort` swaps the first-stay rule for those behind the paper's 30,691 stays."""

    root: Path | None = None
    tables: list[str] = field(default_factory=lambda: ["nurseCharting", "lab"])
    paper_cohort: bool = False
    hours: int | None = None
    features: Any = "paper"
    min_stays: int = MIN_PATIENTS
    horizon: float | None = None

    def __post_init__(self) -> None:
        check_types(self)
        check_hours(self.hours)
        if not self.tables or not {t.lower() for t in self.tables} <= {t.lower() for t in LAYOUTS}:
            raise UserError(
                f"data.tables is [{listing(self.tables)}]. Choose among {listing(LAYOUTS)}."
            )

    def files(self) -> list[Path]:
        root = self.folder()
        extras = [path for path in (root / CHECKSUMS, root / SIMULATED) if path.is_file()]
        return [*find_tables(root, self.table_names()).values(), *extras]

    def read(self, task: str | None, hashes: Mapping[Path, str]) -> Cohort:
        check_task(task, "eicu", Task.mortality, Task.long_stay)
        hours = self.hours or HOURS
        days = long_stay_cut(task, self.horizon, LONG_STAY_DAYS, hours)
        hourly = choose_hourly(self.features, self._offered_features())
        root = self.folder()
        paths = find_tables(root, self.table_names())
        check_hashes(root, list(paths.values()), hashes)
        stays = read_stays(paths["patient"], paths["hospital"])
        attrition = Attrition("All stays", len(stays))
        stays = select_stays(stays, task, hours, self.paper_cohort, attrition, days)

        builder = CohortBuilder(stays, attrition, hourly, STATIC, hours)
        measurements = EicuMeasurements(builder, self.paper_cohort, self.min_stays)
        for layout in self._layouts():
            measurements.read(layout, paths[layout.name])
        if self.paper_cohort:
            charted = measurements.charted_hours()
            builder.keep("15-200 charted hours", (charted >= 15) & (charted <= 200))
        simulated = root / SIMULATED
        reading: dict[str, Any] = {"tables": list(self.tables)}
        if self.horizon:
            reading["horizon"] = days
        contents = builder.build(
            "eicu",
            task,
            measurements.steps,
            list(ATTRIBUTES),
            simulated=simulated.is_file(),
            default_split=APPENDIX_A1,
            truth=json.loads(simulated.read_bytes())["truth"] if simulated.is_file() else {},
            reading=reading,
            outcome=outcome_in_words(task, days),
        )
        return Cohort.of(contents)

    def folder(self) -> Path:
        if self.root is None:
            raise UserError("Set data.root to the folder that holds eICU's patient.csv.gz.")
        return self.root.expanduser()

    def table_names(self) -> list[str]:
        return ["patient", "hospital", *(layout.name for layout in self._layouts())]

    def _offered_features(self) -> list[str]:
        return [name for layout in self._layouts() for name in layout.features]

    def _layouts(self) -> list[EicuLayout]:
        chosen = {table.lower() for table in self.tables}
        return [layout for name, layout in LAYOUTS.items() if name.lower() in chosen]


def find_tables(root: Path, names: Sequence[str]) -> dict[str, Path]:
    """The file of each named table, whatever its letter case."""
    if not root.is_dir():
        raise UserError(f"data.root: {root} is not a folder. Name the one with patient.csv.gz.")
    files = {path.name.lower(): path for path in sorted(root.iterdir()) if path.is_file()}
    paths = {
        name: files[name.lower() + suffix]
        for name in ("patient", "hospital", *LAYOUTS)
        for suffix in reversed(SUFFIXES)  # so that the preferred one is assigned last
        if name.lower() + suffix in files
    }
    for name in names:
        if name not in paths:
            present = ",".join(table for table in LAYOUTS if table in paths)
            other = f", or read what is there: 'data.tables=[{present}]'"
            raise UserError(
                f"{root} has no table {name} ({name}.csv.gz, .csv or .parquet). "
                f"Add it{other if present and name in LAYOUTS else ''}."
            )
    return {name: paths[name] for name in names}


def check_hashes(root: Path, paths: Sequence[Path], hashes: Mapping[Path, str]) -> None:
    """Check each file that the folder's own list names, hashing any that `hashes` lacks."""
    if not (root / CHECKSUMS).is_file():
        return
    lines = (root / CHECKSUMS).read_text("utf-8-sig", errors="replace").lower().splitlines()
    entries = (line.split(maxsplit=1) for line in lines if len(line.split()) > 1)
    published = {name.strip().lstrip("*").removeprefix("./"): digest for digest, name in entries}
    for path in paths:
        expected = published.get(path.name.lower())
        if expected and (hashes.get(path) or sha256(path)) != expected:
            raise UserError(
                f"{path} does not match its checksum in {CHECKSUMS}: it is truncated, corrupt or "
                "edited. Download it again or, if the edit is yours, remove its line there."
            )
