"""The keys of `data=meds`, which its YAML file explains."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ood_icu.config import ParseOptions
from ood_icu.data.features import (
    HOURLY,
    STATIC,
    Feature,
    check_feature_names,
    check_hours,
    check_ranges,
    customised,
)
from ood_icu.data.meds.dataset import Dataset
from ood_icu.data.units import parse_conversions
from ood_icu.errors import UserError
from ood_icu.keys import as_list, check_types
from ood_icu.privacy.texts import MIN_PATIENTS, TextCounts

COMMONEST_CODES = 50
KNOWN = {feature.name: feature for feature in HOURLY + STATIC}
TAKEN_NAMES = {"stay_id", "patient_id", "site", "label", "hour"}


@dataclass(frozen=True)
class MedsSettings:
    #: Each is a path, or a list with one for each dataset.
    root: Any = None
    labels: Any = None
    site: str | None = None
    hours: int | None = None
    features: Any = None
    codes: dict[str, Any] = field(default_factory=dict)
    static: list[str] | None = None
    attributes: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    ranges: dict[str, Any] = field(default_factory=dict)
    normals: dict[str, float] = field(default_factory=dict)
    convert: Any = None
    drop: Any = None
    max_dropped: float = ParseOptions().max_dropped
    accept: Any = field(default_factory=list)
    min_stays: int = MIN_PATIENTS

    def __post_init__(self) -> None:
        check_types(self)
        # As text, since a folder's name may name a site and so is part of what the store keys on.
        object.__setattr__(self, "root", [str(root) for root in as_list(self.root)])
        check_hours(self.hours)
        check_ranges(self.ranges)
        is_count = isinstance(self.features, int) and self.features > 0
        if not (is_count or self.features in (None, "all") or isinstance(self.features, list)):
            raise UserError(
                f"data.features is {self.features}. A MEDS dataset has its own codes: give all, "
                "how many of the commonest to take, or a list of them."
            )
        if taken := TAKEN_NAMES & {*self.codes, *self.static_names, *self.attributes}:
            raise UserError(f"{min(taken)!r} cannot name a feature or attribute: it is taken.")

    @property
    def static_names(self) -> list[str]:
        return ["age", "gender"] if self.static is None else self.static

    def datasets(self) -> list[Dataset]:
        roots = [Path(root).expanduser() for root in self.root]
        labels = [Path(str(path)).expanduser() for path in as_list(self.labels)]
        if not roots or not labels:
            raise UserError(
                "Set data.root to the MEDS dataset's folder, which holds data/, and data.labels to "
                "its file or folder of labels."
            )
        names = [root.resolve().name for root in roots]
        shared = len(labels) == 1 and all((root / labels[0]).exists() for root in roots)
        if shared and not labels[0].is_absolute():
            labels = [root / labels[0] for root in roots]
        if len(labels) != len(roots) or len(set(names)) < len(names):
            raise UserError(
                "Several datasets need folders of different names, and labels each: list one path "
                "for each in data.labels, or give one that lies inside each folder."
            )
        return list(map(Dataset, names, roots, labels))

    def hourly_codes(self, numeric: TextCounts) -> dict[str, list[str]]:
        """The user's lists, then the codes that `features` takes, chosen without the labels."""
        others = {*self.static_names, *self.attributes}
        named = {name: list(map(str, as_list(codes))) for name, codes in self.codes.items()}
        taken = {code for codes in named.values() for code in codes} | others
        named = {name: codes for name, codes in named.items() if name not in others}
        if isinstance(self.features, list):
            chosen = list(map(str, self.features))
        else:
            count = self.features or (0 if named else COMMONEST_CODES)
            commonest = [code for code in numeric.shared() if code not in taken]
            chosen = commonest if count == "all" else commonest[:count]
        if not (named or chosen):
            raise UserError(
                f"No numeric code is shared by {self.min_stays} patients in the hours before their "
                "labels. Check that the labels are this dataset's, or list codes in data.features."
            )
        return named | {code: [code] for code in chosen}

    def feature(self, name: str) -> Feature:
        return customised(
            KNOWN.get(name, Feature(name)), self.ranges, self.normals, self.categorical
        )

    def check_names(self, features: list[Feature]) -> None:
        converted = [
            conversion.feature for conversion in parse_conversions(self.convert, self.drop)
        ]
        keys = {"data.categorical": self.categorical, "data.convert or data.drop": converted}
        check_feature_names(
            [feature.name for feature in features],
            "Give it codes in data.codes.",
            {"data.ranges": self.ranges, "data.normals": self.normals, **keys},
        )
